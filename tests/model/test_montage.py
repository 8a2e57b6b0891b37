import numpy as np
import pytest

import graphseg as gs
from graphseg.testing import synthetic_nuclei


@pytest.fixture(scope="module")
def panels():
    """Two fields at different magnifications, whose borders cut some nuclei."""
    fields = (
        synthetic_nuclei((140, 140), n, radius, seed=n)[0] for n, radius in [(45, 6), (9, 13)]
    )
    return [np.asarray(field.data)[20:120, 20:120] for field in fields]


def test_each_panel_has_the_objects_that_it_has_alone(panels):
    found = gs.load_model("nuclei").run(np.hstack(panels))
    left, right = (gs.segment(panel, "nuclei") for panel in panels)
    assert np.array_equal(found.instances, np.hstack([left, (right + left.max()) * (right > 0)]))
    assert len(found.table) == left.max() + right.max()
    assert any("2 panels" in note for note in found.notes)
    assert sum("radius of about" in note for note in found.notes) == 2


def test_the_joined_network_gives_the_labels_their_energy(panels):
    found = gs.load_model("nuclei").run(np.hstack(panels))
    assert found.network.energy(found.result.labels) == pytest.approx(found.result.energy, rel=1e-4)
    assert np.array_equal(gs.infer(found.network).labels, found.result.labels)


def test_fields_that_were_stitched_are_one_picture():
    image = np.asarray(synthetic_nuclei((128, 128), 40, 7)[0].data)
    exposures = np.where(np.arange(128) < 64, 1.0, 1.3)
    found = gs.load_model("nuclei").run(image * exposures + 0.3 * image.max() * (exposures > 1))
    assert not any("panels" in note for note in found.notes)


def test_a_cameras_quadrants_are_one_picture(rng):
    disc = np.hypot(*np.indices((256, 256)) - 128) < 15
    image = rng.normal(20 + 12 * disc, 3) + 8 * (np.arange(256) >= 128)
    assert gs.segment(image, "nuclei").max() == 1


def test_a_panel_with_hardly_any_marks_learns_from_the_others():
    coins = np.tile(np.asarray(gs.sample("coins").data)[:300, :380], 2)
    marks = np.zeros(coins.shape, int)
    marks[228, 10:750], marks[262, 30:62], marks[262, 420:423] = 1, 2, 2
    found = gs.segment(coins, "lookalikes", scribbles=marks)
    assert np.mean(found[:, :380] != found[:, 380:]) < 0.01


def test_seeds_for_the_whole_montage_keep_their_numbers(panels):
    seeds = np.zeros((100, 200), int)
    seeds[50, 30], seeds[50, 160] = 7, 9
    found = gs.segment(np.hstack(panels), "cells", Split__seeds=seeds)
    assert (found[50, 30], found[50, 160]) == (7, 9)
