"""An encoder's first layer on one CPU thread, read straight from the uint8 images.

The plain way writes megabytes of floats per batch and reads them back. Here one image at a time is
cast, and stays in the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.autograd.function import once_differentiable

from rcrl_kernels._jit import jit
from rcrl_kernels._pixels import Arrangement

SUMS = 64  # A tile's floats: half of AVX2's registers. One row of outputs is one LLVM vector.


class PatchProduct(torch.autograd.Function):
    """Equals `linear(arrange(images).flatten(0, -2).float(), weight, bias).relu()`.

    `arrange` must cut patches of one shape, and `_pixels.suits_patch_product` must hold.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, arrange: Arrangement, weight: Tensor, bias: Tensor
    ) -> Tensor:
        corners, within = ctx.positions = _positions(arrange, images.shape[1:])
        pixels = images.flatten(1).contiguous()
        out = torch.empty(len(images) * len(corners), len(bias))
        arrays = (x.contiguous().numpy(force=True) for x in (pixels, weight.T, bias))
        _kernels(len(bias))[0](*arrays, corners, within, _by_image(out, len(images)))
        ctx.save_for_backward(pixels, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (pixels, out), (corners, within) = ctx.saved_tensors, ctx.positions
        width = out.shape[1]
        weight, bias = torch.zeros(len(within), width), torch.zeros(width)
        rows = (_by_image(x.contiguous(), len(pixels)) for x in (out, upstream[0]))
        _kernels(width)[1](pixels.numpy(), *rows, corners, within, weight.numpy(), bias.numpy())
        return None, None, weight.T, bias


def _by_image(rows: Tensor, images: int) -> np.ndarray:
    return rows.detach().view(images, -1, rows.shape[1]).numpy()


@cache
def _positions(arrange: Arrangement, shape: torch.Size) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's first pixel in the flat image, and each pixel's offset from that."""
    patches = arrange(torch.arange(shape.numel()).view(1, *shape)).flatten(0, -2)
    return patches[:, 0].contiguous().numpy(), (patches[0] - patches[0, 0]).numpy()


@intrinsic(prefer_literal=True)
def _tile(
    _: Any,
    image: Any,
    starts: Any,
    offsets: Any,
    matrix: Any,
    out: Any,
    first: Any,
    rows: Any,
    width: Any,
) -> Any:
    """out[i] += sum_j image[starts[i] + offsets[j]] * matrix[j], for `rows` i from `first`.

    In LLVM code, because Numba would keep the sums in memory.
    """

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        image, starts, offsets, matrix, out = (
            context.make_array(kind)(context, b, value)
            for kind, value in zip(signature.args[:5], values[:5], strict=True)
        )
        row = ir.VectorType(ir.FloatType(), width.literal_value)
        first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, width.literal_value), None)
        matrix_rows, out_rows = (b.bitcast(x.data, row.as_pointer()) for x in (matrix, out))
        tile = [b.add(values[5], cgutils.intp_t(i)) for i in range(rows.literal_value)]
        origins = [b.gep(image.data, [b.load(b.gep(starts.data, [i]))]) for i in tile]
        sums = [cgutils.alloca_once_value(b, b.load(b.gep(out_rows, [i]), align=4)) for i in tile]
        with cgutils.for_range(b, offsets.nitems) as loop:
            offset = b.load(b.gep(offsets.data, [loop.index]))
            factors = b.load(b.gep(matrix_rows, [loop.index]), align=4)
            for origin, total in zip(origins, sums, strict=True):
                pixel = b.load(b.gep(origin, [offset]))
                lanes = b.insert_element(row(ir.Undefined), pixel, cgutils.int32_t(0))
                spread = b.shuffle_vector(lanes, lanes, first_lane)
                product = b.fmul(spread, factors, flags=["contract"])
                b.store(b.fadd(b.load(total), product, flags=["contract"]), total)
        for i, total in zip(tile, sums, strict=True):
            b.store(b.load(total), b.gep(out_rows, [i]), align=4)

    return numba.void(image, starts, offsets, matrix, out, first, rows, width), generate


@numba.njit(inline="always")
def _add_product(
    pixels: Any, image: Any, starts: Any, offsets: Any, matrix: Any, out: Any, rows: Any, width: Any
) -> None:
    """`_tile` over all of `starts`. `image` is room for `pixels` as floats."""
    for position in range(len(image)):
        image[position] = pixels[position]
    tiled = len(starts) // rows * rows
    for i in range(0, tiled, rows):
        _tile(image, starts, offsets, matrix, out, i, rows, width)
    for i in range(tiled, len(starts)):
        _tile(image, starts, offsets, matrix, out, i, 1, width)


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    rows = SUMS // width

    @jit
    def forward(images: Any, matrix: Any, bias: Any, corners: Any, within: Any, outs: Any) -> None:
        image = np.empty(images.shape[1], np.float32)
        for number in range(len(images)):
            out, flat = outs[number], outs[number].ravel()
            for i in range(len(out)):
                for j in range(width):
                    out[i, j] = bias[j]
            _add_product(images[number], image, corners, within, matrix, out, rows, width)
            for i in range(len(flat)):
                flat[i] = np.float32(0) if flat[i] < 0 else flat[i]  # NaN stays, as in torch.

    @jit
    def backward(
        images: Any, outs: Any, upstream: Any, corners: Any, within: Any, matrix: Any, bias: Any
    ) -> None:
        image, slopes = np.empty(images.shape[1], np.float32), np.empty_like(outs[0])
        flat = slopes.ravel()
        for number in range(len(images)):
            out, given = outs[number].ravel(), upstream[number].ravel()
            for i in range(len(flat)):
                flat[i] = np.float32(0) if out[i] <= 0 else given[i]
            for i in range(len(slopes)):
                for j in range(width):
                    bias[j] += slopes[i, j]
            # The forward sum, with the two kinds of position swapped.
            _add_product(images[number], image, within, corners, slopes, matrix, rows, width)

    return forward, backward
