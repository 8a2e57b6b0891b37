"""Several engines on one network."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.display import markup
from ..core.errors import InputError, TooLargeError, UnsupportedNetworkError, unknown_name
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from .base import BaseEngine, Engine
from .dispatch import as_engine, as_network, infer
from .registry import engine_options
from .result import Result

_FORMATS = {"energy": ".8g", "bound": ".8g", "gap": ".4g", "ln Z": ".8g", "seconds": ".3f"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Result]):
    """The result of each engine that ran, by name. It prints as a table.

    Attributes
    ----------
    refusals : mapping of str to str
        Why each of the other engines did not run.
    """

    results: Mapping[str, Result]
    refusals: Mapping[str, str]

    def __getitem__(self, name: str) -> Result:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def best(self) -> Result:
        """The result of least energy."""
        return min(self.values(), key=lambda result: result.energy)

    @property
    def lower_bound(self) -> float | None:
        """The highest of the engines' bounds, from which every gap in the table is measured."""
        bounds = [r.lower_bound for r in self.values() if r.lower_bound is not None]
        return min(max(bounds), self.best.energy) if bounds else None

    @property
    def table(self) -> Any:
        """A pandas ``DataFrame``: each engine's energy, bound, gap, seconds and status."""
        import pandas as pd

        table = pd.DataFrame(self._rows()).set_index("engine")
        return table.astype({column: float for column in table if column in _FORMATS})

    def plot(self, ax: Any = None) -> Any:
        """Draw each engine's energy and bound against time, and give the matplotlib axes."""
        from .trace_plots import energy_race

        return energy_race(self, ax)

    def _rows(self) -> list[dict[str, Any]]:
        bound = self.lower_bound
        rows: list[dict[str, Any]] = [
            {
                "engine": name,
                "energy": result.energy,
                "bound": result.lower_bound,
                "gap": None if bound is None else _gap(result.energy, bound),
                "ln Z": result.log_partition,
                "seconds": result.seconds,
                "status": result.status,
            }
            for name, result in self.items()
        ]
        if all(row["ln Z"] is None for row in rows):
            rows = [{key: value for key, value in row.items() if key != "ln Z"} for row in rows]
        empty = dict.fromkeys(rows[0])
        return rows + [empty | {"engine": name, "status": "unsupported"} for name in self.refusals]

    def _columns(self) -> dict[str, list[str]]:
        rows = self._rows()
        return {
            key: ["-" if r[key] is None else format(r[key], _FORMATS.get(key, "")) for r in rows]
            for key in rows[0]
        }

    def _notes(self) -> list[str]:
        picks = [f"{name} picked {r.engine}." for name, r in self.items() if name == "auto"]
        starts = [
            f"{name} had a warm start from {start}; warm_start=False turns that off."
            for name, result in self.items()
            if (start := result.details.get("warm_start"))
        ]
        return [*picks, *starts, *self.refusals.values()]

    def __repr__(self) -> str:
        columns = []
        for title, cells in self._columns().items():
            pad = str.rjust if title in _FORMATS else str.ljust
            width = max(map(len, [title, *cells]))
            columns.append([pad(cell, width) for cell in [title, *cells]])
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        columns, notes = self._columns(), (markup.tag("div", note) for note in self._notes())
        rows = zip(*columns.values(), strict=True)
        return markup.card("", markup.table(rows, list(columns), align="right"), *notes)


def compare(
    network: Any, engines: Iterable[str | Engine] | Mapping[str, str | Engine], **options: Any
) -> Comparison:
    """Run several engines on one network, one after another.

    Parameters
    ----------
    network : MarkovNetwork, or a discrete pgmpy model
        What to solve.
    engines : sequence or mapping
        Engines or their names; a mapping gives each its name in the table. One that does not fit
        the network is listed as unsupported, and the rest still run.
    **options
        As for `infer`. Each goes to the engines that have it, so ``time_limit`` is for each.

    Returns
    -------
    Comparison
        Each engine's `Result` by name, with a ``table`` and a ``plot`` of them all.

    Examples
    --------
    >>> net = MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> compare(net, ["icm", "exact"]).table["gap"].tolist()
    [0.0, 0.0]
    """
    network = as_network(network)
    results, refusals = {}, {}
    named = _named(engines, options)
    for name, engine in named.items():
        try:
            if len(named) > 1:
                _warm_up(engine, network)
            results[name] = infer(network, engine)
        except (UnsupportedNetworkError, TooLargeError) as error:
            refusals[name] = str(error)
    if not results:
        raise UnsupportedNetworkError(" ".join(refusals.values()))
    return Comparison(results, refusals)


def _gap(energy: float, bound: float) -> float:
    """A bound allows for rounding, which is no gap worth showing."""
    return 0.0 if math.isclose(energy, bound, rel_tol=1e-12) else energy - bound


def _named(engines: Any, options: Mapping[str, Any]) -> dict[str, Engine]:
    """Make all the engines before any runs, so that a misspelling costs no time."""
    if isinstance(engines, str | Engine) or not isinstance(engines, Iterable):
        raise InputError(f"Give a list of engines, such as ['icm', 'trws'], not {engines!r}.")
    given = engines.items() if isinstance(engines, Mapping) else ((None, e) for e in engines)
    named: dict[str, Engine] = {}
    for title, choice in given:
        engine = as_engine(choice)
        name = str(title or engine.name)
        while name in named:
            name += "'"
        own = options.keys() & engine_options(engine)
        named[name] = as_engine(engine, **{option: options[option] for option in own})
    if not named:
        raise InputError("Give at least one engine to compare.")
    known = {option for engine in named.values() for option in engine_options(engine)}
    for option in options.keys() - known:
        raise unknown_name("option of these engines:", option, known)
    return named


def _warm_up(engine: Engine, network: MarkovNetwork) -> None:
    """Run one of our engines on a toy, so that loading its code is not timed as its work."""
    on_grid, n_labels = isinstance(network.graph, Grid), min(network.n_labels, 3)
    if n_labels:
        costs = np.random.default_rng(0).random((3, 3, n_labels) if on_grid else (9, n_labels))
        toy = MarkovNetwork.from_arrays(costs, edges=None if on_grid else Grid((3, 3)).edges)
    else:
        toy = MarkovNetwork.partition([3, 2, -4], edges=[(0, 1), (1, 2), (0, 2)])
    if isinstance(engine, BaseEngine):
        engine = replace(engine, init=None, callback=None, time_limit=0.02)
        if engine.supports(toy):
            engine.run(toy)
