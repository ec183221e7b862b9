"""What the agent sees of each kind of space, and what the environment gets back."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torchrl.envs import GymEnv, PendulumEnv, SerialEnv, StepCounter

import rcrl_modules as rcrl
from own import BOX, CHOICE, IMAGE, TINY, VECTOR, Noise, Rendered, make_dict
from rcrl_modules.encoders.general import Convs
from rcrl_modules.envs.gym import GymSettings, GymSimulator
from rcrl_modules.seeds import derive_seed


def simulate(make, pixels=False, **settings):
    simulator = GymSimulator(make, GymSettings(**settings), pixels)
    simulator.reset(3)
    return simulator


def box(shape, high=255, dtype=np.uint8, low=0):
    return spaces.Box(low, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "settings", "expected"),
    [
        (VECTOR, {}, lambda x: x.astype(np.float32)),
        (box((), 1, np.float32), {}, lambda x: x[None]),
        (box((2, 3, 4), 9, np.float32, -9), {}, np.ravel),
        (box((128,)), {}, lambda x: x.astype(np.float32)),
        (IMAGE, {}, lambda x: x.transpose(2, 0, 1)),
        (box((3, 9, 14)), {}, lambda x: x),
        (box((9, 14)), {}, lambda x: x[None]),
        (box((2, 9, 14, 3)), {}, lambda x: np.concatenate([f.transpose(2, 0, 1) for f in x])),
        (box((6, 6, 6)), {"channels": "last"}, lambda x: x.transpose(2, 0, 1)),
        (box((5, 5, 8)), {"channels": "last"}, lambda x: x.transpose(2, 0, 1)),
        (box((1, 9, 14), 1, np.float32), {}, lambda x: (255 * x).round().astype(np.uint8)),
        (box((4, 10, 10), 1, bool), {}, lambda x: 255 * x.astype(np.uint8)),
        (CHOICE, {}, lambda x: np.eye(3, dtype=np.float32)[x + 1]),
        (
            spaces.MultiDiscrete([2, 3]),
            {},
            lambda x: np.r_[np.eye(2)[x[0]], np.eye(3)[x[1]]].astype("f"),
        ),
        (spaces.MultiBinary(3), {}, lambda x: x.astype(np.float32)),
    ],
)
def test_what_the_agent_sees(space, settings, expected):
    (frame,) = simulate(partial(Noise, space), **settings).observe().values()
    torch.testing.assert_close(frame, torch.from_numpy(expected(Noise(space).reset(seed=3)[0])))


def test_dicts_and_tuples_give_named_parts_of_which_some_may_be_chosen():
    shapes = simulate(make_dict, frame_stack=2).spaces.shapes
    assert shapes == {"camera": [6, 9, 14], "arm.angles": [8], "arm.mode": [6]}
    assert [*simulate(make_dict, observation_keys=["arm"]).observe()] == ["arm.angles", "arm.mode"]
    assert simulate(partial(Noise, spaces.Tuple([CHOICE, VECTOR]))).spaces.shapes == {
        "0": [3],
        "1": [4],
    }


def test_a_render_keeps_its_proportions():
    frame = simulate(Rendered, pixels=True, image_size=12).observe()[""]
    assert frame.shape == (3, 6, 12)
    assert (frame[..., :5] == 255).all()
    assert (frame[..., 6:] == 0).all()


@pytest.mark.parametrize(
    ("space", "settings", "action", "expected"),
    [
        (BOX, {}, [-1.0, 0.2], [-2, 1]),
        (
            spaces.Box(np.float32([[0], [10]]), np.float32([[0.1], [30]])),
            {},
            [1.0, 0],
            [[0.1], [20]],
        ),
        (spaces.Box(-np.inf, np.inf, (1,)), {"action_limit": 5}, [-0.5], [-2.5]),
        (spaces.Box(3, np.inf, (1,), np.float64), {"action_limit": 5}, [1.0], [8]),
        (CHOICE, {}, 0, -1),
    ],
)
def test_what_the_environment_gets(space, settings, action, expected):
    env, got = Noise(actions=space), []
    env.step = lambda action: got.append(action) or Noise.step(env, action)
    simulate(lambda: env, **settings).step(torch.tensor(action).numpy())
    np.testing.assert_allclose(got[0], expected, rtol=1e-6)
    assert got[0].dtype == space.dtype


def test_an_infinite_bound_gives_a_warning(capsys):
    simulate(partial(Noise, actions=spaces.Box(-np.inf, np.inf, (1,))))
    assert "Set env.action_limit" in capsys.readouterr().err


def test_a_repeat_sums_rewards_and_stops_at_the_end():
    simulator, env = (
        simulate(partial(Noise, actions=CHOICE), action_repeat=3),
        Noise(actions=CHOICE),
    )
    env.reset(seed=3)
    rewards = [env.step(1)[1] for _ in range(5)]
    assert simulator.step(np.array(2))[:3] == (pytest.approx(sum(rewards[:3])), False, False)
    assert simulator.step(np.array(2))[:3] == (pytest.approx(sum(rewards[3:])), False, True)


@given(st.integers(1, 40), st.integers(1, 40))
def test_the_general_convolutions_see_every_pixel_of_any_image(height, width):
    convs = Convs([1, height, width], 2)
    for parameter in convs.parameters():
        parameter.data.fill_(1)
    images = torch.zeros(3, 1, height, width, dtype=torch.uint8)
    images[1, 0, 0, 0] = images[2, 0, -1, -1] = 255
    blank, *corners = convs(images)
    assert blank.shape == (convs.out_shape.numel(),)
    assert all((corner > blank).any() for corner in corners)


def spoilt(**changes):
    def make():
        env = Noise(changes.get("space", VECTOR))
        env.observe = lambda: changes.get("observation", np.zeros(4))
        env.step = lambda _: (np.zeros(4), changes.get("reward", 0), False, True, {})
        return env

    return make


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (partial(Noise, actions=spaces.MultiDiscrete([2, 2])), {}, "a MultiDiscrete action space"),
        (partial(Noise, actions=spaces.Dict(a=BOX)), {}, "a Dict action space"),
        (partial(Noise, actions=box((2,), 5, int)), {}, "a Box action space of int64"),
        (partial(Noise, spaces.Dict(mission=spaces.Text(5))), {}, "'mission' is a Text space"),
        (partial(Noise, spaces.Sequence(VECTOR)), {}, "'observation' is a Sequence space"),
        (partial(Noise, box((6, 6, 6))), {}, "could be first or last. Set env.channels"),
        (make_dict, {"env.observation_keys": ["cam"]}, "has no part 'cam'"),
        (Noise, {"obs": "pixels"}, r"obs=pixels needs render\(\)"),
        (Noise, {"agent": "rainbow"}, "takes Discrete actions, and this task has a Box"),
        (Noise, {"eval_task": make_dict}, "eval_task must observe and act as the task does"),
        (Noise, {"encoder": "convs"}, "needs images"),
        (make_dict, {"encoder": "canonical"}, "take images of 84x84"),
        (Noise, {"aux": "curl"}, "compares images"),
        (Noise, {"num_envs": 4, "replay.n_step": 4}, "replay.n_step=4 times num_envs=4"),
        (Noise, {"lr": 0.1}, "no setting lr"),
        (Noise(), {}, "a function that makes a new environment"),
        (lambda: 5, {}, "must return a Gymnasium or TorchRL environment; got int"),
        (lambda: gym.make_vec("CartPole-v1", 2), {}, "Return a single one, and set num_envs"),
        (lambda: SerialEnv(2, PendulumEnv), {}, "Return a single one, and set num_envs"),
        (spoilt(observation=np.zeros(3)), {}, r"must have shape \[4\], as its space says"),
        (spoilt(observation=np.full(4, np.nan)), {}, "is not finite"),
        (
            spoilt(space=box((1, 2, 2), 1, "f"), observation=np.full((1, 2, 2), 9.0)),
            {},
            r"in \[0, 1\]",
        ),
        ("gym:Pendullum-v1", {}, "Did you mean: `Pendulum`"),
        ("gym:no_such_package:A-v0", {}, "cannot import 'no_such_package'"),
        ("CartPole-v1", {}, "write gym:CartPole-v1"),
    ],
)
def test_what_cannot_train_is_refused_by_name_before_any_work(task, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        rcrl.train(task, **TINY | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reward", [np.inf, [1, 2]])
def test_a_reward_must_be_one_finite_number(reward):
    with pytest.raises(ValueError, match="reward must be one finite number"):
        simulate(spoilt(reward=reward)).step(np.zeros(2, "f"))


@pytest.mark.parametrize(
    "make",
    [
        make_dict,
        partial(Noise, spaces.Tuple([CHOICE, box((1, 9, 14), 1, np.float32)]), CHOICE),
        partial(Noise, CHOICE, spaces.Box(0, 9, (2, 1))),
    ],
)
def test_a_policy_plays_the_environment_as_it_is_and_scores_what_the_run_did(make):
    run, env = rcrl.train(make, **TINY), make()
    seed = derive_seed(derive_seed(0, "evaluation 24 0"), "episode 1")
    observation, score = env.reset(seed=seed)[0], 0
    for _ in range(5):
        observation, reward, *_ = env.step(run.policy(observation))
        score += reward
    assert score == pytest.approx(run.score)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: GymEnv("CartPole-v1").append_transform(StepCounter(7)), {"": [4]}),
        (lambda: PendulumEnv().append_transform(StepCounter(7)), {"th": [1], "thdot": [1]}),
    ],
)
def test_a_torchrl_environment_trains_and_rolls_its_policy_out(make, shapes):
    keys = {"env.observation_keys": [*shapes]} if "th" in shapes else {}
    run, env = rcrl.train(make, **TINY | keys), make()
    assert run.policy.network.spaces.shapes == shapes
    actions = env.rollout(20, run.policy)["action"]
    assert len(actions) == 7
    assert env.action_spec.is_in(actions[0])
