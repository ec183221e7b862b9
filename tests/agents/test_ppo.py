from collections import Counter
from functools import partial

import pytest
import torch
from scipy import stats

from own import BOX, CHOICE, TINY, VECTOR, Noise, Normed
from rcrl_modules.agents.base import Clock
from rcrl_modules.models.ppo import ClippedNormal, ValueHead
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan

KINDS = pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["box", "discrete"])


class Ending(Noise):
    """Some episodes end for good, and the others at their time limit."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.np_random.random() < 0.15, truncated, info


def second_rollout(actions, monkeypatch, **settings):
    """An experiment that has just collected it, and each environment's steps in it."""
    given = {"task": partial(Ending, VECTOR, actions), "agent": "ppo", "num_envs": 3}
    given |= {"agent.rollout": 36, "agent.lr": 0.01, "learning_starts": 18}
    experiment, steps = Experiment(make_plan(TINY | given | settings)), [[], [], []]
    for _ in range(12):
        experiment.step()
    add = experiment.replay.add
    with monkeypatch.context() as patch:
        patch.setattr(
            experiment.replay, "add", lambda x, n: (steps[n].append(x.clone()), add(x, n))
        )
        patch.setattr(experiment.agent, "learn", lambda *_: [])
        for _ in range(12):
            experiment.step()
    experiment.replay.flush()
    return experiment, steps


@KINDS
@pytest.mark.parametrize("aux", ["none", "z_learning"])  # The second holds rows back.
def test_the_advantages_are_a_plain_loops(actions, aux, monkeypatch):
    experiment, played = second_rollout(actions, monkeypatch, aux=aux)
    agent, expected = experiment.agent, []
    mean, spread = agent.value.mean_and_spread()

    def value(observation):
        return (mean + spread * agent.value(agent.network.encoder(observation[None]))).item()

    for steps in played:
        advantage, found = 0, []
        for step in reversed(steps):
            after, now = step["next"], value(step["observation"])
            later = 0 if after["terminated"] else value(after["observation"])
            advantage *= 0 if after["done"] else 0.99 * 0.95
            advantage += after["reward"].item() + 0.99 * later - now
            found.append((advantage, advantage + now))
        expected += reversed(found)
    assert {bool(s["next", "terminated"]) for x in played for s in x if s["next", "done"]} == {0, 1}
    known = agent.estimate(experiment.replay)[experiment.replay.in_order()[0]]
    mean, spread = agent.value.mean_and_spread()
    found = torch.cat([known["advantage"], mean + spread * known["value_target"]], 1)
    torch.testing.assert_close(found, torch.tensor(expected), atol=1e-3, rtol=1e-4)


@KINDS
def test_the_loss_is_the_clipped_objective(actions, monkeypatch):
    experiment, _ = second_rollout(actions, monkeypatch, aux="none")
    agent, index = experiment.agent, torch.arange(36)
    batch = experiment.replay.read(index).update(agent.estimate(experiment.replay))
    ratio = torch.linspace(0.5, 1.5, 36)
    batch["action_log_prob"] = batch["action_log_prob"] - ratio.log()
    advantage = (batch["advantage"] - batch["advantage"].mean())[:, 0] / batch["advantage"].std()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    error = agent.value(agent.network.encoder(batch["observation"])) - batch["value_target"]
    out = agent.loss(batch)
    assert out["loss_objective"].item() == pytest.approx(-gain.mean().item(), abs=1e-4)
    assert out["loss_critic"].item() == pytest.approx(0.5 * error.square().mean().item(), rel=1e-4)


def test_an_epoch_uses_each_row_once_and_pairs_come_from_the_rollout(monkeypatch):
    experiment, played = second_rollout(BOX, monkeypatch, **{"aux.pairing": "triplet"})
    agent, batches = experiment.agent, []
    agent.loss.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    assert len(agent.learn(experiment.replay, Clock(72, False, 0, 1))) == 2 * 9
    rollout = {step["observation"][0].item() for steps in played for step in steps}
    for epoch in (batches[:9], batches[9:]):
        rows = torch.cat(epoch)
        assert Counter(rows["observation"][:, 0].tolist()) == Counter(rollout)
        assert torch.equal(rows["segment_id"], rows["positive", "segment_id"])
        for partner in ("positive", "negative"):
            assert set(rows[partner, "observation"][:, 0].tolist()) <= rollout


def test_the_first_ratio_is_1_with_dropout_and_batch_norm(monkeypatch):
    experiment, _ = second_rollout(CHOICE, monkeypatch, encoder=Normed)
    first = experiment.agent.learn(experiment.replay, Clock(72, False, 0, 1))[0]
    assert first["kl_approx"].abs() < 1e-6
    assert experiment.agent.first_update() == 36


def test_a_clipped_action_has_all_the_chance_beyond_its_bound():
    ours, theirs = ClippedNormal(torch.tensor(0.6), torch.tensor(0.9)), stats.norm(0.6, 0.9)
    expected = [theirs.cdf(-1), theirs.pdf(0.3), theirs.sf(1)]
    assert ours.log_prob(torch.tensor([-1, 0.3, 1])).exp().tolist() == pytest.approx(expected, 1e-5)
    assert (ours.sample((20_000,)) == 1).float().mean() == pytest.approx(expected[2], abs=0.015)


def test_following_the_returns_changes_no_value():
    head, x = ValueHead(3, 8), torch.randn(5, 3)

    def values():
        mean, spread = head.mean_and_spread()
        return mean + spread * head(x)

    head.rescale(torch.tensor([-900.0, -1100]))
    assert head.mean_and_spread() == (-1000, 100)
    head.out.weight.data.normal_()
    before = values()
    head.rescale(torch.tensor([3.0, 50]))
    torch.testing.assert_close(values(), before, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.rollout": 14}, "multiple of num_envs=1 and of agent.batch_size=4"),
        ({"replay.n_step": 2}, "single steps of its last rollout"),
        ({"aux.pairing": "in_batch"}, "would repeat rows"),
    ],
)
def test_what_would_not_be_ppo_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Experiment(make_plan(TINY | {"task": Noise, "agent": "ppo"} | settings))
