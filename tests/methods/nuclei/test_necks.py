import numpy as np
import pytest

import graphseg as gs
from graphseg.methods.nuclei.necks import Curvature


@pytest.mark.parametrize("given", ["mask", "bright", "dark"])
def test_the_cheapest_cut_between_two_seeds_follows_the_neck(given):
    y, x = np.ogrid[-25:26, -45:46]
    pair = np.hypot(y, np.abs(x) - 15) < 20
    seeds = np.select([np.hypot(y, x + 15) < 3, np.hypot(y, x - 15) < 3], [0, 1], -1)
    image = {"mask": None, "bright": gs.Image(pair), "dark": gs.Image(~pair)}[given]

    def right_side(potential):
        net = gs.MarkovNetwork(gs.Grid(pair.shape, mask=pair), 2)
        net.add("cut", potential.term(net.graph, image, 2))
        return gs.infer(net.condition(seeds), "graphcut").labels == 1

    assert np.array_equal(right_side(Curvature())[:, 48:], pair[:, 48:])
    assert not right_side(Curvature())[:, :43].any()
    # Plain smoothing finds it cheaper to cut round one seed.
    assert abs(right_side(gs.potentials.Potts()).sum() / pair.sum() - 0.5) > 0.4


def test_close_objects_keep_their_full_cost():
    y, x = np.ogrid[-25:26, -50:51]
    net = gs.MarkovNetwork(gs.Grid((51, 101)), 2)
    net.add("cut", Curvature(), np.hypot(y, np.abs(x) - 22) < 20)
    assert net.energy(np.indices((51, 101)).sum(axis=0) % 2) == pytest.approx(net.graph.n_edges)
