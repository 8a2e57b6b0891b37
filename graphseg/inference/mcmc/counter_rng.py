"""Counter-based random numbers: each depends only on a key and a counter, not on who draws it."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32, int32

from ...core.jit import inline, lean_inline
from ..rows import Row, least

LOG2_E = 1 / np.log(2.0)


@intrinsic
def _hash(typing_context: Any, low: Any, high: Any, counter: Any) -> Any:
    """Scramble a counter to 23 bits, under the two halves of a key.

    Numba would widen this arithmetic to 64 bits, which vectorises four times more slowly.
    """

    def emit(context: Any, build: Any, signature: Any, arguments: Any) -> Any:
        low, high, bits = arguments
        word = bits.type
        for factor, salt, shift in (0x9E3779B9, low, 16), (0x85EBCA6B, high, 13):
            bits = build.add(build.mul(bits, word(factor)), salt)
            bits = build.xor(bits, build.lshr(bits, word(shift)))
        return build.lshr(build.mul(bits, word(0xC2B2AE35)), word(9))

    return types.int32(types.uint32, types.uint32, types.uint32), emit


@inline
def uniform(key: np.uint64, counter: int | np.uint32) -> np.float32:
    """Give the number, strictly between 0 and 1, that a key has for a counter."""
    bits: Any = _hash(np.uint32(key), np.uint32(key >> np.uint64(32)), np.uint32(counter))  # type: ignore[call-arg]
    return (float32(bits) + float32(0.5)) * float32(2.0**-23)


@inline
def exp2(x: np.float32) -> np.float32:
    """Give ``2**x`` for ``x ≤ 0`` to five digits, and never less than ``2**-100``.

    A fitted polynomial gives the power of the fraction. The whole part is added to its exponent.
    """
    x = x if x > float32(-100) else float32(-100)
    whole = np.rint(x)
    y = x - whole
    power = float32(0.24024099) + y * (float32(0.05590643) + y * float32(0.00958285))
    power = float32(1) + y * (float32(0.69312419) + y * power)
    return int32(float32(power).view(int32) + (int32(whole) << 23)).view(float32)


@lean_inline
def draw(costs: Row, beta: float, variate: np.float32, sums: Row) -> int:
    """Pick an index with odds ``exp(−beta · cost)``, or −1 if none is finite. ``sums`` is spare."""
    lowest, total, rate = least(costs), 0.0, beta * LOG2_E
    for index in range(len(costs)):
        total += float(exp2(float32((lowest - costs[index]) * rate)))
        sums[index] = total
    picked = 0
    for index in range(len(costs) - 1):
        picked += sums[index] < variate * total
    return picked if lowest < np.inf else -1
