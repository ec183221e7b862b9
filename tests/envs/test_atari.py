from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from ale_py import AtariVectorEnv
from tensordict import TensorDict

from rcrl_kernels._resize import brighter_resized
from rcrl_modules.envs.atari import AtariSettings, AtariSimulator, find_game
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.training.evaluation import play_episode
from rcrl_recipes.compose import compose_experiment

SETTINGS = AtariSettings(frame_stack=4, action_repeat=4, max_noops=30, episode_env_steps=108_000)


def make_env(game, seed=0, **changes):
    return SimulatorEnv(AtariSimulator(game, replace(SETTINGS, **changes)), seed)


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "ALE/MsPacman-v5", "Ms Pacman"])
def test_a_games_spellings(name):
    assert find_game(name) == "ms_pacman"


@pytest.mark.parametrize("name", ["pacwoman", "joust"])
def test_an_unknown_or_two_player_game_is_refused(name):
    with pytest.raises(ValueError, match=f"unknown task '{name}'. The nearest is"):
        find_game(name)


def test_frames_and_rewards_match_the_emulators_own_preprocessing():
    stock = AtariVectorEnv("alien", 1, noop_max=0, use_fire_reset=False, reward_clipping=False)
    stock.reset(seed=1)
    data = make_env("alien", max_noops=0).rollout(150)
    assert not data["observation"][0, :3].any()
    assert data["next", "reward"].sum() > 0
    for t, step in enumerate(data):
        frames, reward, *_ = stock.step(step["action"][None].numpy())
        assert step["next", "reward"].item() == reward[0]
        if t >= 3:
            assert np.abs(step["next", "observation"].numpy().astype(int) - frames[0]).max() <= 1


@pytest.mark.parametrize("game", ["pong", "amidar"])  # Their screens differ in height.
def test_a_colour_frame_is_the_mean_of_each_2x2_block(game):
    simulator = AtariSimulator(game, replace(SETTINGS, colour=True))
    simulator.reset(0)
    blocks = simulator.picture()[::2, ::2].reshape(-1, 2, 80, 2, 3).mean((1, 3))
    assert np.array_equal(simulator.observe(), np.floor(blocks + 0.5).transpose(2, 0, 1))


def test_no_ops_are_no_ops():
    plain, simulator = (
        AtariSimulator("freeway", replace(SETTINGS, max_noops=0)),
        AtariSimulator("freeway", SETTINGS),
    )
    plain.reset(0)
    idle = []
    for _ in range(31):
        idle.append(plain._ale.getRAM().tobytes())
        plain._ale.act(0)
    waits = set()
    for seed in range(12):
        simulator.reset(seed)
        waits.add(idle.index(simulator._ale.getRAM().tobytes()))
    assert len(waits) > 6


def test_a_lost_life_closes_a_segment_and_the_game_goes_on():
    env = compose_experiment("rainbow_atari", "task=ms_pacman", "aux.threshold=0").envs[0]
    data = env.rollout(5000)
    lost = data["next", "life_lost"].flatten().nonzero().flatten()
    assert len(lost) == 2  # Of three lives: the last one ends the game.
    assert data["next", "terminated"].flatten().nonzero().tolist() == [[len(data) - 1]]
    assert env.simulator._ale.getEpisodeFrameNumber() > 4 * (len(data) - 1)
    assert (data["segment_id"][lost] != data["segment_id"][lost + 1]).all()
    assert data["next", "reward"].unique().tolist() == [0, 1]  # Clipped, from 10 a pellet.


def test_the_frame_cap_is_a_truncation_and_no_lost_life():
    data = make_env("ms_pacman", episode_env_steps=30).rollout(100)["next"]
    assert data["truncated"].flatten().tolist() == [False] * 7 + [True]
    assert not (data["terminated"] | data["life_lost"]).any()


def test_evaluation_plays_a_whole_game_for_raw_score_without_noise():
    network = compose_experiment("rainbow_atari", "aux=none", "device=cpu").agent.network
    for layer in (network.head.advantage_hidden, network.head.advantage_out):
        layer.weight_sigma.data.fill_(torch.nan)  # With noise, every action would be 0.
    network.head.advantage_out.bias.data.view(9, 51)[3, -1] = 50
    before = torch.get_rng_state()
    steps = torch.stack(list(play_episode(network, make_env("ms_pacman"), seed=0)))
    assert (steps["action"] == 3).float().mean() > 0.99
    assert steps["next", "life_lost"].sum() == 2
    assert steps["next", "terminated"][-1]
    assert steps["next", "reward"].max() >= 10
    assert network.training
    assert torch.equal(before, torch.get_rng_state())


def test_a_snapshot_restores_the_game_and_those_after_it():
    original, restored = (make_env("seaquest", seed, episode_env_steps=200) for seed in (1, 2))
    current = original.rollout(80, break_when_any_done=False)[-1]["next"].exclude("reward")
    restored.restore(original.snapshot())
    futures = []
    for env in (original, restored):
        torch.manual_seed(0)
        futures.append(
            env.rollout(60, auto_reset=False, tensordict=current.clone(), break_when_any_done=False)
        )
    assert (futures[0] == futures[1]).all()


def test_sticky_actions_repeat_by_the_episodes_seed_and_restore_exactly():
    def play(env, seed):
        taken, ale = [], env.simulator._ale
        env.simulator._ale = mock.Mock(wraps=ale, act=lambda a: taken.append(a) or ale.act(a))
        env.set_seed(seed)
        env.reset()
        for step in range(300):
            env.step(TensorDict(action=torch.tensor(2 + step % 2)))
        env.simulator._ale = ale
        return taken

    env, restored = (make_env("pong", sticky_actions=0.25, max_noops=0) for _ in "ab")
    other, taken = play(env, 1), play(env, 0)
    assert other != taken
    late = [taken[frame] == taken[frame - 1] for frame in range(4, 1200, 4)]
    assert sum(late) / len(late) == pytest.approx(0.25, abs=0.07)
    restored.restore(env.snapshot())
    for each in (env, restored):
        for step in range(20):
            each.simulator.step(np.array(2 + step % 2))
    assert (env.simulator._ale.getRAM() == restored.simulator._ale.getRAM()).all()


@pytest.mark.parametrize("height", [210, 214, 250])
def test_a_frame_is_the_brighter_screens_mean_over_each_area(height):
    screens = np.random.default_rng(0).integers(256, size=(2, height, 160), dtype=np.uint8)
    # Split into 84 parts, the pixels fall evenly into the output's.
    rows = screens.max(0).repeat(84, 0).reshape(84, height, 160).sum(1, dtype=int)
    sums = rows.repeat(84, 1).reshape(84, 84, 160).sum(2)
    assert np.array_equal(brighter_resized(screens, 84), np.rint(sums / (height * 160)))
