from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict.nn import TensorDictModule as Mod

from own import IMAGE, VECTOR, Noise
from rcrl_modules.envs.distractors import DISTRACTORS
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.training.plan import make_plan

EACH = pytest.mark.parametrize("name", DISTRACTORS)


def make_env(name, seed=0, **settings):
    task = partial(Noise, VECTOR if name == "noise" else IMAGE, length=50)
    plan = make_plan({"task": task, "distractor": name, **settings})
    return SimulatorEnv(plan.task.simulator(plan.settings), seed)


def play(env, steps=6):
    return env.rollout(steps, Mod(lambda: torch.zeros(2), [], ["action"]))["next"]


@pytest.mark.parametrize("name", ["balls", "colour", "camera"])
def test_it_changes_the_picture_by_its_strength_and_never_the_reward(name):
    clean, changes = play(make_env("none")), []
    for strength in (0, 0.2, 1):
        steps = play(make_env(name, distractor_strength=strength))
        assert torch.equal(steps["reward"], clean["reward"])
        changes.append((steps["observation"].float() - clean["observation"]).abs().mean())
    assert 0 == changes[0] < changes[1] < changes[2]


@EACH
def test_it_moves_follows_the_seed_and_is_new_in_each_episode(name):
    def track(env):
        env.reset()
        found = []
        for _ in range(3):
            env.simulator.step(np.zeros(2))
            found.append(tuple(env.simulator.factors()["distractor"]))
        return found

    first, second, other = track(env := make_env(name)), track(env), track(make_env(name, seed=1))
    assert len({*first, *second, *other}) == 9
    assert track(make_env(name)) == first


@EACH
def test_a_restored_episode_goes_on_exactly(name):
    env, other = make_env(name), make_env(name, seed=5)
    play(env)
    env.simulator.picture()  # Looking must not move it.
    assert other.restore(env.snapshot())
    for each in (env, other):
        each.simulator.step(np.zeros(2))
    torch.testing.assert_close(env.simulator.frames(), other.simulator.frames(), rtol=0, atol=0)


def test_noise_is_one_fixed_rotation_of_the_state_and_drifting_gaussians():
    seen, hidden = [], []
    for seed in range(8):
        simulator = make_env("noise", distractor_strength=2).simulator
        simulator.reset(seed)
        for _ in range(40):
            simulator.step(np.zeros(2))
            factors = simulator.factors()
            seen.append(simulator.frames()[""].numpy())
            hidden.append([*factors["state"], *2 * factors["distractor"]])
    seen, hidden = np.array(seen), np.array(hidden)
    rotation = np.linalg.lstsq(hidden, seen)[0]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(68), atol=1e-4)
    assert np.abs(rotation).max() < 0.6
    # Stored policies rely on this very rotation.
    assert rotation[0, 0] == pytest.approx(1.764052 / np.linalg.norm(first_column()), abs=1e-4)
    noise = hidden[:, 4:].reshape(8, 40, 64)
    assert noise.std() == pytest.approx(2, rel=0.05)
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] == pytest.approx(
        0.9, 0.02
    )


def first_column():
    return np.random.RandomState(0).randn(68, 68)[:, 0]


def test_a_ball_covers_the_area_that_the_docs_give():
    balls = DISTRACTORS["balls"](strength=1)
    balls.reset(0)
    balls.state = np.array([[0.2, 0.2], [0.2, 1.2], [-0.8, 0.2], [2.8, 0.8]])  # Some have bounced.
    balls._colours[:] = 200
    picture = balls.apply(torch.zeros(1, 100, 100))[0]
    assert picture[[20, 20, 80, 80], [20, 80, 20, 80]].tolist() == [100] * 4
    assert picture.sum() / 100 == pytest.approx(4 * np.pi * 8**2, rel=0.01)


def test_only_the_images_of_a_dict_change():
    task = partial(Noise, spaces.Dict(camera=IMAGE, angles=VECTOR))
    plans = (make_plan({"task": task, "distractor": name}) for name in ("none", "colour"))
    clean, found = (play(SimulatorEnv(p.task.simulator(p.settings)))["observation"] for p in plans)
    assert torch.equal(clean["angles"], found["angles"])
    assert not torch.equal(clean["camera"], found["camera"])


def test_the_name_and_the_setting_are_one_choice():
    named = make_plan({"task": "Cartpole_Swingup+Noise", "eval_task": "cartpole-swingup"})
    given = make_plan({"task": "cartpole-swingup", "distractor": "noise"})
    assert named.stored == given.stored | {"eval_task": "cartpole-swingup"}
    assert (given.stored["task"], given.stored["obs"]) == ("cartpole-swingup+noise", "state")
    assert given.folder().parts[1:] == ("cartpole-swingup+noise", "state-rcrl-cpu", "seed0")


@pytest.mark.parametrize(
    ("settings", "strength"),
    [
        ({"distractor": "balls"}, 0.03),
        ({"distractor": "colour"}, 0.2),
        ({"task": "walker-walk+camera", "agent": "drqv2"}, 0.5),
        ({"distractor": "noise"}, 0.5),
        ({"distractor": "camera", "distractor_strength": 2}, 2),
        ({"distractor": "camera", "preset": "paper"}, 1),
        ({"eval_task": "cartpole-swingup+colour"}, 1),
        ({"distractor": "camera", "eval_task": "cartpole-swingup+colour"}, 0.5),
    ],
)
def test_the_strength_in_effect(settings, strength):
    plan = make_plan({"task": "cartpole-swingup"} | settings)
    name, given = plan.eval_task.arguments(plan.settings)["distractor"]
    assert DISTRACTORS[name](given).strength == strength


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distractor": "noise", "obs": "pixels"}, "noise needs a task without images"),
        ({"distractor": "balls", "obs": "state"}, "balls needs images"),
        ({"distractor": "rain"}, "one of none, balls, colour, camera, noise"),
        ({"distractor": "balls", "task": "cartpole-swingup+camera"}, r"name has \+camera"),
    ],
)
def test_a_distractor_that_does_not_suit_is_refused(settings, message):
    def build():
        plan = make_plan({"task": "cartpole-swingup"} | settings)
        plan.task.simulator(plan.settings)

    with pytest.raises(ValueError, match=message):
        build()
