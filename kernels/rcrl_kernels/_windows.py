"""Cuts a window out of each uint8 image on the CPU, where `gather` moves one byte at a time."""

import numpy as np
import torch
from torch import Tensor

from rcrl_kernels._jit import jit


def copy_windows(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[..., C, H, W] at each image's `rows` [..., h] and `columns` [..., w] -> [..., C, h, w]."""
    out = torch.empty(*images.shape[:-2], rows.shape[-1], columns.shape[-1], dtype=images.dtype)
    parts = ((images, 3), (rows, 1), (columns, 1), (out, 3))
    _copy(*(x.reshape(-1, *x.shape[-dims:]).contiguous().numpy() for x, dims in parts))
    return out


@jit
def _copy(images: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for number in range(len(images)):
        chosen = columns[number].astype(np.uint32)  # Unsigned spares a check for negative indices.
        start, stop = _unbroken_run(chosen)
        first = np.uint64(chosen[start])
        for channel in range(images.shape[1]):
            for y in range(rows.shape[1]):
                source, target = images[number, channel, rows[number, y]], out[number, channel, y]
                for x in range(start):
                    target[x] = source[chosen[x]]
                for x in range(stop - start):  # Most of the row, and it compiles to vector moves.
                    target[start + x] = source[first + x]
                for x in range(stop, np.uint64(len(chosen))):
                    target[x] = source[chosen[x]]


@jit
def _unbroken_run(columns: np.ndarray) -> tuple[np.uint64, np.uint64]:
    """The start and stop of the stretch around the middle in which they rise by one."""
    start = last = len(columns) // 2
    while start > 0 and columns[start - 1] + 1 == columns[start]:
        start -= 1
    while last + 1 < len(columns) and columns[last] + 1 == columns[last + 1]:
        last += 1
    return np.uint64(start), np.uint64(last + 1)
