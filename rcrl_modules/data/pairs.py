"""The sample unit that gives each sampled row a partner from its own segment."""

import zlib
from typing import Any

import torch
from tensordict import NestedKey
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.data.replay_buffers import SampleUnit

from rcrl_modules.data.buffer_internals import (
    Index,
    StorageWatcher,
    buffer_generator,
    flatten_index,
    prefetches,
    sampling_buffer,
    stored_segments,
    unflatten_index,
)
from rcrl_modules.data.in_batch import doubled_info
from rcrl_modules.data.partners import check_transforms, partner_info
from rcrl_modules.seeds import make_generator

__all__ = ["SegmentPairs"]

_StorageWatcher = StorageWatcher  # Its name in the buffers that version 0.1 pickled.


class SegmentPairs(SampleUnit):
    """Makes a `TensorDictReplayBuffer` add a "positive" sub-TensorDict to each batch.

    The batch's own rows (the anchors), with their "index" and priority weights, stay as the
    sampler drew them. A positive is uniform over the stored rows of its anchor's segment, the
    anchor included. The buffer's transforms are applied to it as to the anchor, so they must
    treat each row by itself.

    Args:
        negatives: also add a "negative", uniform over the buffer, for `pairing="triplet"`.
        in_batch: for `pairing="in_batch"`. In place of a sub-TensorDict, the positives follow
            the anchors as rows of the batch, so `sample(n)` returns 2n rows. A prioritized
            sampler's weights are then extended to the positives, whose chance of being drawn is
            the mean over their segment. To a slice sampler, each positive is a slice of one step.
        key: where the stored rows have their segment id.
        generator: a CPU generator for the pairs. By default they follow the buffer's own
            `generator`, and so are saved and loaded with it. If it has none, one is derived from
            `torch.initial_seed()`; the global generator is never drawn from.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
        >>> replay = TensorDictReplayBuffer(
        ...     storage=LazyTensorStorage(100), sample_unit=SegmentPairs()
        ... )
        >>> _ = replay.extend(TensorDict(segment_id=torch.arange(30) // 3, batch_size=[30]))
        >>> batch = replay.sample(8)
        >>> torch.equal(batch["segment_id"], batch["positive", "segment_id"])
        True
    """

    def __init__(
        self,
        negatives: bool = False,
        *,
        in_batch: bool = False,
        key: NestedKey = "segment_id",
        generator: torch.Generator | None = None,
    ) -> None:
        if negatives and in_batch:
            raise ValueError("in_batch pairs take their negatives from the batch; pass only one")
        self.negatives = negatives
        self.in_batch = in_batch
        self.key = key
        self.generator = generator or make_generator(torch.initial_seed(), "pairs")
        self._default_generator = self.generator if generator is None else None

    def expand(
        self, index: Index, info: dict[Any, Any], storage: TensorStorage
    ) -> tuple[Index, dict[Any, Any]]:
        segments, buffer = stored_segments(storage, self.key), sampling_buffer(self, storage)
        if buffer is not None:
            check_transforms(buffer)
        generator = self._generator_for(buffer)
        anchors = flatten_index(index, storage).to(segments.ids.device)
        positives = segments.draw(anchors, generator)
        if self.in_batch:
            info = doubled_info(info, anchors, positives, segments, storage, buffer)
            return unflatten_index(torch.cat([anchors, positives]), storage), info
        partners = {"positive": positives}
        if self.negatives:
            negatives = torch.randint(len(segments.ids), anchors.shape, generator=generator)
            partners["negative"] = negatives.to(anchors.device, non_blocking=True)
        return index, {**info, **partner_info(partners, storage, buffer)}

    def _generator_for(self, buffer: ReplayBuffer | None) -> torch.Generator:
        """A buffer saves its own generator and its count of batches, and nothing of a unit."""
        is_default = self.generator is self._default_generator
        if not is_default or buffer is None or (source := buffer_generator(buffer)) is None:
            return self.generator
        if prefetches(buffer):  # Its threads race the count.
            seed = int(torch.randint(2**32, (), generator=source, device=source.device))
        else:  # Looking without drawing leaves the anchors those of a buffer without pairs.
            batches = buffer.stats()["sample_calls"]
            seed = zlib.crc32(source.get_state().numpy().tobytes(), batches % 2**32)
        return torch.Generator().manual_seed(seed)

    def __getstate__(self) -> dict[str, Any]:
        # Bytes, since a generator's state tensor does not survive the trip to a new process.
        state = self.generator.get_state().numpy().tobytes()
        is_default = self.generator is self._default_generator
        return {**self.__dict__, "generator": state, "_default_generator": is_default}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, generator=torch.Generator())
        self.generator.set_state(torch.tensor(list(state["generator"]), dtype=torch.uint8))
        self._default_generator = self.generator if state.get("_default_generator") else None
