"""Costs as whole numbers, so that a flow is exact and the same in whatever order it is found."""

import math
from typing import NamedTuple

NARROW, WIDE = 31, 52  # Bits: what an int32 holds, and what a float64 holds exactly.


class Rounding(NamedTuple):
    """Costs are clipped, multiplied by ``scale`` and rounded towards zero.

    No cost grows, so the rounded problem's minimum is a lower bound on the true one.
    """

    scale: float
    edge_limit: float
    node_limit: float
    bits: int

    @classmethod
    def fitting(cls, edge_limit: float, degree: int, bits: int) -> "Rounding":
        """Give the finest rounding under which no flow overflows.

        A node that outweighs all of its edges gets its way by any margin, so its clip is harmless.
        The scale is a power of two, which leaves whole numbers exact.
        """
        mantissa, exponent = math.frexp(edge_limit)
        exponent += math.frexp(mantissa * (2 * degree + 2))[1]
        scale = math.ldexp(1, min(bits - exponent, 1000))
        return cls(scale, edge_limit, edge_limit * (degree + 0.5), bits)
