import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph
from scipy.stats import multivariate_normal
from skimage.color import rgb2lab

import graphseg as gs
from graphseg.imaging.color import color_planes
from graphseg.imaging.distance import geodesic_distance
from graphseg.imaging.mixture import fit_mixture, mixture_costs
from graphseg.imaging.resample import coarse_shape, reduce_blocks, repeat_blocks


def test_lab_agrees_with_scikit_image(rng):
    data = rng.integers(256, size=(150, 150, 3), dtype=np.uint8)
    planes = color_planes(gs.Image(data, channel_axis=-1))
    np.testing.assert_allclose(100 * np.moveaxis(planes, 0, -1), rgb2lab(data), atol=0.05)


def test_a_mixture_is_recovered_and_its_costs_agree_with_scipy(rng):
    spread = [[1, 0.6], [0.6, 1]]
    points = np.vstack([rng.multivariate_normal([0, 0], spread, 3000), rng.normal(6, 1, (1000, 2))])
    mixture = fit_mixture(points.T, 2, floor=1e-6, starts=3)
    larger = mixture.shares.argmax()
    assert mixture.shares[larger] == pytest.approx(0.75, abs=0.01)
    assert mixture.covariances[larger] == pytest.approx(np.array(spread), abs=0.08)
    parts = zip(mixture.shares, mixture.means, mixture.covariances, strict=True)
    density = sum(share * multivariate_normal(*moments).pdf(points) for share, *moments in parts)
    costs = mixture_costs([mixture], points.T.astype(np.float32))[0]
    np.testing.assert_allclose(costs, -np.log(density), atol=1e-4)


def test_geodesic_distance_follows_a_winding_corridor_as_dijkstra_does(rng):
    mask = np.ones((5, 41), bool)
    mask[:-1, 1::4] = mask[1:, 3::4] = False
    grid = gs.Grid(mask.shape, mask=mask)
    blocks = [rng.random(shape) + 0.1 for shape in grid.block_shapes]
    lengths = np.full((*mask.shape, 2), np.inf, np.float32)
    for block, (first, _) in enumerate(grid.ends):
        lengths[..., block][first] = np.where(grid.edge_mask(block), blocks[block], np.inf)
    seeds = np.zeros_like(mask)
    seeds[0, 0] = True
    matrix = coo_array((grid.pack_edges(blocks), grid.edges.T), shape=(grid.n_nodes,) * 2)
    expected = csgraph.dijkstra(matrix.tocsr(), directed=False, indices=0)
    assert geodesic_distance(seeds, lengths, grid.offsets)[mask] == pytest.approx(expected, 1e-5)


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 5)), min_size=1, max_size=3))
def test_shrinking_and_enlarging_use_the_same_blocks(axes):
    shape, factors = zip(*axes, strict=True)
    small = coarse_shape(shape, factors)
    numbers = np.arange(np.prod(small)).reshape(small)
    enlarged = repeat_blocks(numbers, shape)
    assert enlarged.shape == shape
    assert np.array_equal(reduce_blocks(enlarged, small, np.minimum), numbers)
    assert np.array_equal(reduce_blocks(enlarged, small, np.maximum), numbers)
