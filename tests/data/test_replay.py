import io
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fakes import CountingSimulator, groups, image_spaces, plain_segments
from rcrl_modules import Needs, SegmentCounter
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.data.threshold import choose_threshold, cut_segments
from rcrl_modules.envs.simulator import SimulatorEnv

CPU = torch.device("cpu")
# terminated, truncated, life lost
EVENTS = {
    ".": (False, False, False),
    "T": (True, False, False),
    "L": (False, False, True),
    "t": (False, True, False),
}


def play(events, frame_stack=3, blank_history=True, first=0, threshold=20.0):
    """The environment's steps for a string of events. Step t has action t and reward t + 1."""
    outcomes = [(float(t + 1), *EVENTS[event]) for t, event in enumerate(events, first)]
    env = SimulatorEnv(CountingSimulator(outcomes, frame_stack, blank_history))
    env.simulator.count = first
    env = env.append_transform(SegmentCounter(threshold, "life_lost"))
    current, steps = env.reset(), []
    for t in range(first, first + len(events)):
        step, current = env.step_and_maybe_reset(current.set("action", torch.tensor([float(t)])))
        steps.append(step)
    return steps


def make_replay(capacity, n_step, frame_stack=3, **arguments):
    spaces = image_spaces([1, 2, 2], frame_stack)
    return FrameReplay(capacity, spaces, n_step=n_step, discount=0.5, device=CPU, **arguments)


def contents(replay):
    """Every row that can be sampled, by step: stack, next stack, reward, steps, terminated."""
    batch = replay.sample(40 * len(replay))
    columns = [
        batch["observation"][..., 0, 0],
        batch["next", "observation"][..., 0, 0],
        batch["next", "reward"][:, 0],
        batch["steps_to_next_obs"][:, 0],
        batch["next", "terminated"][:, 0],
    ]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return dict(zip(batch["action"][:, 0].int().tolist(), rows, strict=True))


def test_windows_across_a_lost_life_a_terminal_and_a_time_limit():
    replay = make_replay(100, n_step=3)
    for step in play("...L.T.t.."):
        replay.add(step)
    assert contents(replay) == {
        0: ([0, 0, 1], [2, 3, 4], 1 + 2 / 2 + 3 / 4, 3, False),
        1: ([0, 1, 2], [3, 4, 5], 2 + 3 / 2 + 4 / 4, 3, True),  # Ends with the lost life.
        2: ([1, 2, 3], [3, 4, 5], 3 + 4 / 2, 2, True),
        3: ([2, 3, 4], [3, 4, 5], 4, 1, True),
        4: ([3, 4, 5], [5, 6, 7], 5 + 6 / 2, 2, True),  # The game went on.
        5: ([4, 5, 6], [5, 6, 7], 6, 1, True),
        6: ([0, 0, 8], [8, 9, 10], 7 + 8 / 2, 2, False),  # Bootstraps from the true last frame.
        7: ([0, 8, 9], [8, 9, 10], 8, 1, False),
    }  # Steps 8 and 9 wait for the rest of their windows.


def test_control_repeats_the_first_frame():
    assert play(".", blank_history=False)[0]["observation"][:, 0, 0].tolist() == [1, 1, 1]


@given(
    events=st.text("......TLt", min_size=5, max_size=70),
    capacity=st.integers(1, 12),
    n_step=st.integers(1, 5),
    frame_stack=st.integers(1, 4),
)
def test_rows_match_a_plain_loop_as_the_ring_wraps(events, capacity, n_step, frame_stack):
    torch.manual_seed(0)
    steps, replay = play(events, frame_stack), make_replay(capacity, n_step, frame_stack)
    for step in steps:
        replay.add(step)
    expected = {}
    for first in range(len(steps)):
        for last in range(first, len(steps)):
            if events[last] != "." or last - first + 1 == n_step:
                expected[first] = (
                    steps[first]["observation"][:, 0, 0].tolist(),
                    steps[last]["next", "observation"][:, 0, 0].tolist(),
                    sum((t + 1) * 0.5 ** (t - first) for t in range(first, last + 1)),
                    last - first + 1,
                    events[last] in "TL",
                )
                break
    assert contents(replay) == dict(list(expected.items())[-capacity:])


def test_a_positive_has_its_own_stack_and_a_complete_window():
    steps, replay = play("." * 30), make_replay(12, n_step=4, needs=Needs(partners="positive"))
    for step in steps:
        replay.add(step)
    positive = replay.sample(500)["positive"]
    numbers = positive["action"][:, 0].long()
    assert set(numbers.tolist()) == set(range(15, 27))
    assert torch.equal(positive["observation"], torch.stack(steps)["observation"][numbers])


@pytest.mark.parametrize("stop", [0, 2, 9, 25])
def test_a_loaded_replay_goes_on_like_the_original(stop):
    steps = play("....L..T.....t....." * 2)
    original, loaded = (make_replay(8, n_step=3, needs=Needs(partners="positive")) for _ in "ab")
    for step in steps[:stop]:
        original.add(step)
    torch.save(original.state_dict(), file := io.BytesIO())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    batches = []
    for replay in (original, loaded):
        for step in steps[stop : stop + 5]:
            replay.add(step)
        torch.manual_seed(0)
        batches.append(replay.sample(64))
    assert (batches[0] == batches[1]).all()


def test_a_saved_replay_follows_the_rows_in_use():
    replay = make_replay(1_000_000, n_step=1)
    for step in play("...."):
        replay.add(step)
    torch.save(replay.state_dict(), file := io.BytesIO())
    assert len(file.getvalue()) < 10_000


