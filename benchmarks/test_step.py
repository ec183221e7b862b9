"""The whole step of each recipe (act, store, sample, update), against its baseline's."""

import pytest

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
    "aux.pairing=in_batch": 0.7,
    "aux.pairing=all_pairs": 0.5,
    "aux.pairing=in_batch compile=true": 0.7,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("recipe", ["rainbow_atari", "sac_dmc"])
def test_step(measure, device, recipe, method):
    if "compile" in method and device == "cpu":
        pytest.skip("compiling takes minutes on a CPU")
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
