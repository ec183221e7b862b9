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
        for channel in range(images.shape[1]):
            for y in range(rows.shape[1]):
                source, target = images[number, channel, rows[number, y]], out[number, channel, y]
                for x in range(len(chosen)):
                    target[x] = source[chosen[x]]
