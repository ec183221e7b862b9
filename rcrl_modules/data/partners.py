"""Reads partner rows as their buffer reads its own, and gets them into its batch."""

import threading
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.envs import transforms

from rcrl_modules.data.buffer_internals import collate, unflatten_index

READ_NEIGHBOURS = (
    transforms.ActionChunkTransform,
    transforms.BurnInTransform,
    transforms.CatFrames,
    transforms.NextStateReconstructor,
    transforms.RewardSum,
)


def check_transforms(buffer: ReplayBuffer) -> None:
    for part in buffer.transform.modules():
        if isinstance(part, READ_NEIGHBOURS):
            raise ValueError(
                f"{type(part).__name__} on the buffer would join partners that are not neighbours "
                "in time. With SegmentPairs, put it on the environment or apply it before storing"
            )


def partner_info(
    partners: dict[str, Tensor], storage: TensorStorage, buffer: ReplayBuffer | None
) -> dict[Any, Tensor]:
    """The rows of each partner, as entries of a sampler's `info`, which the buffer copies."""
    info, whole = {}, {}
    if buffer is not None and (courier := _courier(buffer)) is not None:
        courier.parcels.pop(threading.get_ident(), None)  # Left by a batch that raised.
    for name, rows in partners.items():
        data = _read(rows, storage, buffer)
        for key, value in data.items(include_nested=True):
            if isinstance(value, Tensor):
                info[unravel_key((name, key))] = value
            elif type(value) is not TensorDict or value.shape != data.shape:
                whole[name] = data
    if whole and buffer is not None:
        if courier is None:
            buffer.append_transform(courier := _Courier())
        courier.parcels[threading.get_ident()] = whole
    return info


def _read(rows: Tensor, storage: TensorStorage, buffer: ReplayBuffer | None) -> TensorDictBase:
    index = unflatten_index(rows, storage)
    data = storage.get(index).unlock_()
    # The buffer collates and transforms before it copies `info`, so it would miss these rows.
    if buffer is not None:
        data = buffer.transform(collate(buffer, data))
        if data.shape != rows.shape:
            raise ValueError(
                f"the buffer's transform or collate_fn turned {list(rows.shape)} partners into "
                f"{list(data.shape)}. With SegmentPairs, it must keep each row in its place"
            )
        if buffer.writer.tracks_generations:
            data.set("index_generation", buffer.writer.generations_of(index))
    return data.set("index", torch.stack(index, -1) if isinstance(index, tuple) else index)


class _Courier(transforms.Transform):
    """Brings what `info` cannot: strings, and the batch size or class of a nested entry.

    A buffer runs its transforms right after `expand`, in the same thread.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parcels: dict[int, dict[str, TensorDictBase]] = {}

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        return batch.update(self.parcels.pop(threading.get_ident(), {}))


def _courier(buffer: ReplayBuffer) -> _Courier | None:
    """The buffer's courier, moved behind any later transform, which would meet partners twice."""
    parts = buffer.transform.transforms
    place = next((at for at, part in enumerate(parts) if isinstance(part, _Courier)), None)
    if place is None:
        return None
    if place != len(parts) - 1:
        parts.append(parts.pop(place))
    return parts[-1]
