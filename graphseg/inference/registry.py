"""The engines by name. Each is imported on first use."""

from functools import cache
from importlib import import_module
from typing import Any

from ..core.checks import check_choice

ENGINES = {
    "auto": "Auto",
    "graphcut": "GraphCut",
    "qpbo": "QPBO",
    "ishikawa": "Ishikawa",
    "expansion": "Expansion",
    "swap": "Swap",
    "fusion": "Fusion",
    "icm": "ICM",
    "gibbs": "Gibbs",
    "metropolis": "Metropolis",
    "swendsen-wang": "SwendsenWang",
    "lp": "LP",
    "ilp": "ILP",
    "trws": "TRWS",
    "bp": "BP",
    "meanfield": "MeanField",
    "exact": "Exact",
    "gaec": "GAEC",
    "kernighan-lin": "KernighanLin",
    "mutex-watershed": "MutexWatershed",
    "pgmpy": "Pgmpy",
    "lns": "LNS",
}


@cache
def engine_class(name: str) -> Any:
    """Give the class of a named engine."""
    check_choice(name, "engine", ENGINES)
    return getattr(import_module("graphseg.inference"), ENGINES[name])
