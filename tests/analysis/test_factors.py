import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from own import VECTOR, Noise
from rcrl_modules.analysis.factors import FactorProbe
from rcrl_modules.analysis.pairs import feature_metrics
from rcrl_modules.analysis.ridge import RIDGES, _ridge
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.training.advice import advice
from rcrl_modules.training.plan import make_plan


class Telling(Noise):
    """Observes a state of 3 numbers, and a distractor. One more number of the state is constant."""

    def __init__(self):
        super().__init__(VECTOR, length=50)

    def step(self, action):
        x, *outcome, _ = super().step(action)
        return x, *outcome, {"state": [*x[:3], 7.0], "distractor": x[3]}


class Reading(nn.Linear):
    def __init__(self, rows):
        super().__init__(4, len(rows))
        self.weight.data = torch.tensor(rows).float()

    def features(self, x):
        return self(x)


def probe_of(task, steps=900):
    plan = make_plan({"task": task})
    env = SimulatorEnv(plan.task.simulator(plan.settings))
    return FactorProbe(Reading([[0] * 4]), env, steps)


@pytest.mark.parametrize(
    ("rows", "state", "worst", "distractor"),
    [
        ([[1, 1, 0, 0], [1, -1, 0, 0], [0, 0, 9, 0]], 1, 1, 0),
        ([[1, 0, 0, 0], [0, 0, 0, 1]], 1 / 3, 0, 1),
        ([[1, 0, 0, 1]], 1 / 6, 0, 0.5),  # A sum of two equal parts tells half of each.
        ([[0, 0, 0, 0]], 0, 0, 0),
    ],
)
def test_the_probe_finds_what_the_features_hold(rows, state, worst, distractor, telling):
    expected = {"state_r2": state, "distractor_r2": distractor, "state_r2_worst": worst}
    assert telling(Reading(rows)) == pytest.approx(expected, abs=0.05)


@pytest.fixture(scope="module")
def telling():
    return probe_of(Telling)


def test_features_that_could_only_memorise_score_nothing(telling):
    network = Reading([[0] * 4])
    network.features = lambda x: torch.randn(len(x), 700)
    assert max(telling(network).values()) < 0.02


class Named(Noise):
    """Shows each episode's own code, which says nothing of its state in any other episode."""

    def __init__(self):
        super().__init__(spaces.Box(-9, 9, (200,)), length=50)

    def reset(self, *, seed=None, options=None):
        self.code, self.state = np.random.default_rng(seed).normal(size=(2, 200)).astype("f")
        return super().reset(seed=seed)

    def observe(self):
        return self.code

    def step(self, action):
        return *super().step(action)[:-1], {"state": self.state}


def test_no_episode_is_both_fitted_and_scored():
    plan, network = make_plan({"task": Named}), Reading([[0] * 4])
    network.features = lambda x: x
    probe = FactorProbe(network, SimulatorEnv(plan.task.simulator(plan.settings)), 900)
    assert probe(network)["state_r2"] < 0.1


@pytest.mark.parametrize(("task", "steps"), [(Noise, 900), (Telling, 0)])
def test_without_a_state_or_steps_there_are_no_columns(task, steps):
    assert probe_of(task, steps)(Reading([[1] * 4])) == {}


@pytest.mark.parametrize("width", [3, 30])
def test_the_ridge_solves_its_normal_equations(width):
    x, y, queries = (torch.randn(*shape).double() for shape in ((10, width), (10, 2), (4, width)))
    x = (x - x.mean(0)) / x.std(0, correction=0)
    z = x.numpy() / 1.01
    for found, ridge in zip(_ridge([(x, y)], queries), RIDGES.tolist(), strict=True):
        weights = np.linalg.solve(z.T @ z / 10 + ridge * np.eye(width), z.T @ y.numpy() / 10)
        np.testing.assert_allclose(
            found, queries.numpy() / 1.01 @ weights + y.mean(0).numpy(), 1e-6
        )


def test_spread_and_rank():
    cross = torch.tensor([[3.0, 0, 4], [-3, 0, 4], [0, 3, 4], [0, -3, 4]])
    assert feature_metrics(cross) == pytest.approx({"feature_spread": 0.6, "feature_rank": 2})
    assert feature_metrics(cross[:2])["feature_rank"] == pytest.approx(1)
    for constant in (torch.ones(4, 3), torch.zeros(4, 3)):
        assert feature_metrics(constant) == {"feature_spread": 0, "feature_rank": 0}


@pytest.mark.parametrize(
    ("updates", "spread", "rank", "warns"),
    [(1000, 0.5, 9, False), (1000, 0.001, 9, True), (1000, 0.5, 1.1, True), (999, 0, 0, False)],
)
def test_collapsed_features_give_a_warning(updates, spread, rank, warns):
    row = {"updates": updates, "feature_spread": spread, "feature_rank": rank}
    assert ("collapse" in advice(make_plan({"task": Noise, "aux": "spr"}), [row])) == warns


@pytest.mark.parametrize("aux", ["none", "spr"])
def test_the_collapse_warning_blames_a_loss_only_if_there_is_one(aux):
    row = {"updates": 1000, "feature_spread": 0.5, "feature_rank": 1.1}
    said = advice(make_plan({"task": Noise, "aux": aux}), [row])["collapse"]
    assert ("aux.gradient_ratio" in said) == (aux == "spr")
