import numpy as np
import pytest

import graphseg as gs
from graphseg.learning.examples import Labelled, sample_regions
from graphseg.learning.subnetworks import boundary_of


def test_the_boundary_lies_beside_dropped_nodes_but_not_beside_the_mask():
    grid = gs.Grid(7, mask=np.arange(7) != 1)
    keep = np.array([1, 0, 1, 1, 1, 0, 1], bool)
    assert np.flatnonzero(boundary_of(grid, keep)).tolist() == [4, 6]


@pytest.mark.parametrize("seed", range(3))
def test_sampled_regions_are_few_and_hold_even_the_rarest_label(seed):
    labels = np.zeros((80, 80), np.int32)
    labels[70, 9] = 1
    data = [Labelled(gs.MarkovNetwork(gs.Grid(labels.shape), 2), labels)]
    taken = np.sum([region for _, region in sample_regions(data, 400, seed, True)], axis=0)
    assert taken.max() == taken[70, 9] == 1
    assert 400 <= taken.sum() <= 500
