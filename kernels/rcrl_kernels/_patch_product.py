"""An encoder's narrow layers on one CPU thread. The first reads straight from the uint8 images.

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

# A tile's rows, by width. With one row of the matrix, its sums must fit AVX2's 16 registers.
ROWS = {16: 6, 32: 2}


class PatchProduct(torch.autograd.Function):
    """Equals `linear(arrange(images).flatten(0, -2).float(), weight, bias).relu()`.

    `arrange` must cut patches of one shape, and `_pixels.suits_patch_product` must hold. Images
    that need a gradient are float32 [B, H, W, C], with as many channels as the output, and their
    patches list each channel's pixels in turn.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, arrange: Arrangement, weight: Tensor, bias: Tensor
    ) -> Tensor:
        corners, within = ctx.positions = positions(arrange, images.shape[1:])
        pixels = images.flatten(1).contiguous()
        out = torch.empty(len(images) * len(corners), len(bias))
        arrays = (x.contiguous().numpy(force=True) for x in (pixels, weight.T, bias))
        _kernels(len(bias))[0](*arrays, corners, within, by_image(out, len(images)))
        ctx.save_for_backward(pixels, out, weight)
        ctx.shape = images.shape
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (pixels, out, weight), (corners, within) = ctx.saved_tensors, ctx.positions
        width = out.shape[1]
        matrix, bias = torch.zeros(len(within), width), torch.zeros(width)
        taps, images = torch.empty(0, width, width), None
        if ctx.needs_input_grad[0]:
            taps = weight.view(width, width, -1).permute(2, 0, 1).contiguous()
            images = torch.empty(ctx.shape)
        inputs = [by_image(x.contiguous(), len(pixels)) for x in (out, upstream[0])]
        inputs += [corners, within, taps.numpy(force=True)]
        below = torch.empty(len(pixels), 0, width) if images is None else images.flatten(1, 2)
        outputs = matrix.numpy(), bias.numpy(), below.numpy()
        _kernels(width)[1](pixels.numpy(force=True), *inputs, *outputs)
        return images, None, matrix.T, bias


def by_image(rows: Tensor, images: int) -> np.ndarray:
    return rows.detach().view(images, -1, rows.shape[1]).numpy()


@cache
def positions(arrange: Arrangement, shape: torch.Size) -> tuple[np.ndarray, np.ndarray]:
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
    places: Any,
    first: Any,
    rows: Any,
    width: Any,
) -> Any:
    """out[places[i]] += sum_j image[starts[i] + offsets[j]] * matrix[j], for `rows` i from `first`.

    In LLVM code, because Numba would keep the sums in memory. A row of `out` is one vector.
    """

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        image, starts, offsets, matrix, out, places = (
            context.make_array(kind)(context, b, value)
            for kind, value in zip(signature.args[:6], values[:6], strict=True)
        )
        row = ir.VectorType(ir.FloatType(), width.literal_value)
        first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, width.literal_value), None)
        matrix_rows, out_rows = (b.bitcast(x.data, row.as_pointer()) for x in (matrix, out))
        tile = [b.add(values[6], cgutils.intp_t(i)) for i in range(rows.literal_value)]
        origins = [b.gep(image.data, [b.load(b.gep(starts.data, [i]))]) for i in tile]
        homes = [b.gep(out_rows, [b.load(b.gep(places.data, [i]))]) for i in tile]
        sums = [cgutils.alloca_once_value(b, b.load(home, align=4)) for home in homes]
        with cgutils.for_range(b, offsets.nitems) as loop:
            offset = b.load(b.gep(offsets.data, [loop.index]))
            factors = b.load(b.gep(matrix_rows, [loop.index]), align=4)
            for origin, total in zip(origins, sums, strict=True):
                pixel = b.load(b.gep(origin, [offset]))
                lanes = b.insert_element(row(ir.Undefined), pixel, cgutils.int32_t(0))
                spread = b.shuffle_vector(lanes, lanes, first_lane)
                product = b.fmul(spread, factors, flags=["contract"])
                b.store(b.fadd(b.load(total), product, flags=["contract"]), total)
        for home, total in zip(homes, sums, strict=True):
            b.store(b.load(total), home, align=4)

    return numba.void(image, starts, offsets, matrix, out, places, first, rows, width), generate


@numba.njit(inline="always")
def add_product(
    image: Any, starts: Any, offsets: Any, matrix: Any, out: Any, places: Any, rows: Any, width: Any
) -> None:
    """`_tile` over all of `starts`."""
    tiled = len(starts) // rows * rows
    for i in range(0, tiled, rows):
        _tile(image, starts, offsets, matrix, out, places, i, rows, width)
    for i in range(tiled, len(starts)):
        _tile(image, starts, offsets, matrix, out, places, i, 1, width)


@numba.njit(inline="always")
def copy(source: Any, target: Any) -> None:
    for position in range(len(target)):
        target[position] = source[position]


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    rows = ROWS[width]

    @jit
    def forward(images: Any, matrix: Any, bias: Any, corners: Any, within: Any, outs: Any) -> None:
        image, in_order = np.empty(images.shape[1], np.float32), np.arange(len(corners))
        start = bias.repeat(len(corners)).reshape(width, -1).T.copy().ravel()
        for number in range(len(images)):
            out, flat = outs[number], outs[number].ravel()
            copy(images[number], image)
            copy(start, flat)
            add_product(image, corners, within, matrix, out, in_order, rows, width)
            for i in range(len(flat)):
                flat[i] = np.float32(0) if flat[i] < 0 else flat[i]  # NaN stays, as in torch.

    @jit
    def backward(
        images: Any,
        outs: Any,
        upstream: Any,
        corners: Any,
        within: Any,
        taps: Any,
        matrix: Any,
        bias: Any,
        below: Any,
    ) -> None:
        image, slopes = np.empty(images.shape[1], np.float32), np.empty_like(outs[0])
        flat, total = slopes.ravel(), np.zeros(slopes.size, np.float32)
        in_order, channels = np.arange(len(within)), np.arange(width)
        starts = width * np.arange(len(corners))
        places = (within[: len(taps)].reshape(-1, 1) + corners) // width
        for number in range(len(images)):
            out, given = outs[number].ravel(), upstream[number].ravel()
            for i in range(len(flat)):
                flat[i] = np.float32(0) if out[i] <= 0 else given[i]
            for i in range(len(flat)):
                total[i] += flat[i]
            copy(images[number], image)
            # The forward sum, with the two kinds of position swapped.
            add_product(image, within, corners, slopes, matrix, in_order, rows, width)
            gradient = below[number]
            gradient.fill(0)
            for tap in range(len(taps)):
                add_product(flat, starts, channels, taps[tap], gradient, places[tap], rows, width)
        bias += total.reshape(-1, width).sum(0)

    return forward, backward
