"""Arrays in, arrays out: mixtures, robust statistics, curvature, invariants and epitomes."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
