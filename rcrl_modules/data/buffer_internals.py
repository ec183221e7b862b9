"""What a sample unit needs from TorchRL's replay buffers, and has no public way to get.

A unit is given a storage, but hears of no write and does not know its buffer. The private
attributes that serve are read here and nowhere else.
"""

from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, is_tensor_collection
from torch import Tensor
from torchrl.data import PrioritizedSampler, ReplayBuffer, TensorStorage
from torchrl.data.replay_buffers import SampleUnit, StalenessAwareSampler

from rcrl_modules.checks import check_ids, read_per_row
from rcrl_modules.data.segment_index import SegmentIndex

Index = Tensor | tuple[Tensor, ...]


def flatten_index(index: Index, storage: TensorStorage) -> Tensor:
    """Row numbers from the coordinates of a storage of any `ndim`."""
    coordinates = index if isinstance(index, tuple) else (torch.as_tensor(index),)
    if len(coordinates) != storage.ndim:
        raise ValueError(
            f"the sampler must pick single steps, by {storage.ndim} coordinates in a storage "
            f"with ndim={storage.ndim}; it gave {len(coordinates)}"
        )
    rows = coordinates[0]
    for dim in range(1, storage.ndim):
        rows = rows * storage.shape[dim] + coordinates[dim]
    return rows


def unflatten_index(rows: Tensor, storage: TensorStorage) -> Index:
    return rows if storage.ndim == 1 else torch.unravel_index(rows, storage.shape)


def sampling_buffer(unit: SampleUnit, storage: TensorStorage) -> ReplayBuffer | None:
    """The buffer that is calling `unit.expand`, or None if it was called directly."""
    users = [e for e in storage._attached_entities if getattr(e, "_sample_unit", None) is unit]
    # Buffers may share both a storage and a unit. The one that samples holds its lock.
    return max(users, key=lambda buffer: buffer._replay_lock._is_owned(), default=None)


def buffer_generator(buffer: ReplayBuffer) -> torch.Generator | None:
    return buffer._rng


def prefetches(buffer: ReplayBuffer) -> bool:
    return bool(buffer._prefetch)


def collate(buffer: ReplayBuffer, data: TensorDictBase) -> TensorDictBase:
    return buffer._collate_fn(data)


def stock_mass(sampler: PrioritizedSampler, rows: Tensor) -> Tensor:
    """What each row's chance is proportional to."""
    leaves = sampler._sum_tree[rows.flatten().to(sampler.device)]
    return torch.as_tensor(leaves, device=rows.device).view(rows.shape)


def version_key(sampler: StalenessAwareSampler) -> NestedKey:
    return sampler._version_key


def stored_segments(storage: TensorStorage, key: NestedKey) -> SegmentIndex:
    """The index of the ids under `key`, up to date."""
    for entity in storage._attached_entities:
        if isinstance(entity, StorageWatcher) and entity._key == key:
            return entity.current()
    if not (isinstance(storage, TensorStorage) and is_tensor_collection(storage[:0])):
        raise TypeError(
            "SegmentPairs needs a LazyTensorStorage or LazyMemmapStorage that holds "
            f"TensorDicts; got a {type(storage).__name__}"
        )
    storage.attach(watcher := StorageWatcher(storage, key))
    return watcher.current()


class StorageWatcher:
    """Keeps a :class:`SegmentIndex` in step with the storage that it is attached to."""

    def __init__(self, storage: TensorStorage, key: NestedKey) -> None:
        self.storage, self._key = storage, key
        self._index: SegmentIndex | None = None
        self._revision = -1

    def mark_update(self, index: Tensor | int) -> None:
        """The storage's writer calls this after each write in this process.

        It handles the plain case alone. After any other, `current` catches up.
        """
        if self._index is None or self.storage._mutation_revision != self._revision + 1:
            return
        written = torch.as_tensor(index, device=self._index.ids.device)
        row = len(self._index.ids)
        is_next = (
            self.storage.ndim == 1
            and written.tolist() in (row, [row])
            and len(self.storage) == row + 1
        )
        if is_next and self._index.add_row(int(self.storage._storage.get(self._key)[row])):
            self._revision += 1
            return
        rows = flatten_index(written.reshape(-1, self.storage.ndim).unbind(-1), self.storage)
        rows = rows[rows >= 0]  # A writer marks the rows that it turned down with -1.
        known, stored = len(self._index.ids), self.storage.shape.numel()
        if len(rows) and rows[rows >= known].tolist() == list(range(known, stored)):
            self._index.write(rows, self.storage._storage.get(self._key).reshape(-1)[rows])
            self._revision += 1

    def current(self) -> SegmentIndex:
        revision = self.storage._mutation_revision
        if self._index is not None and revision == self._revision:
            return self._index
        stored, capacity = self._stored_ids(), self.storage._storage.numel()
        index = self._index
        if index is None or len(stored) < len(index.ids) or capacity != index.capacity:
            index = SegmentIndex(stored, capacity)
        else:
            # Another process, a load or an assignment wrote rows. Only a comparison finds them.
            changed = torch.ones_like(stored, dtype=torch.bool)
            changed[: len(index.ids)] = stored[: len(index.ids)] != index.ids
            if len(rows := changed.nonzero().flatten()):
                index.write(rows, stored[rows])
        self._index, self._revision = index, revision
        return index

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

    def __getstate__(self) -> dict[str, Any]:
        # Sending the index to a worker would move its tensors to memory that both then write.
        return {"storage": self.storage, "_key": self._key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        StorageWatcher.__init__(self, state["storage"], state["_key"])
