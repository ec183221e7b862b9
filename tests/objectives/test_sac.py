"""Our SAC loss against TorchRL's, on the same weights and noise."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule as Mod
from torch import nn
from torchrl.modules import ProbabilisticActor, TanhNormal
from torchrl.objectives import SACLoss, SoftUpdate

from rcrl_modules.models.sac import Actor, Critics, SACArchitecture
from rcrl_modules.objectives.sac import FeatureSACLoss


class OneCritic(nn.Sequential):
    def __init__(self, critics, which):
        layers = []
        for number in range(3):
            weight, bias = (getattr(critics, f"{x}{number}")[which] for x in ("weight", "bias"))
            layers.append(nn.Linear(*weight.shape[::-1]))
            layers[-1].load_state_dict({"weight": weight, "bias": bias})
            if number < 2:
                norm = nn.LayerNorm(len(bias), elementwise_affine=False)
                layers += [norm] * critics.norm + [nn.ReLU()]
        super().__init__(*layers)

    def forward(self, features, action):
        return super().forward(torch.cat([features, action], -1))


@pytest.mark.parametrize("norm", [False, True])
def test_the_values_and_gradients_are_the_stock_losss(norm):
    torch.manual_seed(0)
    model = SACArchitecture(features=5, hidden=8, actor_trunk=False, critic_norm=norm)
    actor, critics = Actor(5, 2, model), Critics(2, model)
    keys = ("features", "target_features")
    ours = FeatureSACLoss(actor, critics, keys, discount=0.9, temperature=0.3, reward_scale=0.5)
    stock = SACLoss(
        ProbabilisticActor(
            Mod(actor, ["features"], ["loc", "scale"]),
            in_keys=["loc", "scale"],
            distribution_class=TanhNormal,
            return_log_prob=True,
        ),
        [
            Mod(OneCritic(critics, n), ["features", "action"], ["state_action_value"])
            for n in (0, 1)
        ],
        loss_function="l2",
        alpha_init=0.3,
        target_entropy=-2.0,
    )
    stock.make_value_estimator(gamma=0.9)
    SoftUpdate(stock, tau=0.1)
    ended, later = torch.rand(16, 1) < 0.3, torch.randn(16, 5)
    rows = {"features": torch.randn(16, 5, requires_grad=True), "action": torch.rand(16, 2)}
    rows["steps_to_next_obs"] = torch.randint(1, 4, (16, 1))
    rows["next"] = dict.fromkeys(keys, later) | {"terminated": ended, "done": ended}
    batch, reward, outputs = TensorDict(rows, batch_size=16), torch.randn(16, 1), []
    for loss, scale in ((ours, 1), (stock, 0.5)):
        torch.manual_seed(1)
        outputs.append(loss(batch.copy().set(("next", "reward"), scale * reward)))
    for key in ours.out_keys:
        torch.testing.assert_close(*(out[key] for out in outputs), atol=1e-4, rtol=1e-4)
    for key, inputs in (("loss_qvalue", rows["features"]), ("loss_actor", [*actor.parameters()])):
        gradients = (torch.autograd.grad(out[key], inputs, retain_graph=True) for out in outputs)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("twins", "value"), [("min", 2.0), ("mean", 5.0)])
def test_the_target_and_the_actor_read_the_critics_minimum_or_mean(twins, value):
    model = SACArchitecture(features=5, hidden=8, actor_trunk=False)
    critics, keys = Critics(1, model), ("features", "target_features")
    critics.weight2.data.zero_()
    critics.bias2.data.copy_(torch.tensor([[8.0], [2.0]]))
    loss = FeatureSACLoss(
        Actor(5, 1, model), critics, keys, discount=0.5, temperature=1e-12, twins=twins
    )
    x, ones = torch.randn(4, 5), torch.ones(4, 1)
    after = dict.fromkeys(keys, x) | {"reward": ones, "terminated": ones < 0}
    batch = TensorDict(features=x, action=ones, steps_to_next_obs=ones, next=after, batch_size=4)
    assert loss(batch)["loss_actor"].item() == pytest.approx(-value)
    assert batch["value_target"].tolist() == pytest.approx([1 + value / 2] * 4)
