"""The forward and backward kernels.

Each is a C function that every thread of a team calls on one int64 array: a task counter, then
sizes and addresses. No two tasks write to one place, and no sum depends on how the tasks are cut,
so the bits are the same at any thread count. Nothing here allocates, since a C function could not
report a failure.
"""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import carray, cfunc, float32, njit, types

from rcrl_kernels._cpu.scalars import fetch_and_increment, pointer, sigmoids
from rcrl_kernels._cpu.tiles import (
    LANES,
    LOGIT_COLUMNS,
    LOGIT_ROWS,
    MASK_ROWS,
    logit_tile,
    masked_sums_tile,
    pack,
    unpack,
)
from rcrl_kernels._jit import cached

# At H = 256, these rows of `left` fill half of a 32 KB L1 cache while `right` streams past.
FORWARD_ROWS = 16
# A block of gradients (64 KB) stays in L2, and the matching part of a slab (16 KB) in L1.
BLOCK_ROWS, BLOCK_COLUMNS = 64, 256
# Slabs that share one filling of a block. More would save little, and push each other out of L2.
GROUP = 4

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_kernel = njit(fastmath=False, **_OPTIONS)
# Reordering lets a sum vectorise. The order is fixed at compile time, and NaN keeps its meaning.
_summing_kernel = njit(fastmath={"reassoc", "contract"}, **_OPTIONS)


@_kernel
def _logits(left: Any, right: Any, weight: Any, bias: Any, out: Any, start: int, stop: int) -> None:
    m = len(right)
    for j in range(0, m, LOGIT_COLUMNS):
        for i in range(start, stop, LOGIT_ROWS):
            tile = logit_tile(left, right, weight, i, j)
            for row in range(LOGIT_ROWS):
                for column in range(LOGIT_COLUMNS):
                    if i + row < stop and j + column < m:
                        out[i + row, j + column] = tile[row * LOGIT_COLUMNS + column] + bias


@_kernel
def _score_row(row: Any, scores: Any) -> None:
    """Write the scores of a row of logits, and replace the logits with their slopes."""
    for j in range(len(row)):
        p, complement = sigmoids(row[j])
        scores[j] = p
        row[j] = p * complement


@_summing_kernel
def _loss_row(row: Any, row_id: int, ids: Any) -> Any:
    """Return the loss of a row of logits, and replace the logits with their slopes."""
    positives = 0
    for j in range(len(row)):
        positives += ids[j] == row_id
    # Each share carries its slope's sign. Were the two alike, LLVM would divide in the loop.
    positive_share = float32(-1) / float32(max(positives, 1))
    negative_share = float32(1) / float32(max(len(row) - positives, 1))
    total = float32(0)
    for j in range(len(row)):
        same = ids[j] == row_id
        error, complement = sigmoids(-row[j] if same else row[j])
        term = error * error * (positive_share if same else negative_share)
        total += abs(term)
        row[j] = term * complement
    return float32(0.5) * total


@_kernel
def _forward(job: Any) -> None:
    n, m, hidden = job[1], job[2], job[3]
    left = carray(pointer(job[4]), (n, hidden), np.float32)
    right = carray(pointer(job[5]), (m, hidden), np.float32)
    weight = carray(pointer(job[6]), hidden, np.float32)
    bias = carray(pointer(job[7]), 1, np.float32)[0]
    slope = carray(pointer(job[8]), (n, m), np.float32)
    is_loss = job[10] != 0
    out = carray(pointer(job[9]), (n, 1 if is_loss else m), np.float32)
    left_ids = carray(pointer(job[10]), n, np.int64)
    right_ids = carray(pointer(job[11]), m, np.int64)

    while True:
        start = fetch_and_increment(job) * FORWARD_ROWS
        if start >= n:
            return
        stop = min(start + FORWARD_ROWS, n)
        _logits(left, right, weight, bias, slope, start, stop)
        for i in range(start, stop):
            if is_loss:
                out[i, 0] = _loss_row(slope[i], left_ids[i], right_ids)
            else:
                _score_row(slope[i], out[i])


