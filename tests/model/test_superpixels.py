import numpy as np
import pytest
from skimage.measure import label
from skimage.segmentation import slic

import graphseg as gs
from graphseg import potentials as P


def ball(shape, rng):
    distance = np.linalg.norm(np.indices(shape).T - np.array(shape) / 2, axis=-1).T
    inside = distance < min(shape) / 3
    return 60 + 100 * inside + rng.normal(0, 12, shape), 1 + inside


def model(n_segments=150, **options):
    superpixels = gs.Superpixels(n_segments)
    return gs.Model(
        {"color": P.ColorGMM()}, {"smooth": P.Potts()}, superpixels=superpixels, **options
    )


@pytest.mark.parametrize("shape", [(200,), (48, 60), (20, 24, 28)])
def test_labels_are_painted_back(shape, rng):
    image, truth = ball(shape, rng)
    found = model(n_classes=2).run(image)
    regions = found.result.details["regions"]
    assert np.mean(found.labels == truth) > 0.96
    assert len(np.unique(2 * regions + found.result.labels)) == regions.max() + 1 < 400
    assert found.result.energy == pytest.approx(found.network.energy(found.result.labels))


def test_a_trained_model_gives_marginals_and_survives_saving(rng, tmp_path):
    image, truth = ball((48, 60), rng)
    trained = model(engine="gibbs").fit([image], [truth])
    trained.save(tmp_path / "model.gseg")
    loaded = gs.load_model(tmp_path / "model.gseg")
    assert loaded.superpixels == gs.Superpixels(150)
    assert np.mean(1 + loaded.predict_proba(image).argmax(axis=-1) == truth) > 0.96


def test_scribbles_of_two_classes_in_one_region_are_both_kept(rng):
    image, _ = ball((48, 60), rng)
    scribbles = np.zeros(image.shape, int)
    scribbles[24, 25:35], scribbles[2, :20], scribbles[3, 3] = 2, 1, 2
    labels = model(20).predict(image, scribbles=scribbles)
    assert np.array_equal(labels[scribbles > 0], scribbles[scribbles > 0])


def test_regions_ignore_the_scale_and_what_lies_outside_the_mask(rng):
    colour = np.stack([ball((48, 60), rng)[0] for _ in range(3)], axis=-1)
    mask = np.tri(48, 60, dtype=bool)
    changed = np.where(mask[..., None], colour / 256, np.nan)
    first, second = (
        gs.Superpixels(40).regions(gs.Image(data, channel_axis=-1, mask=mask))
        for data in (colour, changed)
    )
    assert np.array_equal(first, second)
    assert np.array_equal(first >= 0, mask)
    assert 20 < first.max() < 80


def test_the_spacing_reaches_slic(rng):
    image = gs.Image(rng.random((40, 40)), spacing=(3, 1))
    options = {"sigma": 0.5, "min_size_factor": 0.1, "channel_axis": None}
    expected = slic(image.values[..., 0], 16, 1, spacing=(3, 1), **options)
    assert np.array_equal(gs.Superpixels(16, 1).regions(image), label(expected, connectivity=1) - 1)
