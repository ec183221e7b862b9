"""An update compiles whole, never waits for the device, and is the same when captured."""

from functools import partial
from itertools import product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rcrl_kernels import pairwise_contrastive_loss
from rcrl_modules.agents.base import Clock
from rcrl_recipes.compose import compose_experiment

RECIPES = {
    "sac": ("sac_dmc", "task=cartpole-swingup"),
    "rainbow": ("rainbow_atari",),
}
LATER = {
    "drq_eps": ("rainbow_atari", "agent=drq_eps"),
    "spr": ("rainbow_atari", "agent=spr", "updates_per_step=1"),
    "drqv2": ("sac_dmc", "task=cartpole-swingup", "agent=drqv2"),
    "ppo": ("sac_dmc", "task=cartpole-swingup", "agent=ppo", "agent.rollout=32"),
    "simple": ("rainbow_atari", "agent=simple", "agent.round_steps=25"),
}
AGENTS = RECIPES | LATER
REFERENCE = partial(pairwise_contrastive_loss, backend="reference")
COMMON = ("preset=smoke", "learning_starts=25", "aux.gradient_ratio=0.3", "agent.batch_size=8")
LOSSES = "aux=rcrl_curl_spr_z_learning"


def learn(recipe, updates, *overrides):
    """An experiment, and the outputs of its first updates."""
    experiment = compose_experiment(*AGENTS[recipe], *COMMON, LOSSES, *overrides)
    while experiment.agent_steps < (32 if recipe == "ppo" else 25) or experiment.agent.busy:
        experiment.step()
    return experiment, update(experiment, updates)


def update(experiment, count):
    agent = experiment.agent
    if experiment.plan.stored["agent"]["name"] in ("ppo", "simple"):  # One batch, over and over.
        return [agent.update(experiment.replay, 0) for _ in range(count)]
    return agent.learn(experiment.replay, Clock(25, False, agent.updates + count, 10**9))


@pytest.mark.parametrize(("recipe", "pairing"), [("sac", "all_pairs"), ("rainbow", "in_batch")])
def test_the_loss_compiles_without_a_graph_break_and_equals_eager(recipe, pairing, monkeypatch):
    # This backend traces forward and backward like the default one, but generates no code.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    torch.compiler.reset()
    overrides = ("device=cpu", f"aux.pairing={pairing}")
    _, eager = learn(recipe, 4, *overrides)
    experiment, compiled = learn(recipe, 4, *overrides, "compile=true")
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)
    with torch.compiler.set_stance("fail_on_recompile"):
        experiment.step(), experiment.step()


class HostReads(TorchDispatchMode):
    """Records the operations that would make the host wait for a GPU."""

    WAITS = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "equal", "is_nonzero")

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.__name__.split(".")[0]
        masked = name.startswith("index") and any(
            getattr(index, "dtype", None) == torch.bool
            for argument in arguments
            if isinstance(argument, list | tuple)
            for index in argument
        )
        if masked or name.lstrip("_").startswith(self.WAITS) or name in self.WAITS:
            self.found.append(name)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    ("recipe", "pairing"),
    [*product(RECIPES, ["all_pairs", "triplet", "in_batch"]), *product(LATER, ["all_pairs"])],
)
def test_an_update_reads_no_tensor_value_on_the_host(recipe, pairing, monkeypatch):
    experiment, _ = learn(recipe, 2, "device=cpu", f"aux.pairing={pairing}")
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # Takes the branches that a GPU takes.
    for read in ("tolist", "numpy"):
        monkeypatch.setattr(torch.Tensor, read, None)
    monkeypatch.setattr("rcrl_modules.models.discriminator.pairwise_contrastive_loss", REFERENCE)
    with HostReads() as reads:
        update(experiment, 2)
        assert reads.found == []
        torch.ones(1).item()
    assert reads.found == ["_local_scalar_dense"]


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", AGENTS)
def test_an_update_never_waits_for_the_gpu(recipe):
    experiment, _ = learn(recipe, 2, "device=cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        outputs = update(experiment, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.is_cuda for out in outputs for value in out.values())


def fixed_noise(like):
    return torch.linspace(-1.5, 1.5, like.numel(), device=like.device).view(like.shape)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("recipe", "compile_"), [*product(AGENTS, [False]), *product(RECIPES, [True])]
)
def test_a_captured_update_equals_the_eager_one(recipe, compile_, monkeypatch):
    if compile_:  # Inductor draws other numbers, and even with fallback_random in another order.
        monkeypatch.setattr(torch, "randn_like", fixed_noise)
    # SPR grows a difference in the last bit to several percent within these updates.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        _, eager = learn(recipe, 8, "device=cuda")
        _, captured = learn(recipe, 8, "device=cuda", "cudagraphs=true", f"compile={compile_}")
    torch.testing.assert_close(captured, eager, rtol=2e-2, atol=1e-3)


@pytest.mark.cuda
@pytest.mark.usefixtures("rows_drawn_on_the_host")
def test_captured_updates_equal_the_cpus():
    """DrQ(eps) alone draws no noise on the device."""
    _, on_cpu = learn("drq_eps", 8, "device=cpu")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        _, captured = learn("drq_eps", 8, "device=cuda", "cudagraphs=true")
    torch.testing.assert_close(captured, on_cpu, rtol=2e-2, atol=1e-3, check_device=False)
