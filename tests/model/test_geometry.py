import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphseg as gs
from graphseg import potentials as P

# Left and right look alike, so only their places tell them apart.
PLACES = np.indices((6, 10, 14))
SIDES = 1 + (PLACES[2] > 6) + 2 * (PLACES[1] > 2) * (PLACES[0] > 1)
SPACING = np.array([3.0, 1.0, 1.0])


def scan(data, order=(0, 1, 2), flipped=(), unit="mm", scale=1.0):
    """Store a volume with its axes in another order and direction, and say so in its affine."""
    directions = np.eye(3)[::-1] * np.where(np.isin(range(3), flipped), -1, 1)
    affine = np.eye(4)
    affine[:3, :3] = (directions * SPACING)[:, order][:, ::-1]
    stored = np.flip(data, flipped).transpose(order)
    spacing = scale * SPACING[list(order)]
    return gs.Image(stored, spacing=spacing, unit=unit, metadata={"affine": affine})


NOISE = np.random.default_rng(0).normal(10, 1, SIDES.shape)


@pytest.fixture(scope="module")
def by_place():
    model = gs.Model({"pixels": P.Classifier(gs.classifiers.Forest(3), "coordinates")})
    other = (2, 0, 1), (1,)
    return model.fit([scan(NOISE), scan(NOISE, *other)], [SIDES, scan(SIDES, *other).data])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_a_scan_gets_the_same_labels_however_it_is_stored(by_place, order, flipped):
    stored = tuple(order), tuple(flipped)
    found = by_place.predict(scan(NOISE, *stored))
    np.testing.assert_array_equal(found, scan(SIDES, *stored).data)


def test_the_geometry_is_saved_and_its_use_is_reported(by_place, tmp_path):
    by_place.save(tmp_path / "model.gseg")
    found = gs.load_model(tmp_path / "model.gseg").run(scan(NOISE, flipped=(2,)))
    np.testing.assert_array_equal(found.labels, SIDES[..., ::-1])
    assert "reoriented" in found.notes[0]


def test_another_unit_is_no_other_size(by_place):
    assert not by_place.run(scan(NOISE, unit="um", scale=1000)).notes


def test_a_size_that_must_be_a_mistake_is_refused(by_place):
    with pytest.raises(gs.InputError, match=r"pixel size of 3×1×1 mm.*3×1×1 um.*--spacing"):
        by_place.run(scan(NOISE, unit="um"))


def stripes(steps, seed):
    y, x = np.meshgrid(*(np.arange(step / 2, 64, step) for step in steps), indexing="ij")
    truth = 1 + (x >= 32)
    clean = 100 + 40 * np.sin(2 * np.pi * y / np.where(truth == 1, 6, 18))
    return gs.Image(np.random.default_rng(seed).normal(clean, 3), spacing=steps, unit="um"), truth


@pytest.fixture(scope="module")
def by_texture():
    pixels = P.Classifier(gs.classifiers.Forest(10), gs.features.Multiscale((1, 2)))
    images, labels = zip(
        stripes((1, 1), 0), stripes((0.5, 0.5), 1), stripes((1, 1), 2), strict=True
    )
    model = gs.Model({"pixels": pixels}, {"smooth": P.Potts()}, weights={"smooth": 2.0})
    return model.fit(images, labels)


@pytest.mark.parametrize("steps", [(1 / 3, 1 / 3), (0.5, 2), (1.25, 1.25)])
@pytest.mark.parametrize("options", [{}, {"tile": 100}], ids=["whole", "tiles"])
def test_another_pixel_size_is_resampled(by_texture, steps, options):
    image, truth = stripes(steps, 3)
    mask = np.indices(image.shape)[0] > 5
    found = np.asarray(by_texture.predict(image, mask=mask, **options))
    assert np.mean(found == truth * mask) > 0.93


def test_a_model_of_single_pixels_is_left_alone():
    image, truth = stripes((1, 1), 0)
    model = gs.Model({"color": P.ColorGMM()}).fit([image], [truth])
    assert not model.run(stripes((0.5, 0.5), 1)[0]).notes


def test_the_smoothing_follows_the_pixel_size(by_texture):
    # With pixels half as long, an area has four times the nodes but a boundary twice the edges.
    own, fine = (by_texture.network(stripes(steps, 3)[0]) for steps in [(1, 1), (0.5, 0.5)])
    assert fine.term_weights["smooth"] == pytest.approx(2 * own.term_weights["smooth"])
