"""Learners: each finds the weights under which networks favour their true labels."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
