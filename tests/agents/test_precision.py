from functools import partial

import pytest
import torch
from torch.nn.functional import cosine_similarity

import rcrl_modules as rcrl
from own import BOX, CHOICE, IMAGE, TINY, Noise
from rcrl_modules.models.precision import allowing_tf32, lowered
from rcrl_modules.models.rainbow import DuelingHead, RainbowArchitecture
from rcrl_modules.models.sac import Actor, Critics, SACArchitecture
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan


@pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["sac", "rainbow"])
def test_an_update_in_bf16_is_near_that_in_float32(actions):
    def update(precision):
        torch.manual_seed(0)
        given = {"aux": "rcrl_curl_spr_z_learning", "precision": precision, "agent.batch_size": 32}
        experiment = Experiment(make_plan({"task": partial(Noise, IMAGE, actions)} | TINY | given))
        for _ in range(12):
            experiment.step()
        agent, kinds = experiment.agent, set()
        agent.network.encoder.register_forward_hook(lambda *a: kinds.add(a[2].dtype))
        out = agent.update(experiment.replay, 0)
        gradient = torch.cat([p.grad.flatten() for p in agent.network.parameters()])
        return kinds, {k: v.item() for k, v in out.items() if k.startswith("loss")}, gradient

    exact, fast = update("float32"), update("bf16")
    assert (exact[0], fast[0]) == ({torch.float32}, {torch.bfloat16})
    assert fast[1] == pytest.approx(exact[1], rel=0.05, abs=0.01)
    assert cosine_similarity(exact[2], fast[2], 0) > 0.95


def test_values_and_actions_keep_their_digits():
    model, x = SACArchitecture(features=4, hidden=8), torch.randn(64, 4)
    critics, actor = Critics(1, model), Actor(4, 1, model)
    head = DuelingHead(4, 2, RainbowArchitecture(hidden=8, action_embedding=True))
    for bias in (critics.bias2, actor.mlp[-1].bias, head.value_out.bias):
        bias.data += 401  # In bf16 the next numbers are 400 and 402.

    def outputs():
        return critics(x, x[:, :1]), actor(x)[0], head(x)

    with lowered("bf16", x.device):
        found = outputs()
    torch.testing.assert_close(found, outputs(), atol=0.1, rtol=0)


def test_tf32_lasts_as_long_as_the_run_and_needs_a_gpu():
    before = torch.backends.cuda.matmul.fp32_precision
    with allowing_tf32("tf32"):
        assert torch.backends.cuda.matmul.fp32_precision == "tf32" != before
    assert torch.backends.cuda.matmul.fp32_precision == before
    with pytest.raises(ValueError, match="precision=tf32 needs a CUDA device"):
        rcrl.train(Noise, precision="tf32", **TINY)
