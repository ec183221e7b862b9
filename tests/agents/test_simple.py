import signal
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rcrl_modules as rcrl
from commands import read_csv
from own import BOX, CHOICE, TINY, VECTOR, Noise
from rcrl_modules.agents.simple.imagined import imagine
from rcrl_modules.agents.simple.rounds import SimPLeAgent
from rcrl_modules.checks import Stopped
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan
from rcrl_recipes.compose import compose_experiment

FRAME = spaces.Box(0, 255, (13, 15, 1), np.uint8)
LEFT_OR_RIGHT = spaces.Discrete(2)
SMALL = TINY | {"agent.round_steps": 12, "model.depth": 2, "probe_steps": 0}


class Steered(Noise):
    """The action is the next frame's brightness, and sets the reward. The second one ends it."""

    def __init__(self, frame=FRAME, actions=LEFT_OR_RIGHT):
        super().__init__(frame, actions)

    def step(self, action):
        self.steps += 1
        frame = np.full(FRAME.shape, 255 * action, np.uint8)
        return frame, 7.0 if action else -0.5, bool(action) and self.steps > 1, self.steps == 5, {}

    def observe(self):
        return np.zeros(FRAME.shape, np.uint8)


class Coin(Steered):
    """Each frame is black or white at random, whatever the action."""

    def step(self, action):
        self.steps += 1
        frame = np.full(FRAME.shape, 255 * self.np_random.integers(2), np.uint8)
        return frame, 0.0, False, self.steps == 20, {}


class Dim(Steered):
    def step(self, action):
        frame, *rest = super().step(action)
        return frame // 32, *rest


class Snow(Noise):
    def __init__(self):
        super().__init__(FRAME, CHOICE)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, round(reward), *rest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(task=Snow, **settings):
    given = {"task": task, "agent": "simple", "aux": "none"}
    return Experiment(make_plan(SMALL | given | settings))


def with_a_fitted_model(task=Snow, **settings):
    experiment = start(task, **settings)
    while "policy" not in experiment.agent.phase(experiment.clock()):
        experiment.step()
    return experiment


def train(run_dir, task=Snow, **settings):
    return rcrl.train(task, "simple", run_dir=run_dir, resume="auto", **SMALL | settings)


def test_the_published_schedule_and_its_outlook(monkeypatch):
    few = {"env_steps": 15 * 12 + 5, "agent": "simple", "agent.iterations": 10}
    experiment, work = start(**few), []
    monkeypatch.setattr(SimPLeAgent, "_fit", lambda *_: work.append("model") or {})
    monkeypatch.setattr(SimPLeAgent, "improve", lambda *_: work.append("policy") or [])
    monkeypatch.setattr("rcrl_modules.agents.simple.rounds.imagine", lambda _, real, *__: real)
    assert "34 model updates and 190 PPO" in experiment.agent.outlook(experiment.clock())
    while experiment.agent_steps < 185 or experiment.agent.busy:
        work += ["play"] * (not experiment.agent.busy)
        experiment.step()
    lengths = [len([*run]) for _, run in groupby(work)]
    assert lengths[0::3] == [12] * 14 + [17]
    assert lengths[1::3] == [6] + [2] * 14
    assert lengths[2::3] == [10] * 7 + [20, 10, 10, 10, 20, 10, 10, 30]


def test_the_paper_preset_has_the_published_sizes():
    experiment = compose_experiment("rainbow_atari", "method=simple", "replay.capacity=6400")
    agent, world = experiment.agent.settings, experiment.agent.world
    assert experiment.method == "SimPLe"
    assert experiment.simulator.spaces.spec.shape == (12, 105, 80)
    assert (agent.round_steps, agent.model_updates, agent.iterations) == (6400, 15_000, 1000)
    assert (agent.rollout, agent.horizon, agent.model_batch_size) == (16 * 50, 50, 4)
    assert (world.to_pixels.out_features, world.latent.words, len(world.rewards)) == (768, 16, 3)
    assert experiment.agent.phase(experiment.clock()) == "round 1 of 15: real play"


def test_it_takes_every_loss_and_resumes_exactly_in_every_phase(monkeypatch):
    settings = {"aux": "rcrl_curl_spr_z_learning", "num_envs": 2}
    whole, step, stops = train("whole", **settings), Experiment.step, []
    wanted = ["1 of 2: model 2/6", "1 of 2: policy 0/1", "2 of 2: real play", "2 of 2: policy 2/3"]

    def step_and_stop(experiment):
        outputs = step(experiment)
        phase = experiment.agent.phase(experiment.clock()).removeprefix("round ")
        if phase in wanted and phase not in stops:
            stops.append(phase)
            signal.raise_signal(signal.SIGINT)
        return outputs

    monkeypatch.setattr(Experiment, "step", step_and_stop)
    for _ in wanted:
        with pytest.raises(Stopped):
            train("parts", **settings)
    parts = train("parts", **settings)
    weights = (each.policy.state_dict() for each in (whole, parts))
    torch.testing.assert_close(*weights, rtol=0, atol=0, equal_nan=True)
    ours, theirs = (read_csv(each.run_dir / "metrics.csv") for each in (whole, parts))
    for row, other in zip(ours, theirs, strict=True):
        assert row | {"env_steps_per_second": 0} == other | {"env_steps_per_second": 0}
    for loss in ("rcrl", "curl", "spr", "z_learning"):
        assert 0 < float(ours[-1][f"gradient_share_{loss}"]) < 0.301
    assert "Z-learning on SimPLe-smoke\n" in (whole.run_dir / "config.yaml").read_text()


