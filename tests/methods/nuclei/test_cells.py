import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.segmentation import find_boundaries

import graphseg as gs
from graphseg.cli.app import main
from graphseg.core.errors import InputError
from graphseg.metrics import instance_scores


def tissue(shape, step):
    """Give noisy, bright walls, the Voronoi cells between them, and a seed in each."""
    rng, places = np.random.default_rng(0), np.moveaxis(np.indices(shape), 0, -1)
    corners = np.array(list(np.ndindex(*(side // step for side in shape))))
    distances, cells = KDTree(step * (corners + rng.uniform(0.2, 0.8, corners.shape))).query(places)
    walls = gaussian_filter(1.0 * find_boundaries(cells), 1)
    return rng.normal(walls, 0.1), cells + 1, (cells + 1) * (distances < 3)


@pytest.mark.parametrize(("shape", "step"), [((90, 90), 15), ((200, 200), 50), ((32, 48, 48), 16)])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_cells_between_bright_or_dark_walls(shape, step, sign):
    walls, cells, _ = tissue(shape, step)
    scores = instance_scores(gs.segment(5 + sign * walls, "cells"), cells)
    assert scores.f1 > 0.9
    assert scores.seg > 0.8


def test_a_field_of_noise_has_no_cells(rng):
    flat, stack = rng.normal(size=(150, 150)), rng.normal(size=(16, 40, 40))
    empty = 0 * flat, flat, gaussian_filter(flat, 1), rng.poisson(0.05, flat.shape), stack
    assert [gs.segment(data, "cells").max() for data in empty] == [0] * 5


def test_each_seed_grows_one_cell_even_where_a_wall_is_missing(tmp_path, monkeypatch):
    walls, cells, seeds = tissue((96, 96), 24)
    walls[30:60, 40:56] = 0
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("walls.tif", np.float32(walls))
    tifffile.imwrite("seeds.tif", np.uint16(3 * seeds))
    done = CliRunner().invoke(main, "segment walls.tif -m cells --seeds seeds.tif -o cells.tif")
    assert done.exit_code == 0, done.output
    found = gs.read_labels("cells.tif")
    assert np.mean(found == 3 * cells) > 0.85
    assert set(np.unique(found)) - {0} == set(3 * np.unique(cells))


def test_a_mask_of_seeds_is_numbered_and_wrong_seeds_are_refused():
    walls, cells, seeds = tissue((72, 72), 24)
    model = gs.load_model("cells")
    assert instance_scores(model.set_params(Split__seeds=seeds > 0).predict(walls), cells).f1 == 1
    with pytest.raises(InputError, match="seeds"):
        model.set_params(Split__seeds=seeds[1:]).predict(walls)
