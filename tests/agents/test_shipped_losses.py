"""SPR and Z-learning as plug-ins, under each agent."""

from functools import partial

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


@AGENTS
@pytest.mark.parametrize("shuffled", [False, True])
def test_z_learnings_labels_come_from_each_horizons_rewards(actions, shuffled, monkeypatch):
    own = {"horizons": [1, 4], "action_sequences": True}
    settings = {"aux": "z_learning", "aux.z_learning": own, "aux.shuffle_labels": shuffled}
    experiment, seen = warmed_up(actions, settings), []
    real = z_learning.quantile_bins
    monkeypatch.setattr(z_learning, "quantile_bins", lambda x, k: seen.append(x) or real(x, k))
    experiment.agent.loss(batch := experiment.agent.sample(experiment.replay))
    rewards = batch["future", "reward"][[2, 3, 0, 1] if shuffled else [0, 1, 2, 3]]
    torch.testing.assert_close(seen, [rewards[:, 0], rewards.sum(1)])
    assert experiment.method.endswith("Z-learning" + " with shuffled labels" * shuffled)


@AGENTS
def test_the_critics_target_at_a_terminal_step_is_its_reward(actions, monkeypatch):
    experiment = warmed_up(actions, {"aux": "z_learning", "aux.z_learning.labels": "critic"})
    seen, real = [], z_learning.quantile_bins
    monkeypatch.setattr(z_learning, "quantile_bins", lambda x, k: seen.append(x) or real(x, k))
    batch = experiment.agent.sample(experiment.replay)
    batch["next", "terminated"][:2] = True
    experiment.agent.loss(batch)
    assert (seen[0] == batch["next", "reward"][:, 0]).tolist() == [True, True, False, False]
