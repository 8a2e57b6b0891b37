import numpy as np
import pytest
from skimage import data

import graphseg as gs
from benchmarks.phantoms import phantom, stitched
from graphseg.imaging.mosaic import Mosaic
from graphseg.imaging.padding import without_padding


@pytest.mark.parametrize("counts", [(2, 2), (1, 3), (4, 2)])
def test_fields_that_share_only_their_light_are_counted(counts):
    assert Mosaic.of(gs.Image(stitched(1001, counts).image)).counts == counts


def test_the_fields_of_a_volume_are_counted_inside_a_masked_frame(rng):
    light = np.tile(np.linspace(0.8, 1.2, 50), 2)
    volume, widths = light * rng.normal(100, 10, (6, 30, 100)), [(0, 0), (2, 2), (9, 30)]
    image = gs.Image(np.pad(volume, widths), mask=np.pad(np.ones(volume.shape, bool), widths))
    assert [box[2] for box in Mosaic.of(image).fields] == [slice(9, 59), slice(59, 109)]


def test_a_thin_frame_does_not_shift_the_fields():
    mosaic = np.tile(data.page(), (1, 2))
    image = gs.Image(np.pad(mosaic * 1e305, 13), mask=np.pad(np.ones(mosaic.shape, bool), 13))
    assert [box[1] for box in Mosaic.of(image).fields] == [slice(13, 397), slice(397, 781)]


def test_an_ordinary_image_is_one_field(rng):
    halves = rng.normal(np.repeat([100, 160], 64), 10, (128, 128))
    images = [halves, np.zeros((96, 96)), *(phantom(seed, "light").image for seed in range(5))]
    assert {Mosaic.of(gs.Image(image)).counts for image in images} == {(1, 1)}


def test_each_picture_of_a_montage_has_its_own_frame(rng):
    pictures = np.pad(rng.integers(50, 200, (4, 44, 50)), [(0, 0), (3, 3), (2, 4)])
    montage = np.block([[pictures[0], pictures[1]], [pictures[2], pictures[3]]])
    assert np.array_equal(without_padding(gs.Image(montage)).mask, montage > 0)


def test_a_lattice_of_cut_out_objects_is_no_montage(rng):
    lattice = np.tile(np.pad(np.ones((20, 20)), 15), (2, 2)) * rng.integers(50, 200, (100, 100))
    assert without_padding(gs.Image(lattice)).mask[35:65, 35:65].all()
