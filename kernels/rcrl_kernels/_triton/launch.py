"""Allocate for the Triton kernels and start them. Inputs are contiguous float32."""

from typing import Any

import torch
from torch import Tensor

from rcrl_kernels._padding import pad_units, trim_units
from rcrl_kernels._triton import backward_kernels, forward_kernels

# Chosen from the sm_90 listings. Each thread holds 8 x 4 sums; at 16 x 4 the inner loops were
# barely shorter for each sum, and the backward one needed 240 registers.
WARPS, ROWS, WIDTH = 4, 8, 128
TILE_ROWS = WARPS * ROWS
# Fusing the multiply and the add is not the default in every version of Triton.
OPTIONS = {"num_warps": WARPS, "num_stages": 1, "enable_fp_fusion": True}


def forward(
    left: Tensor,
    right: Tensor,
    weight: Tensor,
    bias: Tensor,
    left_ids: Tensor | None,
    right_ids: Tensor | None,
) -> tuple[Tensor, Tensor]:
    (n, hidden), m = left.shape, right.shape[0]
    row_tiles, column_tiles = _tiles(n, TILE_ROWS), _tiles(m, WIDTH)
    packed = (
        left.new_empty(row_tiles, hidden + 1, TILE_ROWS),
        left.new_empty(column_tiles, hidden + 2, WIDTH),
    )
    slope = left.new_empty(n, m)
    out = left.new_empty(n, m) if left_ids is None else left.new_empty(column_tiles, n)
    launch(
        forward_kernels.pack,
        (row_tiles + column_tiles,),
        *(left, right, weight, left_ids, right_ids, *packed, n, m),
        *(hidden, TILE_ROWS, WIDTH),
    )
    launch(
        forward_kernels.score,
        (row_tiles * column_tiles,),
        *(*packed, weight, bias, left_ids, right_ids, out, slope, n, m),
        *(hidden, WARPS, ROWS, WIDTH),
    )
    return (out if left_ids is None else out.sum(0)), slope


def backward(
    upstream: Tensor, slope: Tensor, left: Tensor, right: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    unpadded = weight.shape[0]
    left, right, weight = pad_units(WIDTH, left, right, weight)
    (n, hidden), m = left.shape, right.shape[0]
    if upstream.ndim == 1:
        logit_grad: tuple[Tensor | None, Tensor] = upstream.contiguous(), slope
    else:
        logit_grad = None, (slope * upstream).contiguous()
    tiles = _tiles(n, TILE_ROWS) + _tiles(m, TILE_ROWS)
    left_grad, right_grad = left.new_empty(n, hidden), left.new_empty(m, hidden)
    weight_grads, bias_grads = left.new_empty(tiles, hidden), left.new_empty(n)
    launch(
        backward_kernels.gradients,
        (tiles, hidden // WIDTH),
        *(*logit_grad, left, right, weight, left_grad, right_grad, weight_grads, bias_grads, n, m),
        *(hidden, WARPS, ROWS, WIDTH, m % TILE_ROWS != 0),
    )
    return *trim_units(unpadded, left_grad, right_grad, weight_grads.sum(0)), bias_grads.sum()


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    # Triton starts a kernel on the current device, wherever its arguments are.
    with torch.cuda.device_of(arguments[1]):
        kernel[grid](*arguments, **OPTIONS)


def _tiles(size: int, tile: int) -> int:
    return -(-size // tile)
