"""The backward pass, in one launch.

A program owns a tile of rows and hidden units of `left` or of `right`, and walks the whole of the
other input. Each mask is thus computed twice, but no two programs add to one place: there are no
atomics, and no partial sums of size N x H to store.
"""

import triton
import triton.language as tl

_UNROLL = tl.constexpr(4)
_BIAS_COLUMNS = tl.constexpr(128)


@triton.jit
def gradients(
    row_scale: tl.tensor,
    slope: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    weight: tl.tensor,
    left_grad: tl.tensor,
    right_grad: tl.tensor,
    weight_grads: tl.tensor,
    bias_grads: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    H: tl.constexpr,
    WARPS: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    RAGGED_M: tl.constexpr,
) -> None:
    """Backpropagate the logits' gradient, `row_scale[i] * slope[i, j]`; `row_scale` may be None.

    weight_grads [left tiles + right tiles, H] and bias_grads [N] are left for the caller to sum.
    H is a multiple of UNITS.
    """
    tile = tl.program_id(0).to(tl.int64)
    left_tiles = tl.cdiv(n, WARPS * ROWS)
    rows = tl.arange(0, WARPS)[:, None, None] * ROWS + tl.arange(0, ROWS)[None, :, None]
    h = tl.program_id(1) * UNITS + tl.arange(0, UNITS)[None, None, :]
    weight_grads += tile * H
    if tile < left_tiles:
        i = tile * (WARPS * ROWS) + rows
        # Rows past the end repeat the last, and are not stored: cheaper than a mask in the loop.
        source = tl.minimum(i, n - 1)
        slopes = slope + source * m
        x = tl.load(left + source * H + h)
        sums = _masked_sums(x, right, slopes, 1, None, m, h, H)
        scale = 1.0 if row_scale is None else tl.load(row_scale + source)
        _finish(x, sums * scale, weight, left_grad, weight_grads, i, n, h, H)
        if tl.program_id(1) == 0:
            tl.store(bias_grads + i, _row_sums(slopes, m) * scale, i < n)
    else:
        j = (tile - left_tiles) * (WARPS * ROWS) + rows
        source = tl.minimum(j, m - 1) if RAGGED_M else j
        y = tl.load(right + source * H + h)
        sums = _masked_sums(y, left, slope + source, m, row_scale, n, h, H)
        _finish(y, sums, weight, right_grad, weight_grads, j, m, h, H)


@triton.jit
def _masked_sums(
    own: tl.tensor,
    others: tl.tensor,
    slopes: tl.tensor,
    stride: tl.tensor,
    scales: tl.tensor,
    count: tl.tensor,
    h: tl.tensor,
    H: tl.constexpr,
) -> tl.tensor:
    """Return the sum over k of `scales[k] * slopes[k * stride] * [own + others[k] > 0]`."""
    # One load for each warp sets the layout, as in the forward pass.
    others += tl.broadcast_to(h, (own.shape[0], 1, own.shape[2]))
    threshold, sums = -own, tl.zeros_like(own)
    # `while`, since Triton 3.6's interpreter fails on range() of a runtime bound under NumPy 2.4.
    k = tl.zeros((), tl.int64)
    # Adds 0. Triton makes a count of 1 a constant, and 3.6 crashes on a loop that never runs.
    count += tl.program_id(2) * 16
    while k + _UNROLL <= count:
        for step in tl.static_range(_UNROLL):
            sums += _term(threshold, others, slopes, stride, scales, k + step, H)
        k += _UNROLL
    while k < count:
        sums += _term(threshold, others, slopes, stride, scales, k, H)
        k += 1
    return sums


@triton.jit
def _term(
    threshold: tl.tensor,
    others: tl.tensor,
    slopes: tl.tensor,
    stride: tl.tensor,
    scales: tl.tensor,
    k: tl.tensor,
    H: tl.constexpr,
) -> tl.tensor:
    grad = tl.load(slopes + k * stride)
    if scales is not None:
        grad *= tl.load(scales + k)
    # Written so that NaN counts as active, as in torch.relu.
    return tl.where(tl.load(others + k * H) <= threshold, 0.0, 1.0) * grad


@triton.jit
def _finish(
    own: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    own_grad: tl.tensor,
    weight_grad: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    h: tl.tensor,
    H: tl.constexpr,
) -> None:
    tl.store(own_grad + rows * H + h, sums * tl.load(weight + h), rows < count)
    terms = tl.where(rows < count, own * sums, 0.0)
    tl.store(weight_grad + h, tl.sum(tl.sum(terms, 1, keep_dims=True), 0, keep_dims=True))


@triton.jit
def _row_sums(rows: tl.tensor, m: tl.tensor) -> tl.tensor:
    total = tl.zeros((rows.shape[0], rows.shape[1], _BIAS_COLUMNS), tl.float32)
    start = 0
    while start < m:
        j = start + tl.arange(0, _BIAS_COLUMNS)[None, None, :]
        total += tl.load(rows + j, j < m, other=0.0)
        start += _BIAS_COLUMNS
    return tl.sum(total, 2, keep_dims=True)
