"""The sample unit that gives each sampled row a partner from its own segment.

TorchRL has no public way to see a storage's writes or to find a sample unit's buffer. The
private attributes that serve are read here and nowhere else.
"""

from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, is_tensor_collection
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.data.replay_buffers import Sampler, SampleUnit
from torchrl.envs import CatFrames

from rcrl_modules.checks import check_ids, read_per_row
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.segment_index import SegmentIndex
from rcrl_modules.seeds import make_generator

__all__ = ["SegmentPairs"]

Index = Tensor | tuple[Tensor, ...]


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
            the mean over their segment.
        key: where the stored rows have their segment id.
        generator: a CPU generator for the pairs. By default one is derived from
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
        self._watcher: _StorageWatcher | None = None

    def expand(
        self, index: Index, info: dict[Any, Any], storage: TensorStorage
    ) -> tuple[Index, dict[Any, Any]]:
        segments = self._segments(storage)
        anchors = _flatten(index, storage).to(segments.ids.device)
        partners = {"positive": segments.draw(anchors, self.generator)}
        if self.in_batch:
            info = self._doubled(info, anchors, segments, storage)
            return _unflatten(torch.cat([anchors, partners["positive"]]), storage), info
        if self.negatives:
            partners["negative"] = torch.randint(
                len(storage), anchors.shape, generator=self.generator
            ).to(anchors.device, non_blocking=True)
        # The buffer copies the tensors in `info` into the batch, and takes nested keys.
        info = dict(info)
        for name, rows in partners.items():
            for key, value in self._read(rows, storage).items(True, leaves_only=True):
                info[name, *(key if isinstance(key, tuple) else (key,))] = value
        return index, info

    def _segments(self, storage: TensorStorage) -> SegmentIndex:
        if self._watcher is None or self._watcher.storage is not storage:
            self._watcher = _StorageWatcher(storage, self.key)
        return self._watcher.current()

    def _buffer(self, storage: TensorStorage) -> ReplayBuffer | None:
        users = (e for e in storage._attached_entities if getattr(e, "_sample_unit", None) is self)
        return next(users, None)

    def _read(self, rows: Tensor, storage: TensorStorage) -> TensorDictBase:
        index = _unflatten(rows, storage)
        data = storage.get(index).unlock_()
        # The buffer runs its transforms before it copies `info`, so they would miss these rows.
        if (buffer := self._buffer(storage)) is not None:
            if any(isinstance(part, CatFrames) for part in buffer.transform.modules()):
                raise ValueError(
                    "CatFrames on the buffer would stack partners that are not neighbours in "
                    "time. With SegmentPairs, put it on the environment"
                )
            data = buffer.transform(data)
        return data.set("index", torch.stack(index, -1) if isinstance(index, tuple) else index)

    def _doubled(
        self, info: dict[Any, Any], anchors: Tensor, segments: SegmentIndex, storage: TensorStorage
    ) -> dict[Any, Any]:
        """The sampler's per-anchor entries, followed by those of the positives."""
        doubled = {
            key: torch.cat([value, value]) if isinstance(value, Tensor) and value.ndim else value
            for key, value in info.items()
        }
        if "priority_weight" in info and (buffer := self._buffer(storage)) is not None:
            mass = partial(_mass, buffer.sampler)
            relative = (segments.mean(mass, anchors) / mass(anchors)).pow(-buffer.sampler.beta)
            doubled["priority_weight"][len(anchors) :] *= relative.to(info["priority_weight"])
        return doubled

    def __getstate__(self) -> dict[str, Any]:
        # Bytes, since a generator's state tensor does not survive the trip to a new process.
        state = self.generator.get_state().numpy().tobytes()
        return {**self.__dict__, "generator": state, "_watcher": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, generator=torch.Generator())
        self.generator.set_state(torch.tensor(list(state["generator"]), dtype=torch.uint8))


class _StorageWatcher:
    """Keeps a :class:`SegmentIndex` in step with a storage."""

    def __init__(self, storage: TensorStorage, key: NestedKey) -> None:
        if not (isinstance(storage, TensorStorage) and is_tensor_collection(storage[:0])):
            raise TypeError(
                "SegmentPairs needs a LazyTensorStorage or LazyMemmapStorage that holds "
                f"TensorDicts; got a {type(storage).__name__}"
            )
        self.storage, self._key = storage, key
        self._revision = storage._mutation_revision
        self._index = SegmentIndex(self._stored_ids(), self._capacity())
        storage.attach(self)

    def mark_update(self, index: Tensor | int) -> None:
        """The storage's writer calls this after each write in this process."""
        if self.storage._mutation_revision != self._revision + 1:
            return  # Some write went unannounced: `current` catches up.
        self._revision += 1
        written = torch.as_tensor(index, device=self._index.ids.device)
        rows = _flatten(written.reshape(-1, self.storage.ndim).unbind(-1), self.storage)
        if len(rows := rows[rows >= 0]):  # A writer marks the rows that it turned down with -1.
            self._index.write(rows, self.storage._storage.get(self._key).reshape(-1)[rows])

    def current(self) -> SegmentIndex:
        if self.storage._mutation_revision == self._revision:
            return self._index
        # Another process, a load or an assignment wrote rows. Only a comparison finds them.
        self._revision = self.storage._mutation_revision
        stored, known = self._stored_ids(), self._index.ids
        if len(stored) < len(known):
            self._index = SegmentIndex(stored, self._capacity())
            return self._index
        changed = torch.ones_like(stored, dtype=torch.bool)
        changed[: len(known)] = stored[: len(known)] != known
        if len(rows := changed.nonzero().flatten()):
            self._index.write(rows, stored[rows])
        return self._index

    def _stored_ids(self) -> Tensor:
        rows = self.storage[:]
        if rows.ndim != self.storage.ndim:
            raise ValueError(
                f"each stored item must be one step, and has batch size {list(rows.shape[1:])}. "
                "Flatten what you store with reshape(-1), or give the storage ndim=2"
            )
        ids = read_per_row(rows, self._key, "ids from SegmentCounter or add_segment_ids")
        check_ids(self._key, ids)
        return ids.reshape(-1)

    def _capacity(self) -> int:
        return self.storage._storage.numel()


def _flatten(index: Index, storage: TensorStorage) -> Tensor:
    """Row numbers from the coordinates of a storage of any `ndim`."""
    if not isinstance(index, tuple):
        return torch.as_tensor(index)
    rows = index[0]
    for coordinate, size in zip(index[1:], storage.shape[1:], strict=True):
        rows = rows * size + coordinate
    return rows


def _unflatten(rows: Tensor, storage: TensorStorage) -> Index:
    return rows if storage.ndim == 1 else torch.unravel_index(rows, storage.shape)


def _mass(sampler: Sampler, rows: Tensor) -> Tensor:
    """What each row's chance under a prioritized sampler is proportional to."""
    if isinstance(sampler, ProportionalSampler):
        return sampler.mass(rows)
    leaves = sampler._sum_tree[rows.flatten().to(sampler.device)]
    return torch.as_tensor(leaves, device=rows.device).view(rows.shape)
