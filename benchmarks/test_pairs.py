"""In-batch pairs with priorities should cost the same at any segment length."""

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rcrl_modules import SegmentPairs
from rcrl_modules.data.priorities import ProportionalSampler

ROWS = 108_000
# An Atari episode without a reward is one segment of up to 27,000 agent steps.
LENGTHS = {"15 steps": 15, "27,000 steps": 27_000}


@pytest.mark.parametrize("length", LENGTHS)
def test_in_batch_priorities(measure, device, length):
    """32 prioritized anchors, their positives, and the weights of both."""
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(ROWS, device=device),
        sampler=ProportionalSampler(ROWS, alpha=0.5, beta=0.4, device=torch.device(device)),
        sample_unit=SegmentPairs(in_batch=True),
    )
    row = torch.arange(ROWS, device=device)
    replay.extend(TensorDict(segment_id=row // LENGTHS[length], batch_size=ROWS))
    replay.update_priority(row, torch.rand(ROWS, device=device))
    baseline = length == "15 steps"
    measure(
        lambda: replay.sample(32),
        "in-batch priorities",
        length,
        device=device,
        baseline=baseline,
        at_least=None if baseline else 0.67,
    )
