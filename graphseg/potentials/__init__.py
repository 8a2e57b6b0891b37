"""Potentials: each takes an image, and perhaps training labels, and makes a term."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
