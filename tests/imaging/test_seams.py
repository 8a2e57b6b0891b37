import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import graphseg as gs
from graphseg import potentials as P
from graphseg.imaging.seams import panels
from graphseg.testing import check_potential


def seams(image, **options):
    return [(1 + np.flatnonzero(np.diff(n))).tolist() for n in panels(gs.Image(image, **options))]


@pytest.fixture
def montage(rng):
    sizes = [[(40, 50), (40, 70)], [(60, 50), (60, 70)]]
    return 5 + np.block([[gaussian_filter(rng.normal(size=s), 1.2) for s in row] for row in sizes])


def test_the_seams_of_unequal_panels_are_found(montage):
    assert seams(montage) == [[40], [50]]
    assert seams(montage.T[::-1]) == [[70], [40]]
    assert seams(np.stack([montage] * 3)) == [[], [40], [50]]


def test_a_mask_is_no_seam(montage):
    inside = np.pad(np.ones(montage.shape, bool), 20)
    assert seams(np.pad(montage, 20), mask=inside) == [[60], [70]]


@pytest.mark.parametrize("name", ["coins", "ihc"])
def test_a_photograph_has_none_even_with_blocks(name):
    gray = gs.sample(name).values.mean(axis=-1)
    assert seams(gray) == seams(np.kron(gray[::8, ::8], np.ones((8, 8)))) == [[], []]


def test_noise_and_a_blank_image_have_none(rng):
    assert seams(rng.random((40, 33))) == seams(np.ones((40, 40))) == [[], []]


def test_only_the_edges_across_a_seam_lose_their_strength(montage):
    image, grid = gs.Image(montage), gs.Grid(montage.shape, 8)
    plain, parted = (P.ContrastPotts(seams=s).term(grid, image, 2).strength for s in (False, True))
    y, x = np.indices(montage.shape)
    panel = 2 * (y >= 40) + (x >= 50)
    for before, after, (first, second) in zip(plain, parted, grid.ends, strict=True):
        np.testing.assert_array_equal(after, before * (panel[first] == panel[second]))


def test_tiles_keep_the_seams_of_the_whole(montage):
    check_potential(P.ContrastPotts(adapt=0.5, seams=True), [montage])


def test_a_tile_has_no_seams_if_only_a_sample_was_searched(montage):
    image, grid = gs.Image(montage), gs.Grid(montage.shape)
    frozen = P.ContrastPotts(seams=True).frozen(grid, image)
    tile = frozen.within((slice(0, 100), slice(0, 120)), (500, 500))
    assert min(block.min() for block in tile.term(grid, image, 2).strength) > 0
