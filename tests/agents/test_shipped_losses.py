"""SPR and Z-learning as plug-ins, under each agent."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from own import BOX, CHOICE, IMAGE, TINY, Noise
from rcrl_modules.objectives import z_learning
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan

AGENTS = pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["sac", "rainbow"])


def warmed_up(actions, settings):
    experiment = Experiment(make_plan({"task": partial(Noise, IMAGE, actions), **TINY, **settings}))
    for _ in range(12):
        experiment.step()
    return experiment


@AGENTS
@pytest.mark.parametrize(
    ("settings", "target_rows"),
    [
        ({"aux": "spr", "replay.n_step": 3}, [4]),
        ({"aux": "spr", "replay.n_step": 3, "aux.spr.steps": 2}, [4, 8]),
        ({"aux": "spr", "replay.n_step": 7}, [4, 20]),
        ({"aux": "spr_z_learning", "replay.n_step": 3}, [4]),
    ],
)
def test_the_passes_that_a_loss_adds(actions, settings, target_rows):
    experiment, online, target = warmed_up(actions, settings), [], []
    agent = experiment.agent
    agent.network.encoder.register_forward_hook(lambda *a: online.append(a[2].requires_grad))
    agent.target.register_forward_hook(lambda *a: target.append(len(a[2])))
    out = agent.update(experiment.replay, 0)
    assert (sum(online), target) == (1, target_rows)
    assert out["gradient_share_spr"] == pytest.approx(agent.plan.gradient_ratios["spr"])


@AGENTS
def test_sprs_last_valid_step_is_the_one_that_next_shows(actions):
    experiment = warmed_up(actions, {"aux": "spr", "replay.n_step": 3})
    batch = experiment.replay.sample(64)
    assert torch.equal(batch["future", "valid"].sum(1), batch["steps_to_next_obs"][:, 0])
    assert set(batch["steps_to_next_obs"].flatten().tolist()) == {1, 2, 3}


def labelled_returns(experiment, batch, monkeypatch):
    seen, real = [], z_learning.quantile_bins
    monkeypatch.setattr(z_learning, "quantile_bins", lambda x, k: seen.append(x) or real(x, k))
    experiment.agent.loss(batch)
    return seen


@AGENTS
def test_z_learnings_returns_end_at_a_terminal_step_and_not_at_a_time_limit(actions, monkeypatch):
    own = {"horizons": [1, 4], "action_sequences": True}
    experiment = warmed_up(actions, {"aux": "z_learning", "aux.z_learning": own})
    batch = experiment.agent.sample(experiment.replay)
    future = batch["future"]
    future["reward"] = torch.tensor([[1.0, 2, 3, 4], [1, 2, 0, 0], [1, 2, 0, 0], [5, 0, 0, 0]])
    future["valid"] = future["reward"] > 0
    future["terminated"][:] = False
    future["terminated"][1, 1:] = True
    found = labelled_returns(experiment, batch, monkeypatch)
    assert [x.tolist() for x in found] == [[1, 1, 1, 5], [10, 3, 6, 20]]


@pytest.mark.parametrize("reward", [0.1, 0.3, -0.7, 1 / 3])
def test_z_learning_finds_nothing_to_learn_in_a_constant_reward(reward, monkeypatch):
    experiment = warmed_up(CHOICE, {"aux": "z_learning"})
    batch = experiment.replay.sample(64)
    future = batch["future"]
    assert set(future["valid"].sum(1).tolist()) == {1, 2, 3, 4, 5}
    future["reward"] = reward * future["valid"]
    (found,) = labelled_returns(experiment, batch, monkeypatch)
    assert len(found.unique()) == 1


def test_z_learnings_actions_do_not_show_when_an_episode_ends():
    """In CartPole, the return is the number of steps until the end."""
    own = {"horizons": [20], "action_sequences": True}
    settings = {"aux": "z_learning", "aux.z_learning": own, "learning_starts": 1000}
    plan = make_plan({"task": "gym:CartPole-v1", **settings})
    experiment = Experiment(plan)
    for _ in range(900):
        experiment.step()
    batch, loss = experiment.replay.sample(500), plan.losses["z_learning"]
    batch["features"], valid = torch.empty(500, 0), batch["future", "valid"]
    ((x, returns),) = loss._examples(SimpleNamespace(embedding=lambda _: {"embedding": 0}), batch)
    actions = x.view(500, 20, 2).argmax(-1)
    assert torch.equal(actions[valid], batch["future", "action"].view(500, 20)[valid])
    repeats_at_the_end = (actions == actions[:, -1:]).flip(1).cumprod(1).sum(1)
    assert torch.stack([repeats_at_the_end, returns]).corrcoef()[0, 1].abs() < 0.3


def test_z_learnings_control_has_labels_that_say_nothing(monkeypatch):
    experiment = warmed_up(CHOICE, {"aux": "z_learning", "aux.shuffle_labels": True})
    batch = experiment.replay.sample(400)
    batch["future", "reward"][:] = torch.arange(400)[:, None]  # A stratified batch is in order.
    batch["future", "valid"][:] = True
    (found,) = labelled_returns(experiment, batch, monkeypatch)
    assert found.sort().values.tolist() == [*range(0, 2000, 5)]
    assert torch.stack([found, torch.arange(400)]).corrcoef()[0, 1].abs() < 0.2
    assert experiment.method == "Z-learning with shuffled labels"


@AGENTS
def test_the_critics_target_at_a_terminal_step_is_its_reward(actions, monkeypatch):
    experiment = warmed_up(actions, {"aux": "z_learning", "aux.z_learning.labels": "critic"})
    batch = experiment.agent.sample(experiment.replay)
    batch["next", "terminated"][:2] = True
    seen = labelled_returns(experiment, batch, monkeypatch)
    assert (seen[0] == batch["next", "reward"][:, 0]).tolist() == [True, True, False, False]
