"""The whole step of each recipe (act, store, sample, update), against its baseline's."""

import numpy as np
import pytest
import torch

from rcrl_modules.machine import keep_freed_memory, running_on
from rcrl_modules.models.precision import has_bf16
from rcrl_recipes.compose import compose_experiment

STEPS = 4  # Per timed call. SAC's actor learns on every second one.
RECIPES = {
    ("rainbow_atari", "cpu"): [],
    ("sac_dmc", "cpu"): ["preset=cpu", "task=cartpole-swingup"],
    ("rainbow_atari", "cuda"): ["cudagraphs=true"],
    ("sac_dmc", "cuda"): ["cudagraphs=true", "task=walker-walk"],
}
# Each with the least speed that we accept, as a share of the baseline's.
METHODS = {
    "aux=none": None,
    "aux.pairing=in_batch": 0.85,
    "aux=spr": 0.75,
    "aux.pairing=all_pairs": 0.5,
    "aux.pairing=in_batch compile=true": 0.7,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("recipe", ["rainbow_atari", "sac_dmc"])
def test_step(measure, device, recipe, method):
    if "compile" in method and device == "cpu":
        pytest.skip("compiling takes minutes on a CPU")
    if "spr" in method and recipe == "rainbow_atari":
        pytest.skip("with 20-step returns, it takes 5 passes of the target encoder")
    keep_freed_memory()
    overrides = [*RECIPES[recipe, device], *method.split(), f"device={device}"]
    experiment = compose_experiment(recipe, *overrides, "learning_starts=200")
    for _ in range(208):
        experiment.step()
    measure(
        lambda: [experiment.step() for _ in range(STEPS)],
        f"{recipe} {STEPS} steps",
        method.removeprefix("aux.pairing="),
        device=device,
        baseline=method == "aux=none",
        at_least=METHODS[method],
        env_steps=STEPS * experiment.action_repeat,
    )


@pytest.mark.parametrize("case", ["emulator", "erainbow", "rcrl"])
def test_the_hosts_share_on_atari(measure, case):
    """Acting, the environment and storing, with no update, against the bare emulator."""
    with running_on(torch.device("cpu"), threads=1, seed=0):
        overrides = f"method={case.replace('emulator', 'rcrl')}", "updates_per_step=0", "device=cpu"
        experiment = compose_experiment("rainbow_atari", *overrides, "learning_starts=50")
        for _ in range(60):
            experiment.step()
        if experiment.replay.pairs is not None:
            experiment.replay.sample(32)  # From now on, a write also updates the segment index.

        def emulate():
            if experiment.simulator.step(np.array(0)).terminated:
                experiment.simulator.reset(0)

        step = emulate if case == "emulator" else experiment.step
        measure(
            lambda: [step() for _ in range(100)],
            "atari host 100 steps",
            case,
            baseline=case == "emulator",
            at_least=None if case == "emulator" else 0.2,
        )


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_an_update_at_the_published_size(measure, device, precision):
    if not has_bf16(torch.device(device)):
        pytest.skip("no bf16 instructions")
    overrides = "learning_starts=20", "replay.capacity=1000", f"device={device}"
    experiment = compose_experiment("sac_dmc", *overrides, f"precision={precision}")
    for _ in range(20):
        experiment.step()
    measure(
        lambda: [experiment.step() for _ in range(2)],
        "walker-walk 2 steps",
        precision,
        device=device,
        baseline=precision == "float32",
        at_least=None if precision == "float32" else 1,
    )


@pytest.mark.parametrize("agent", ["rainbow", "drq_eps", "spr", "sac", "drqv2", "ppo"])
def test_each_agents_step(measure, device, agent):
    """Without an added loss. PPO's rollout is one timed call, at its usual updates per step."""
    recipe = "rainbow_atari" if agent in ("rainbow", "drq_eps", "spr") else "sac_dmc"
    steps, warm_up = (128, "agent.rollout=128") if agent == "ppo" else (4, "learning_starts=120")
    overrides = [*RECIPES[recipe, device], f"agent={agent}", "aux=none", f"device={device}"]
    keep_freed_memory()
    experiment = compose_experiment(recipe, *overrides, warm_up)
    for _ in range(128):
        experiment.step()
    measure(
        lambda: [experiment.step() for _ in range(steps)],
        f"{recipe} agents, a step",
        agent,
        device=device,
        baseline=agent in ("rainbow", "sac"),
        calls=steps,
    )


@pytest.mark.parametrize("phase", ["model", "policy"])
def test_simples_work(measure, device, phase):
    """One update of the model, or one iteration of PPO, on Ms. Pac-Man."""
    keep_freed_memory()
    overrides = "method=simple", "preset=cpu", "agent.round_steps=200", f"device={device}"
    updates = f"agent.model_updates={10**6 if phase == 'model' else 1}"
    experiment = compose_experiment("rainbow_atari", *overrides, updates, "agent.iterations=999")
    while phase not in experiment.agent.phase(experiment.clock()):
        experiment.step()
    measure(experiment.step, "simple", phase, device=device, baseline=phase == "model")
