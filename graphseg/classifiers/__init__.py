"""Classifiers that scikit-learn trains, and that predict from plain arrays without it."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
