import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchrl.data import Unbounded

from fakes import CountingSimulator
from rcrl_modules import SegmentCounter, SegmentPairs
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.simulator import SimulatorEnv

CPU = torch.device("cpu")
# terminated, truncated, life lost
EVENTS = {
    ".": (False, False, False),
    "T": (True, False, False),
    "L": (False, False, True),
    "t": (False, True, False),
}


def play(events, frame_stack=3, blank_history=True):
    """The environment's steps for a string of events. Step t has action t and reward t + 1."""
    outcomes = [(float(t + 1), *EVENTS[event]) for t, event in enumerate(events)]
    env = SimulatorEnv(CountingSimulator(outcomes, frame_stack, blank_history))
    env.simulator.frames = 0
    env = env.append_transform(SegmentCounter(20.0))
    current, steps = env.reset(), []
    for t in range(len(events)):
        step, current = env.step_and_maybe_reset(current.set("action", torch.tensor([float(t)])))
        steps.append(step)
    return steps


def make_replay(capacity, n_step, frame_stack=3, **arguments):
    spec = Unbounded((frame_stack, 2, 2), dtype=torch.uint8)
    return FrameReplay(
        capacity,
        spec,
        frame_stack=frame_stack,
        n_step=n_step,
        discount=0.5,
        device=CPU,
        **arguments,
    )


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
    steps, replay = play("." * 30), make_replay(12, n_step=4, pairs=SegmentPairs())
    for step in steps:
        replay.add(step)
    positive = replay.sample(500)["positive"]
    numbers = positive["action"][:, 0].long()
    assert set(numbers.tolist()) == set(range(15, 27))
    assert torch.equal(positive["observation"], torch.stack(steps)["observation"][numbers])


@pytest.mark.parametrize("stop", [0, 2, 9, 25])
def test_a_loaded_replay_goes_on_like_the_original(stop):
    steps = play("....L..T.....t....." * 2)
    original, loaded = (make_replay(8, n_step=3, pairs=SegmentPairs()) for _ in "ab")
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
    spec = Unbounded(shape, dtype=torch.uint8)
    replay = FrameReplay(100_000, spec, frame_stack=frame_stack, n_step=20, discount=1, device=CPU)
    allocated = replay._frames._frames.nbytes
    assert 100_000 * spec.shape.numel() / frame_stack < allocated < replay.nbytes < limit


def test_a_replay_larger_than_the_memory_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"needs 254200\.0 GB.*replay\.capacity"):
        make_replay(10**12, n_step=1)