def test_the_policy_learns_only_from_the_models_frames_and_rewards(monkeypatch):
    experiment, batches = with_a_fitted_model(aux="rcrl"), []
    agent, real = experiment.agent, experiment.replay.read(torch.arange(12))["observation"]
    before = {name: tensor.clone() for name, tensor in agent.network.state_dict().items()}

    def step(state, action):
        stack = torch.full_like(state.stack, 77)
        return state._replace(stack=stack), 100.0 + action, action < 0

    monkeypatch.setattr(agent.world, "step", step)
    agent.loss.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    experiment.step()
    rows = torch.cat(batches[:4])  # One epoch.
    assert torch.equal(rows["next", "reward"][:, 0], 100.0 + rows["action"])
    assert (rows["next", "observation"][:, -1] == 77).all()
    starts = rows["observation"][(rows["observation"][:, -1] != 77).flatten(1).any(1)]
    assert len(starts) == 4
    assert (starts[:, None] == agent.world.rounded(real)).flatten(2).all(2).any(1).all()
    for name, tensor in agent.network.state_dict().items():
        if name.startswith(("world.", "encoder.")):
            is_same = torch.allclose(tensor, before[name], rtol=0, atol=0, equal_nan=True)
            assert is_same == name.startswith("world."), name


@pytest.mark.parametrize("warmth", [0, 1])
def test_the_models_loss_is_a_plain_loops(warmth):
    """At warmth 1, the second step reads the frame that the first predicted."""
    experiment = with_a_fitted_model(**{"model.latent_bits": 0})
    world = experiment.agent.world.eval()
    world.to_copy.bias.data.fill_(7)  # So that some pixels are below the floor.
    steps = experiment.replay.read(torch.arange(4), plain=True).reshape(2, 2)
    steps["next", "terminated"][1, 0] = True
    frames, rewards, ends = [], [], []
    for row, length in zip(steps, (2, 1), strict=True):
        state = world.start(row["observation"][:1])
        for step in row[:length]:
            pixels, outcome, memory, _ = world(state, step["action"][None])
            truth = (step["next", "observation"][-1].double() * 7 / 255).round().long()
            chances = pixels[0, :, :, 0].double().softmax(-1).gather(2, truth[..., None])
            frames.append((-chances.log()).clamp(min=0.03).mean() - 0.03)
            wanted = world.rewards.tolist().index(step["next", "reward"].item())
            rewards.append(-outcome[0, :-1].softmax(0)[wanted].log())
            end = outcome[0, -1].sigmoid()
            ends.append(-(end if step["next", "terminated"] else 1 - end).log())
            level = pixels[0, :, :, 0].argmax(-1) if warmth else truth
            newest = (level * 255 / 7).round().byte()[None, None]
            state = state._make([torch.cat([state.stack[:, 1:], newest], 1), memory])
    found = world.losses(steps, torch.tensor([[True, True], [True, False]]), warmth)
    for name, each in {"frame": frames, "reward": rewards, "end": ends}.items():
        assert found[f"loss_model_{name}"].item() == pytest.approx(sum(each).item() / 3, rel=1e-4)