def test_the_ring_stops_growing():
    replay, sizes = make_replay(20, n_step=2), []
    for step in play("....T" * 60):
        replay.add(step)
        sizes.append(replay.state_dict()["frames"]["slots"])
    assert sizes[0] < sizes[100] == sizes[-1] < 60


@pytest.mark.parametrize(
    ("shape", "frame_stack", "limit"), [((9, 84, 84), 3, 2.5e9), ((4, 84, 84), 4, 0.8e9)]
)
def test_100k_steps_fit_the_stated_memory(shape, frame_stack, limit):
    spaces = image_spaces([shape[0] // frame_stack, *shape[1:]], frame_stack)
    replay = FrameReplay(100_000, spaces, n_step=20, discount=1, device=CPU)
    allocated = replay._frames._frames[""].nbytes
    assert 100_000 * math.prod(shape) / frame_stack < allocated < replay.nbytes < limit


def test_a_replay_larger_than_the_memory_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"needs 254200\.0 GB.*replay\.capacity"):
        make_replay(10**12, n_step=1)


EPISODES = st.lists(st.text("......TLt", min_size=24, max_size=24), min_size=1, max_size=3)


def fill(replay, each_envs_events, frame_stack=3, threshold=20.0):
    """Environment e's steps are numbered from 100 e."""
    played = [
        play(events, frame_stack, first=100 * env, threshold=threshold)
        for env, events in enumerate(each_envs_events)
    ]
    for steps in zip(*played, strict=True):
        for env, step in enumerate(steps):
            replay.add(step, env)
    return played


@given(EPISODES, st.integers(1, 12), st.integers(1, 4), st.integers(1, 5), st.integers(1, 3))
def test_each_rows_future_is_its_own_environments(events, capacity, n_step, k, frame_stack):
    torch.manual_seed(0)
    needs = Needs(future_steps=k, future_observations=True)
    replay = make_replay(capacity, n_step, frame_stack, num_envs=len(events), needs=needs)
    played = fill(replay, events, frame_stack)
    for row in replay.sample(12).unbind(0):
        env, first = divmod(int(row["action"]), 100)
        ends = [t + 1 for t in range(first, 24) if events[env][t] != "."]
        steps = played[env][first : min([first + max(k, n_step), *ends])]
        terminal = [bool(s["next", "terminated"] | s["next", "life_lost"]) for s in steps]
        assert torch.equal(row["observation"], steps[0]["observation"])

        n = min(n_step, len(steps))
        rewards = [step["next", "reward"].item() for step in steps]
        assert row["next", "reward"] == sum(0.5**j * rewards[j] for j in range(n))
        assert (row["steps_to_next_obs"], row["next", "terminated"]) == (n, terminal[n - 1])
        assert torch.equal(row["next", "observation"], steps[n - 1]["next", "observation"])
        for j, future in enumerate(row["future"].unbind(0)):
            last, valid = min(j, len(steps) - 1), j < len(steps)
            assert (future["valid"], future["terminated"]) == (valid, terminal[last])
            assert (future["action"], future["reward"]) == (
                steps[last]["action"],
                rewards[last] * valid,
            )
            assert torch.equal(future["observation"], steps[last]["next", "observation"])


@given(EPISODES, st.sampled_from([0.0, 30.0, 250.0]), st.integers(1, 4))
def test_cutting_the_warm_up_afterwards_gives_the_segments_of_the_rule(events, threshold, n_step):
    replay = make_replay(100, n_step, num_envs=len(events))
    played = fill(replay, events, threshold=1e300)
    totals = cut_segments(replay, threshold)
    ids = [torch.tensor([step.segment_id for step in steps]) for steps in replay.history()]
    assert len(torch.cat(ids).unique()) == sum(len(each.unique()) for each in ids)
    for env, each in enumerate(ids):
        rewards = [100 * env + t + 1 for t in range(24)]
        expected = plain_segments(rewards, [event != "." for event in events[env]], threshold)
        assert groups(each) == expected
        last_sum, old = sum(rewards[t] for t in expected[-1]), played[env][-1]["segment_id"].item()
        is_open = last_sum <= threshold
        assert (totals[old], each[-1] == old) == (last_sum * is_open, is_open)


@pytest.mark.parametrize(
    ("rewards", "largest", "threshold"),
    [
        ([0] * 10, 4.0, 0),
        ([0] * 8 + [1, 4], 4.0, 0),  # A target is reached.
        ([0] * 8 + [-1, 1], None, 0),
        ([0] * 8 + [0.01, 0.2], 4.0, 4),  # A runner that has hardly moved.
        ([0.5] * 10, 8.0, 8),
        ([1] * 10, None, 4.5),
        ([-2, -4, -6, -8], None, 22.5),
    ],
)
def test_the_threshold_is_0_for_sparse_rewards_and_else_several_steps(rewards, largest, threshold):
    assert choose_threshold(rewards, largest) == threshold


def test_in_batch_pairs_serve_a_loss_that_wants_partners():
    needs = Needs(partners=("positive", "negative"), in_batch=True)
    fill(replay := make_replay(100, 1, needs=needs), ["." * 24])
    batch = replay.sample(400)
    assert torch.equal(batch["positive", "segment_id"], batch["segment_id"])
    assert (batch["positive", "action"] != batch["action"]).any()
    assert len(batch["negative", "action"].unique()) == 24
