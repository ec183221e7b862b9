"""The forward pass: `pack` lays the inputs out, and `score` makes one tile of pairs.

A tile is [WARPS, ROWS, COLUMNS]. Giving the warps an axis, and loading the column operand once for
each, leads Triton to keep ROWS x 4 sums in every thread, with no shared memory in the inner loop.
"""

import triton
import triton.language as tl

# relu(l + r) = max(l, -r) + r saves an instruction, but its two sums cancel, which costs a few
# units in the last place of sum |w * r|. Past this size a tile takes the plain formula.
_CANCELLATION_LIMIT = tl.constexpr(32.0)
_PACK_UNITS = tl.constexpr(16)
_PACK_IDS = tl.constexpr(128)


@triton.jit
def pack(
    left: tl.tensor,
    right: tl.tensor,
    weight: tl.tensor,
    left_ids: tl.tensor,
    right_ids: tl.tensor,
    packed_left: tl.tensor,
    packed_right: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    H: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Transpose one tile of `left` or `right`, padded with zeros, and append what `score` needs.

    packed_left is [tiles, H + 1, TILE_ROWS]: left, then each row's number of positives.
    packed_right is [tiles, H + 2, COLUMNS]: -right, then sum(w * r) and sum |w * r|.
    """
    tile = tl.program_id(0).to(tl.int64)
    left_tiles = tl.cdiv(n, TILE_ROWS)
    if tile < left_tiles:
        rows = tl.arange(0, TILE_ROWS)
        target = packed_left + tile * (H + 1) * TILE_ROWS + rows
        _pack_left(left, left_ids, right_ids, target, tile * TILE_ROWS + rows, n, m, H, TILE_ROWS)
    else:
        tile -= left_tiles
        columns = tl.arange(0, COLUMNS)
        targets = packed_right + tile * (H + 2) * COLUMNS + columns
        _pack_right(right, weight, targets, tile * COLUMNS + columns, m, H, COLUMNS)


@triton.jit
def _pack_left(
    left: tl.tensor,
    left_ids: tl.tensor,
    right_ids: tl.tensor,
    target: tl.tensor,
    i: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    H: tl.constexpr,
    TILE_ROWS: tl.constexpr,
) -> None:
    for first in range(0, H, _PACK_UNITS):
        h = first + tl.arange(0, _PACK_UNITS)[None, :]
        x = tl.load(left + i[:, None] * H + h, (i[:, None] < n) & (h < H), other=0.0)
        tl.store(target[:, None] + h * TILE_ROWS, x, h < H)
    if left_ids is not None:
        row_ids = tl.load(left_ids + i, i < n)[:, None]
        matches = tl.zeros((TILE_ROWS, _PACK_IDS), tl.int32)
        start = 0
        while start < m:
            j = start + tl.arange(0, _PACK_IDS)[None, :]
            matches += ((row_ids == tl.load(right_ids + j, j < m)) & (j < m)).to(tl.int32)
            start += _PACK_IDS
        tl.store(target + H * TILE_ROWS, tl.sum(matches, 1).to(tl.float32))


@triton.jit
def _pack_right(
    right: tl.tensor,
    weight: tl.tensor,
    target: tl.tensor,
    j: tl.tensor,
    m: tl.tensor,
    H: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    offset = tl.zeros((COLUMNS,), tl.float32)
    magnitude = tl.zeros((COLUMNS,), tl.float32)
    for first in range(0, H, _PACK_UNITS):
        h = first + tl.arange(0, _PACK_UNITS)[None, :]
        y = tl.load(right + j[:, None] * H + h, (j[:, None] < m) & (h < H), other=0.0)
        tl.store(target[:, None] + h * COLUMNS, -y, h < H)
        terms = y * tl.load(weight + h, h < H, other=0.0)
        offset += tl.sum(terms, 1)
        magnitude += tl.sum(tl.abs(terms), 1)
    tl.store(target + H * COLUMNS, offset)
    tl.store(target + (H + 1) * COLUMNS, magnitude)


@triton.jit
def score(
    packed_left: tl.tensor,
    packed_right: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    left_ids: tl.tensor,
    right_ids: tl.tensor,
    out: tl.tensor,
    slope: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    H: tl.constexpr,
    WARPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write one tile's slopes, and its scores or (given ids) its part of each row's loss.

    `out` is [N, M] for scores, and [column tiles, N] for the loss.
    """
    TILE_ROWS: tl.constexpr = WARPS * ROWS
    # One grid axis, since CUDA's others stop at 65,535.
    tile, column_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(m, COLUMNS)
    row_tile, column_tile = tile // column_tiles, tile % column_tiles
    rows = tl.arange(0, WARPS)[:, None, None] * ROWS + tl.arange(0, ROWS)[None, :, None]
    columns = tl.broadcast_to(tl.arange(0, COLUMNS)[None, None, :], (WARPS, 1, COLUMNS))
    lefts = packed_left + row_tile * (H + 1) * TILE_ROWS + rows
    rights = packed_right + column_tile * (H + 2) * COLUMNS + columns

    magnitude = tl.load(rights + (H + 1) * COLUMNS)
    if tl.sum(tl.where(magnitude < _CANCELLATION_LIMIT, 0, 1)) == 0:
        logit = _sum_units(lefts, rights, weight, H, WARPS, ROWS, COLUMNS, True)
        logit += tl.load(rights + H * COLUMNS)
    else:
        logit = _sum_units(lefts, rights, weight, H, WARPS, ROWS, COLUMNS, False)
    logit += tl.load(bias)

    # Only the offset into an [N, M] matrix needs 64 bits.
    i = row_tile.to(tl.int32) * TILE_ROWS + rows
    j = column_tile.to(tl.int32) * COLUMNS + columns
    inside, row_start = (i < n) & (j < m), i.to(tl.int64) * m
    if left_ids is None:
        p, complement = _sigmoids(logit)
        tl.store(out + row_start + j, p, inside)
        tl.store(slope + row_start + j, p * complement, inside)
    else:
        same = tl.load(left_ids + i, i < n) == tl.load(right_ids + j, j < m)
        positives = tl.load(lefts + H * TILE_ROWS)
        share = tl.where(same, 1 / tl.maximum(positives, 1), 1 / tl.maximum(m - positives, 1))
        error, complement = _sigmoids(tl.where(same, -logit, logit))
        term = tl.where(j < m, error * error * share, 0.0)
        tl.store(slope + row_start + j, term * tl.where(same, -complement, complement), inside)
        tl.store(out + column_tile * n + i, 0.5 * tl.sum(term, 2, keep_dims=True), i < n)


@triton.jit
def _sum_units(
    lefts: tl.tensor,
    rights: tl.tensor,
    weight: tl.tensor,
    H: tl.constexpr,
    WARPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AS_MAXIMUM: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((WARPS, ROWS, COLUMNS), tl.float32)
    for h in tl.range(0, H, loop_unroll_factor=4):
        x, minus_y = tl.load(lefts + h * (WARPS * ROWS)), tl.load(rights + h * COLUMNS)
        if AS_MAXIMUM:
            unit = tl.maximum(x, minus_y, propagate_nan=tl.PropagateNan.ALL)
        else:
            unit = tl.maximum(x - minus_y, 0.0, propagate_nan=tl.PropagateNan.ALL)
        total += tl.load(weight + h) * unit
    return total


@triton.jit
def _sigmoids(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return sigmoid(x) and sigmoid(-x), each to float32's relative precision."""
    decay = tl.exp(-tl.abs(x))
    large = 1 / (1 + decay)
    small = decay * large
    return tl.where(x > 0, large, small), tl.where(x > 0, small, large)
