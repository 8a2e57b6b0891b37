"""Hold an engine, ours or your own, to the engines' contract. It needs no test framework."""

from .brute_force import Truth, brute_force
from .contract import check_engine
from .networks import small_factor_graphs, small_networks
from .phantoms import synthetic_nuclei

__all__ = [
    "Truth",
    "brute_force",
    "check_engine",
    "small_factor_graphs",
    "small_networks",
    "synthetic_nuclei",
]
