"""The inner loops, written as LLVM vector code so that their tiles stay in registers.

Vectors run along H, which must be a multiple of LANES. Python loops here unroll; only
`cgutils.for_range` makes a loop in the compiled code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

# Numba's cache is keyed on the same features, so a cached kernel always has the matching width.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

# Both tiles are sized for AVX2's 16 registers.
LOGIT_ROWS, LOGIT_COLUMNS = 4, 2
MASK_ROWS = 4

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = ir.Constant(_VECTOR, None)
# The two halves of a slab's row.
_UNITS, _SUMS = cgutils.intp_t(0), cgutils.intp_t(LANES)


class _Emitter:
    """Vector operations on the rows of C-contiguous float32 arrays."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def row(self, array: Any, index: Any) -> Any:
        return self.builder.gep(array.data, [self.builder.mul(index, self.size(array, 1))])

    def tile_row(self, array: Any, index: Any, step: int) -> Any:
        """Point at row `index + step`, or at the last row where a tile overhangs the array."""
        b = self.builder
        index, last = b.add(index, index.type(step)), b.sub(self.size(array, 0), index.type(1))
        return self.row(array, b.select(b.icmp_signed("<", index, last), index, last))

    def load(self, pointer: Any, offset: Any) -> Any:
        return self.builder.load(self._vector_at(pointer, offset), align=4)

    def store(self, vector: Any, pointer: Any, offset: Any) -> None:
        self.builder.store(vector, self._vector_at(pointer, offset), align=4)

    def broadcast(self, pointer: Any, offset: Any) -> Any:
        b = self.builder
        scalar = b.load(b.gep(pointer, [offset]))
        first = b.insert_element(_VECTOR(ir.Undefined), scalar, cgutils.int32_t(0))
        return self._shuffle(first, first, [0] * LANES)

    def accumulator(self) -> Any:
        return cgutils.alloca_once_value(self.builder, _ZERO)

    def add_where(self, mask: Any, total: Any, value: Any) -> Any:
        """AVX-512 masks the addition itself. Elsewhere, two additions share one masked value."""
        b = self.builder
        if LANES == 16:
            return b.select(mask, b.fadd(total, value), total)
        return b.fadd(total, b.select(mask, value, _ZERO))

    def totals(self, vectors: list[Any]) -> list[Any]:
        """Sum the lanes of each vector, two vectors to an addition."""
        count = len(vectors)
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2] or [_ZERO], strict=True)
            vectors = [
                self.builder.fadd(
                    self._shuffle(x, y, list(range(0, 2 * LANES, 2))),
                    self._shuffle(x, y, list(range(1, 2 * LANES, 2))),
                )
                for x, y in pairs
            ]
        return [self.builder.extract_element(vectors[0], cgutils.int32_t(k)) for k in range(count)]

    def _vector_at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), _VECTOR.as_pointer())

    def _shuffle(self, x: Any, y: Any, lanes: list[int]) -> Any:
        order = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), lanes)
        return self.builder.shuffle_vector(x, y, order)


@intrinsic
def logit_tile(_: Any, left: Any, right: Any, weight: Any, i: Any, j: Any) -> Any:
    """Return sum_h weight * relu(left + right) for the tile at (i, j), as a row-major tuple."""
    result = types.UniTuple(types.float32, LOGIT_ROWS * LOGIT_COLUMNS)

    def generate(context: Any, b: Any, signature: Any, values: Any) -> Any:
        emit = _Emitter(context, b, signature, values)
        left, right, weight, i, j = emit.arguments
        rows = [emit.tile_row(left, i, k) for k in range(LOGIT_ROWS)]
        columns = [emit.tile_row(right, j, k) for k in range(LOGIT_COLUMNS)]
        sums = [[emit.accumulator() for _ in columns] for _ in rows]
        with cgutils.for_range_slice(b, i.type(0), emit.size(weight, 0), i.type(LANES)) as (h, _):
            w = emit.load(weight.data, h)
            rights = [emit.load(column, h) for column in columns]
            for row, row_sums in zip(rows, sums, strict=True):
                x = emit.load(row, h)
                for y, total in zip(rights, row_sums, strict=True):
                    joint = b.fadd(x, y)
                    relu = b.select(b.fcmp_ordered(">", _ZERO, joint), _ZERO, joint)
                    term = b.fmul(w, relu, flags=["contract"])
                    b.store(b.fadd(b.load(total), term, flags=["contract"]), total)
        totals = emit.totals([b.load(total) for row_sums in sums for total in row_sums])
        return context.make_tuple(b, result, totals)

    return result(left, right, weight, types.intp, types.intp), generate


