"""`PatchProduct` for images that are mostly alike, such as a game's frames.

A patch that equals the first image's has that image's output, and shares its gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rcrl_kernels._jit import jit
from rcrl_kernels._patch_product import ROWS, add_product, by_image, copy, positions
from rcrl_kernels._pixels import Arrangement


class StillPatchProduct(torch.autograd.Function):
    """For uint8 [B, C, H, W], with patches that list each channel's pixels in turn."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, arrange: Arrangement, weight: Tensor, bias: Tensor
    ) -> Tensor:
        corners, within = positions(arrange, images.shape[1:])
        planes = images.flatten(2).contiguous().numpy()
        moved = _moved(planes, corners, within[: len(within) // images.shape[1]])
        out = torch.empty(len(images) * len(corners), len(bias))
        ctx.arrays = planes.reshape(len(images), -1), moved, corners, within
        arrays = (x.contiguous().numpy(force=True) for x in (weight.T, bias))
        _kernels(len(bias))[0](*ctx.arrays, *arrays, by_image(out, len(images)))
        ctx.save_for_backward(images, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        images, out = ctx.saved_tensors
        matrix, bias = torch.zeros(len(ctx.arrays[3]), out.shape[1]), torch.zeros(out.shape[1])
        rows = (by_image(x.contiguous(), len(images)) for x in (out, upstream[0]))
        _kernels(len(bias))[1](*ctx.arrays, *rows, matrix.numpy(), bias.numpy())
        return None, None, matrix.T, bias


@jit
def _moved(planes: Any, corners: Any, footprint: Any) -> Any:
    """[B, patches]: whether each differs from the first image's. All of that image's own do."""
    moved = np.ones((len(planes), len(corners)), np.bool_)
    differs = np.empty(planes.shape[2], np.uint8)
    corners, footprint = corners.astype(np.uint32), footprint.astype(np.uint32)
    for number in range(1, len(planes)):
        differs[:] = 0
        for channel in range(planes.shape[1]):
            ours, first = planes[number, channel], planes[0, channel]
            for position in range(len(differs)):
                differs[position] |= ours[position] ^ first[position]
        for patch in range(len(corners)):
            found = np.uint8(0)
            for offset in footprint:
                found |= differs[corners[patch] + offset]
            moved[number, patch] = found != 0
    return moved


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    rows = ROWS[width]

    @jit
    def forward(
        images: Any, moved: Any, corners: Any, within: Any, matrix: Any, bias: Any, outs: Any
    ) -> None:
        image = np.empty(images.shape[1], np.float32)
        for number in range(len(images)):
            out, places = outs[number], moved[number].nonzero()[0]
            copy(images[number], image)
            if number:
                copy(outs[0].ravel(), out.ravel())
            for place in places:
                for j in range(width):
                    out[place, j] = bias[j]
            add_product(image, corners[places], within, matrix, out, places, rows, width)
            for place in places:
                for j in range(width):
                    out[place, j] = np.float32(0) if out[place, j] < 0 else out[place, j]

    @jit
    def backward(
        images: Any,
        moved: Any,
        corners: Any,
        within: Any,
        outs: Any,
        upstream: Any,
        matrix: Any,
        bias: Any,
    ) -> None:
        image, in_order = np.empty(images.shape[1], np.float32), np.arange(len(within))
        slopes, shared = np.empty_like(outs[0]), np.zeros(outs[0].size, np.float32)
        still = np.empty_like(shared)
        for number in range(len(images) - 1, -1, -1):  # The first image last, with all it shares.
            given, out = upstream[number].ravel(), outs[number].ravel()
            places = moved[number].nonzero()[0]
            copy(given, still)
            for place in places[: len(places) if number else 0]:
                for j in range(width):
                    still[np.uint32(place * width + j)] = 0
            for i in range(len(shared)):
                shared[i] += still[i]
            given = given if number else shared
            for i in range(len(places)):
                for j in range(width):
                    at = np.uint32(places[i] * width + j)
                    slopes[i, j] = np.float32(0) if out[at] <= 0 else given[at]
            for i in range(len(places)):
                for j in range(width):
                    bias[j] += slopes[i, j]
            copy(images[number], image)
            add_product(image, within, corners[places], slopes, matrix, in_order, rows, width)

    return forward, backward
