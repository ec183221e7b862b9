"""Two controls, which each take one kind of information out of RCRL's labels."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase

from rcrl_modules.data.segments import SegmentCounter


class FixedLengthCounter(SegmentCounter):
    """Closes a segment every `length` steps and at a boundary, whatever the rewards."""

    def __init__(self, length: int, boundary_keys: Sequence[NestedKey] = ()) -> None:
        super().__init__(length - 1, boundary_keys)

    def _amount(self, reward: Any) -> Any:
        return 1


def shuffle_positives(batch: TensorDictBase, generator: torch.Generator) -> TensorDictBase:
    """Deals the positives out again and leaves their ids in place, so a label says nothing.

    Without a "positive" entry they are the batch's second half. Either way the RL loss sees the
    same rows as before.
    """
    nested = "positive" in batch
    anchors = 0 if nested else len(batch) // 2
    rows = batch["positive"] if nested else batch
    order = torch.arange(len(rows))
    order[anchors:] = anchors + torch.randperm(len(rows) - anchors, generator=generator)
    ids = rows["segment_id"]
    shuffled = rows[order.to(ids.device, non_blocking=True)].set("segment_id", ids)
    return batch.copy().set("positive", shuffled) if nested else shuffled
