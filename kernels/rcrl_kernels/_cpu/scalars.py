"""Scalar operations that Numba lacks, or has only in a form that does not vectorise."""

from typing import Any

import numpy as np
from numba import float32, int32, njit, types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def fetch_and_increment(_: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            "add", values[0], context.get_constant(types.int64, 1), "monotonic"
        )

    return types.int64(counter), generate


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.add(values[0], cgutils.int32_t(127))
        bits = builder.shl(biased, cgutils.int32_t(23))
        return builder.bitcast(bits, context.get_value_type(float32))

    return float32(int32), generate


# The flags are stated so that a caller's "reassoc" is not inherited: it would merge the two steps
# of the range reduction.
@njit(fastmath={"contract"}, error_model="numpy", forceinline=True)
def sigmoids(x: Any) -> tuple[Any, Any]:
    """Return sigmoid(x) and sigmoid(-x), each to float32's relative precision."""
    # exp(-|x|) = 2^k exp(t), with |t| <= ln(2) / 2. At the clamp k is -127, and 2^k reads as 0.
    t = -abs(x) if abs(x) < float32(88) else float32(-88)
    k = np.floor(t * float32(1.442695041) + float32(0.5))
    t = t - k * float32(0.693359375) + k * float32(2.12194440e-4)
    series = float32(1 / 24) + t * (float32(1 / 120) + t * float32(1 / 720))
    series = float32(1 / 2) + t * (float32(1 / 6) + t * series)
    small = (float32(1) + t * (float32(1) + t * series)) * _power_of_two(int32(k))
    small = x if np.isnan(x) else small
    large = float32(1) / (float32(1) + small)
    small *= large
    return (large if x > 0 else small), (small if x > 0 else large)
