"""A batch with its pairs and priorities should cost the same at 1M rows as at 100k."""

from functools import partial

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rcrl_modules import Needs, SegmentPairs
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Actions, Spaces

SIZES = {"100k rows": 100_000, "1M rows": 1_000_000}


def roles(size):
    return {"baseline": size == "100k rows", "at_least": 0.67 if size == "1M rows" else None}


@pytest.mark.parametrize("size", SIZES)
def test_pairs(measure, device, size):
    """A stock buffer, written by four environments in turn: 4 new rows, then 512 pairs."""
    rows = SIZES[size]
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(rows, device=device), sample_unit=SegmentPairs(negatives=True)
    )

    def write(count):
        row = replay.write_count + torch.arange(count)
        replay.extend(TensorDict(segment_id=row // 80 * 4 + row % 4, batch_size=count).to(device))

    write(rows)
    measure(lambda: (write(4), replay.sample(512)), "pairs", size, device=device, **roles(size))


@pytest.mark.parametrize("size", SIZES)
def test_atari_batch(measure, device, size):
    """32 prioritized n-step rows with their frame stacks and positives, and new priorities."""
    rows, where = SIZES[size], torch.device(device)
    try:
        replay = FrameReplay(
            rows,
            Spaces.of_frames([1, 84, 84], Actions(count=9, discrete=True), 4),
            n_step=20,
            discount=0.99,
            device=where,
            needs=Needs(partners="positive"),
            sampler=partial(ProportionalSampler, rows, alpha=0.5, beta=0.4, device=where),
        )
    except ValueError as too_large:
        pytest.skip(str(too_large))
    # Filled directly, since playing a million steps takes half an hour.
    replay._frames._frames[""].fill_(1)
    row = torch.arange(rows)
    columns = {"frame": row + 3, "action": row % 9, "segment_id": row // 15}
    columns |= {
        "env": row * 0,
        "rewards": torch.zeros(rows, 20),
        "steps": row * 0 + 20,
        "terminated": row < 0,
    }
    replay._extend(columns)
    priorities = torch.rand(32, device=where)
    measure(
        lambda: replay.buffer.update_priority(replay.sample(32)["index"], priorities),
        "atari batch",
        size,
        device=device,
        **roles(size),
    )
