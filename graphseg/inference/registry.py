"""The engines by name. Each is imported on first use."""

from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from ..core.checks import check_choice
from ..core.errors import unknown_name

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


def named_engine(name: str, /, **options: Any) -> Any:
    """Give a named engine with these options. Engines are frozen, so plain ones are shared."""
    is_plain = _PLAIN.issuperset(map(type, options.values()))
    return (_shared_engine if is_plain else _new_engine)(name, **options)


def _new_engine(name: str, /, **options: Any) -> Any:
    return engine_class(name)(**checked_options(options, engine_class(name)))


_PLAIN = frozenset((type(None), bool, int, float, str))
_shared_engine = lru_cache(typed=True)(_new_engine)


def checked_options(options: dict[str, Any], engine: Any) -> dict[str, Any]:
    """Give the options back, unless the engine lacks one of them."""
    known = engine_options(engine) if options else []
    for option in options:
        if option not in known:
            raise unknown_name(f"option of engine {engine.name!r}:", option, known)
    return options


def engine_options(engine: Any) -> list[str]:
    """Give the names of an engine's options: its fields, if it is a dataclass."""
    return [field.name for field in fields(engine) if field.init] if is_dataclass(engine) else []
