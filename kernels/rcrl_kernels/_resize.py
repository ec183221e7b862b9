"""Shrinks the brighter of two grey screens by area, in whole numbers: the same on any machine."""

from functools import cache
from typing import Any

import numpy as np

from rcrl_kernels._jit import jit


def brighter_resized(screens: np.ndarray, side: int) -> np.ndarray:
    """uint8 [2, H, W] -> uint8 [side, side]."""
    out = np.empty((side, side), np.uint8)
    _resize(screens, *_overlaps(screens.shape[1], side), *_overlaps(screens.shape[2], side), out)
    return out


@cache
def _overlaps(length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that each output may cover, and by how much, in units of 1 / side."""
    starts = np.arange(side)[:, None] * length
    pixels = starts // side + np.arange(-(-length // side) + 1)
    amounts = np.minimum(starts + length, (pixels + 1) * side) - np.maximum(starts, pixels * side)
    return pixels.clip(max=length - 1).astype(np.uint32), amounts.clip(0).astype(np.int32)


@jit
def _resize(screens: Any, rows: Any, heights: Any, columns: Any, widths: Any, out: Any) -> None:
    line, area = np.empty(screens.shape[2], np.int32), screens.shape[1] * screens.shape[2]
    for y in range(len(out)):
        line[:] = 0
        for k in range(rows.shape[1]):
            first, second, height = screens[0, rows[y, k]], screens[1, rows[y, k]], heights[y, k]
            for x in range(len(line)):
                line[x] += height * np.int32(max(first[x], second[x]))
        for x in range(out.shape[1]):
            total = 0
            for k in range(columns.shape[1]):
                total += widths[x, k] * line[columns[x, k]]
            out[y, x] = np.rint(total / area)