@intrinsic
def pack(_: Any, features: Any, h: Any, slab: Any) -> Any:
    """Set each row of `slab` to LANES units of `features` from `h`, then LANES sums of 0."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        emit = _Emitter(context, b, signature, values)
        features, h, slab = emit.arguments
        with cgutils.for_range(b, emit.size(slab, 0)) as loop:
            row = emit.row(slab, loop.index)
            emit.store(emit.load(emit.row(features, loop.index), h), row, _UNITS)
            emit.store(_ZERO, row, _SUMS)

    return types.void(features, types.intp, slab), generate


@intrinsic
def masked_sums_tile(_: Any, left_slab: Any, right_slab: Any, grad: Any, i: Any) -> Any:
    """Add grad * [left + right > 0] to the sums of both slabs, for MASK_ROWS rows from `i`.

    `grad` must be 0 in rows past the end of `left_slab`.
    """

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        emit = _Emitter(context, b, signature, values)
        left_slab, right_slab, grad, i = emit.arguments
        rows = [emit.tile_row(left_slab, i, k) for k in range(MASK_ROWS)]
        grads = [emit.tile_row(grad, i, k) for k in range(MASK_ROWS)]
        thresholds = [b.fneg(emit.load(row, _UNITS)) for row in rows]
        sums = [emit.accumulator() for _ in rows]
        with cgutils.for_range(b, emit.size(right_slab, 0)) as loop:
            column = b.gep(right_slab.data, [b.mul(loop.index, i.type(2 * LANES))])
            y, column_sum = emit.load(column, _UNITS), emit.load(column, _SUMS)
            for threshold, grad_row, total in zip(thresholds, grads, sums, strict=True):
                above = b.fcmp_unordered(">", y, threshold)  # NaN counts, as in torch.relu.
                term = emit.broadcast(grad_row, loop.index)
                b.store(emit.add_where(above, b.load(total), term), total)
                column_sum = emit.add_where(above, column_sum, term)
            emit.store(column_sum, column, _SUMS)
        for row, total in zip(rows, sums, strict=True):
            emit.store(b.fadd(emit.load(row, _SUMS), b.load(total)), row, _SUMS)

    return types.void(left_slab, right_slab, grad, types.intp), generate


@intrinsic
def unpack(_: Any, grad: Any, h: Any, slab: Any, weight: Any, weight_grad: Any) -> Any:
    """Turn the sums in `slab` into LANES units of `grad` from `h`, and add to `weight_grad`."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        emit = _Emitter(context, b, signature, values)
        grad, h, slab, weight, weight_grad = emit.arguments
        w, total = emit.load(weight.data, h), emit.accumulator()
        with cgutils.for_range(b, emit.size(slab, 0)) as loop:
            units, sums = (emit.load(emit.row(slab, loop.index), at) for at in (_UNITS, _SUMS))
            emit.store(b.fmul(sums, w), emit.row(grad, loop.index), h)
            b.store(b.fadd(b.load(total), b.fmul(units, sums)), total)
        emit.store(b.fadd(emit.load(weight_grad.data, h), b.load(total)), weight_grad.data, h)

    return types.void(grad, types.intp, slab, weight, weight_grad), generate
