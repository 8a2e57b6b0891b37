"""Engines: each finds labels, bounds or marginals of a network, under one contract."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
