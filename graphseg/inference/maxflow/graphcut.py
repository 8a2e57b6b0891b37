"""The exact minimum of a network with two labels (Greig, Porteous and Seheult 1989)."""

from dataclasses import dataclass

from ...core.checks import check_choice
from ...network.cropping import crop_to_mask
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .minimum_cut import BACKENDS, minimum_cut
from .submodular import find_fault, swap_choices


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphCut(BaseEngine):
    """Find the best labelling by one minimum cut: for two labels, and edges that favour agreement.

    Where several labellings tie, it gives the one with the fewest 1s. If ``time_limit`` ends
    the cut, the answer is ``init``, or each node's cheapest label.

    Parameters
    ----------
    backend : {"auto", "pymaxflow"}
        Whose maximum flow to use: graphseg's own, or PyMaxflow's as a cross-check.
    """

    name = "graphcut"

    backend: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.backend, "backend", BACKENDS)

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.n_labels > 2:
            return f"needs two labels, but this network has {flat.n_labels}"
        fault = find_fault(flat, swap_choices)
        return fault and f"needs submodular edges, which favour equal labels, but {fault}"

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if flat.n_labels == 1:
            return Solution(self.start(flat), "optimal")
        start = None if self.init is None else self.start(flat)
        crop = crop_to_mask(flat)
        cut = minimum_cut(crop.flat, self.backend, monitor)
        if cut is None:
            return Solution(self.start(flat) if start is None else start, "time_limit")
        labels, energy = crop.uncropped(cut.labels), crop.flat.energy(cut.labels)
        monitor.report(energy, lambda: labels, energy - cut.doubt)
        return Solution(labels, "optimal", energy - cut.doubt, energy=energy)
