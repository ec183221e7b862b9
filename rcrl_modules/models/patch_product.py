"""ERainbow's first layer on one CPU thread, read straight from the uint8 images.

The plain way writes 3 MB of float patches per batch and reads them back. Here one image at a time
is cast, and stays in the cache.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from rcrl_modules.models.pixels import Arrangement

__all__: list[str] = []

WIDTH = 32  # Output channels. One row of them is one LLVM vector.


class PatchProduct(torch.autograd.Function):
    """Equals `linear(arrange(images).flatten(0, -2).float(), weight, bias)`.

    `arrange` must cut patches of one shape.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, arrange: Arrangement, weight: Tensor, bias: Tensor
    ) -> Tensor:
        corners, within = ctx.positions = _positions(arrange, images.shape[1:])
        pixels = images.flatten(1).contiguous()
        ctx.save_for_backward(pixels)
        out = bias.expand(len(images) * len(corners), WIDTH).contiguous()
        matrix = weight.T.contiguous().numpy(force=True)[None]
        _accumulate(pixels.numpy(), corners, within, matrix, _by_image(out, len(images)))
        return out

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (pixels,), (corners, within) = ctx.saved_tensors, ctx.positions
        # The same sum with the two kinds of position swapped, and one result for all images.
        total = torch.zeros(len(within), WIDTH)
        matrices = _by_image(upstream[0].contiguous(), len(pixels))
        _accumulate(pixels.numpy(), within, corners, matrices, _by_image(total, 1))
        return None, None, total.T, upstream[0].sum(0)


def _by_image(rows: Tensor, images: int) -> np.ndarray:
    return rows.detach().view(images, -1, WIDTH).numpy()


@cache
def _positions(arrange: Arrangement, shape: torch.Size) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's first pixel in the flat image, and each pixel's offset from that."""
    patches = arrange(torch.arange(shape.numel()).view(1, *shape)).flatten(0, -2)
    return patches[:, 0].contiguous().numpy(), (patches[0] - patches[0, 0]).numpy()


@intrinsic(prefer_literal=True)
def _tile(
    _: Any, image: Any, starts: Any, offsets: Any, matrix: Any, out: Any, first: Any, rows: Any
) -> Any:
    """out[i] += sum_j image[starts[i] + offsets[j]] * matrix[j], for `rows` i from `first`.

    In LLVM code, because Numba would keep the sums in memory.
    """

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        image, starts, offsets, matrix, out = (
            context.make_array(kind)(context, b, value)
            for kind, value in zip(signature.args[:5], values[:5], strict=True)
        )
        row = ir.VectorType(ir.FloatType(), WIDTH)
        first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, WIDTH), None)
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

    return numba.void(image, starts, offsets, matrix, out, first, rows), generate


@numba.njit(cache=True, nogil=True)
def _accumulate(images: Any, starts: Any, offsets: Any, matrices: Any, outs: Any) -> None:
    """`matrices` and `outs` have one entry per image, or one for all."""
    image = np.empty(images.shape[1], np.float32)
    for number in range(len(images)):
        pixels, out = images[number], outs[number % len(outs)]
        for position in range(len(image)):
            image[position] = pixels[position]
        matrix = matrices[number % len(matrices)]
        for i in range(0, len(starts) - 1, 2):  # Three rows would not fit AVX2's registers.
            _tile(image, starts, offsets, matrix, out, i, 2)
        if len(starts) % 2:
            _tile(image, starts, offsets, matrix, out, len(starts) - 1, 1)