@pytest.mark.parametrize(
    ("cool_down", "shares"), [(0, [1] * 6), (0.5, [1, 1, 1, 1, 2 / 3, 1 / 3])], ids=["off", "half"]
)
def test_the_models_rate_falls_at_the_end_of_a_round(cool_down, shares):
    experiment, rates = start(**{"agent.model_cool_down": cool_down, "agent.model_lr": 0.01}), []
    optimizer = experiment.agent.world_optimizer
    optimizer.register_step_pre_hook(lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    while len(rates) < 8:
        experiment.step()
    assert rates == pytest.approx([0.01 * share for share in [*shares, 1, 1]])


def test_no_sequence_of_the_model_runs_into_another_episode(monkeypatch):
    experiment, seen = with_a_fitted_model(num_envs=2, **{"agent.model_frames": 4}), []
    monkeypatch.setattr(experiment.agent, "_backward", lambda *given: seen.append(given[:2]) or {})
    for _ in range(20):
        experiment.agent._fit(experiment.replay)
    steps, valid = (torch.cat(each) for each in zip(*seen, strict=True))
    follows = (steps["observation"][:, 1:] == steps["next", "observation"][:, :-1]).flatten(2)
    assert torch.equal(valid[:, 1:], follows.all(2).cumprod(1).bool())
    assert valid[:, 0].all()
    assert not valid.all()


QUICK = {
    "env.frame_stack": 1,
    "env_steps": 200,
    "model": {"depth": 1, "memory": 0, "levels": 2, "dropout": 0, "guessed_bits": 0},
    "agent.round_steps": 100,
    "agent.model_frames": 1,
    "agent.model_batch_size": 16,
    "agent.model_lr": 0.01,
}


def test_the_model_learns_what_each_action_does():
    settings = QUICK | {"model.latent_bits": 0, "agent.model_updates": 30, "model.depth": 1}
    experiment = with_a_fitted_model(Steered, **settings)
    world, white = experiment.agent.world.eval(), torch.full((2, 1, 13, 15), 255, dtype=torch.uint8)
    state, reward, end = world.step(world.start(white), torch.tensor([0, 1]))
    assert [frame.unique().tolist() for frame in state.stack] == [[0], [255]]
    assert (reward.tolist(), end.tolist()) == ([-0.5, 7], [False, True])

    imagined = imagine(experiment.agent.network, experiment.replay, experiment.plan, 0)
    rows = imagined.read(imagined.in_order()[0], plain=True)
    assert rows["next", "terminated"].any()
    assert torch.equal(rows["next", "observation"][:, 0, 0, 0] == 255, rows["action"] == 1)


@pytest.mark.parametrize(("bits", "is_random"), [(8, True), (0, False)])
def test_only_the_latent_can_toss_a_coin(bits, is_random):
    settings = QUICK | {"model.latent_bits": bits, "agent.model_updates": 50, "model.depth": 1}
    world = with_a_fitted_model(Coin, **settings).agent.world.eval()
    black = torch.zeros(200, 1, 13, 15, dtype=torch.uint8)
    white = world.step(world.start(black), torch.zeros(200).long())[0].stack.flatten(1) / 255
    assert (0.25 < white.mean() < 0.75 and white.mean(1).std() > 0.4) == is_random


def test_rewards_and_ends_come_as_often_as_the_model_expects():
    world = with_a_fitted_model(Steered, **QUICK).agent.world.eval()
    last = world.to_outcome[-1]
    last.weight.data.zero_()
    last.bias.data[:2], last.bias.data[-1] = torch.tensor([0.7, 0.3]).log(), np.log(0.2 / 0.8)
    black = torch.zeros(2000, 1, 13, 15, dtype=torch.uint8)
    _, reward, end = world.step(world.start(black), torch.zeros(2000).long())
    assert reward.unique().tolist() == [-0.5, 7]
    assert (reward == 7).float().mean() == pytest.approx(0.3, abs=0.04)
    assert end.float().mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("task", "levels", "warns"), [(Dim, 16, True), (Dim, 256, False), (Steered, 2, False)]
)
def test_it_warns_when_rounding_hides_what_changes(task, levels, warns, recwarn):
    with_a_fitted_model(task, **{"model.levels": levels})
    assert any("may be blind" in str(each.message) for each in recwarn) == warns


def test_the_video_has_the_model_beside_the_game():
    experiment = with_a_fitted_model()
    network, step = experiment.agent.network, experiment.replay.read(torch.arange(1))[0]
    network.world.to_copy.bias.data.fill_(100)  # Now it predicts the last frame.
    picture = np.full((26, 30, 3), 9, np.uint8)
    both = network.film()(step, picture)
    assert (both[:, :30] == picture).all()
    assert (both[::2, 32::2, 1] == network.world.rounded(step["observation"])[-1].numpy()).all()


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (partial(Noise, VECTOR, CHOICE), {}, "must observe one image"),
        (partial(Noise, FRAME, BOX), {}, "Discrete"),
        (partial(Noise, FRAME, CHOICE), {"model.reward_classes": 3}, "has given 12"),
        (partial(Noise, spaces.Dict(view=FRAME), CHOICE), {}, "outside any Dict"),
        (Snow, {"model.latent_bits": 12}, "multiple of 8"),
        (Snow, {"agent.horizon": 5}, "multiple of agent.horizon=5"),
        (Snow, {"replay.n_step": 3}, "single steps"),
    ],
)
def test_what_it_cannot_model_is_refused(task, settings, message):
    with pytest.raises(ValueError, match=message):
        with_a_fitted_model(task, **settings)


def test_only_the_list_of_agents_imports_it():
    package = Path(rcrl.__file__).parent
    users = {p for p in package.rglob("*.py") if "agents.simple" in p.read_text(encoding="utf-8")}
    assert {p for p in users if p.parent.name != "simple"} == {package / "agents" / "__init__.py"}
