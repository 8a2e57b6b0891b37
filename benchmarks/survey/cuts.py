"""Binary cuts, easy and hard, beside the faster way to call Boykov and Kolmogorov's solver."""

from functools import partial

import numpy as np

from ..cuts import by_bkgco, by_graphseg, strengths
from . import inputs
from .table import VOLUMES, Job, Row


def on_grid(shape, neighbours=4, strength=1.0, signal=1.0, pattern=inputs.regions):
    costs = inputs.costs(pattern(shape, 2), 2, signal)
    arrays = costs, strengths(costs[..., 0], neighbours, strength, False, np.float32), neighbours
    return Job(partial(by_graphseg, *arrays), peer=partial(by_bkgco, *arrays))


ROWS = [
    Row("4 neighbours", on_grid, peer="bkgco"),
    Row("6 neighbours", partial(on_grid, neighbours=6), VOLUMES, peer="bkgco"),
]
