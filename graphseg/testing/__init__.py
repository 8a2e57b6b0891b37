"""Hold an engine or a potential, ours or your own, to its contract. It needs no test framework."""

from .brute_force import Truth, brute_force
from .contract import check_engine
from .networks import small_factor_graphs, small_networks
from .phantoms import synthetic_nuclei
from .potentials import check_potential

__all__ = [
    "Truth",
    "brute_force",
    "check_engine",
    "check_potential",
    "small_factor_graphs",
    "small_networks",
    "synthetic_nuclei",
]