@_kernel
def _fill_block(block: Any, upstream: Any, slope: Any, start: int, count: int) -> None:
    """Fill `block` with the logits' gradients in `count` columns from `start`."""
    rows = len(slope)
    for row in range(rows):
        target, slopes = block[row], slope[row, start:]
        if upstream.shape[1] == 1:
            factor = upstream[row, 0]
            for j in range(count):
                target[j] = factor * slopes[j]
        else:
            factors = upstream[row, start:]
            for j in range(count):
                target[j] = factors[j] * slopes[j]
    for row in range(rows, rows + -rows % MASK_ROWS):
        for j in range(count):
            block[row, j] = 0


@_summing_kernel
def _sum_block(block: Any, rows: int, count: int) -> float:
    total = 0.0
    for row in range(rows):
        for j in range(count):
            total += block[row, j]
    return total


@_kernel
def _masked_sums(upstream: Any, slope: Any, group: Any, block: Any, add_up: bool) -> float:
    """Fill in the sums of a group of slabs. With `add_up`, return the bias's gradient too."""
    (n, m), total = slope.shape, 0.0
    for top in range(0, n, BLOCK_ROWS):
        bottom = min(top + BLOCK_ROWS, n)
        for start in range(0, m, BLOCK_COLUMNS):
            count = min(BLOCK_COLUMNS, m - start)
            _fill_block(block, upstream[top:bottom], slope[top:bottom], start, count)
            if add_up:
                total += _sum_block(block, bottom - top, count)
            for s in range(len(group)):
                rows, columns = group[s][top:bottom], group[s][n + start : n + start + count]
                for i in range(0, bottom - top, MASK_ROWS):
                    masked_sums_tile(rows, columns, block, i)
    return total


@_kernel
def _backward(job: Any) -> None:
    n, m, hidden, tasks = job[1], job[2], job[3], job[4]
    upstream = carray(pointer(job[6]), (n, job[5]), np.float32)
    slope = carray(pointer(job[7]), (n, m), np.float32)
    left = carray(pointer(job[8]), (n, hidden), np.float32)
    right = carray(pointer(job[9]), (m, hidden), np.float32)
    weight = carray(pointer(job[10]), hidden, np.float32)
    left_grad = carray(pointer(job[11]), (n, hidden), np.float32)
    right_grad = carray(pointer(job[12]), (m, hidden), np.float32)
    weight_grad = carray(pointer(job[13]), hidden, np.float32)
    bias_grad = carray(pointer(job[14]), 1, np.float32)
    # A slab is LANES hidden units of every row of `left` and then `right`, each beside its masked
    # sums. In place, rows a power of two apart would fall into the same few cache sets.
    packed = carray(pointer(job[15]), (tasks, GROUP, n + m, 2 * LANES), np.float32)
    blocks = carray(
        pointer(job[15] + packed.nbytes), (tasks, BLOCK_ROWS, BLOCK_COLUMNS), np.float32
    )

    slabs = hidden // LANES
    while True:
        task = fetch_and_increment(job)
        if task >= tasks:
            return
        stop = (task + 1) * slabs // tasks
        for first in range(task * slabs // tasks, stop, GROUP):
            count, h = min(GROUP, stop - first), first * LANES
            group = packed[task][:count]
            for s in range(count):
                pack(left, h + s * LANES, group[s][:n])
                pack(right, h + s * LANES, group[s][n:])
            total = _masked_sums(upstream, slope, group, blocks[task], h == 0)
            if h == 0:
                bias_grad[0] = total
            weight_grad[h : h + count * LANES] = 0
            for s in range(count):
                unpack(left_grad, h + s * LANES, group[s][:n], weight, weight_grad)
                unpack(right_grad, h + s * LANES, group[s][n:], weight, weight_grad)


def _compile() -> tuple[Any, Any]:
    # Numba's cache watches only this file, and the values in a closure. Closing over a digest of
    # the folder makes it notice a change to the others too.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = int.from_bytes(hashlib.sha256(sources).digest()[:7])

    def forward(job: Any) -> None:
        _ = digest
        _forward(job)

    def backward(job: Any) -> None:
        _ = digest
        _backward(job)

    compiler = partial(cfunc, types.void(types.CPointer(types.int64)))
    return cached(compiler, forward), cached(compiler, backward)


forward, backward = _compile()
