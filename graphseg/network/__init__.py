"""Graphs, terms and the Markov network that joins them; and the flat form that engines read."""

from ..core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)
