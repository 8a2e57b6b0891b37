"""The published method, against the figures of Martínez Pérez (1996)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from skimage.feature import graycomatrix

from benchmarks.phantoms import two_discs
from graphseg import features as F
from graphseg.core.errors import InputError

DISCS = two_discs(0)
samples = st.lists(st.integers(0, 30), min_size=1, max_size=25)


def test_the_outlier_moves_the_mean_but_not_the_least_median_of_squares():
    values = [90, 93, 86, 92, 95, 83, 75, 40, 88, 80]
    assert (np.mean(values), np.median(values)) == (82.2, 87)
    location, scale = F.least_median_of_squares(values)
    assert location == 90.5
    assert scale == pytest.approx(1.4826 * np.sqrt(np.median(np.subtract(values, 90.5) ** 2)))


@given(samples)
def test_no_location_has_a_smaller_median_residual(values):
    def median_residual(location):
        return np.sort(abs(np.subtract(values, location)))[len(values) // 2]

    estimate = F.least_median_of_squares(values)
    assert median_residual(estimate.location) == min(map(median_residual, np.arange(0, 31, 0.5)))
    assert F.least_median_of_squares(*np.unique(values, return_counts=True)) == estimate


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(samples, samples)
def test_kolmogorov_smirnov_agrees_with_scipy(first, second):
    histograms = (np.bincount(values, minlength=31) for values in (first, second))
    assert F.kolmogorov_smirnov(*histograms) == pytest.approx(
        ks_2samp(first, second, method="asymp").statistic
    )


def test_cooccurrence_agrees_with_scikit_image(rng):
    levels = rng.integers(0, 5, (9, 7), dtype=np.uint8)
    expected = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 5, symmetric=True)
    assert np.array_equal(F.cooccurrence(levels), expected.sum(axis=(2, 3)))


def test_cooccurrence_counts_the_pairs_inside_a_mask_in_3d(rng):
    levels, mask = rng.integers(0, 3, (3, 4, 5)), rng.random((3, 4, 5)) < 0.7
    places, expected = np.argwhere(mask), np.zeros((3, 3), int)
    first, second = np.nonzero(abs(places[:, None] - places).max(axis=2) == 1)
    np.add.at(expected, (levels[mask][first], levels[mask][second]), 1)
    assert np.array_equal(F.cooccurrence(levels, mask=mask), expected)


def test_the_periodic_cooccurrence_of_a_mosaic_is_a_multiple(rng):
    levels = rng.integers(0, 5, (4, 7))
    once, six = (F.cooccurrence(a, periodic=True) for a in (levels, np.tile(levels, (2, 3))))
    assert once.sum() == 8 * levels.size
    assert np.array_equal(six, 6 * once)


def test_the_first_modes_are_the_peaks(rng):
    image = rng.normal(np.repeat([60, 180], [70, 30]), [3] * 70 + [1] * 30, (200, 100))
    modes = F.find_modes(image)
    assert modes[0] == pytest.approx(60, abs=1)
    assert abs(modes - 180).min() < 1


def test_the_papers_three_regions_are_recovered():
    classes = F.estimate_classes(DISCS.image)
    assert [location for location, _ in classes] == pytest.approx([70, 110, 160], abs=7)
    # As in the paper, the middle class's neighbours overstate its deviation of 15.
    assert classes[1].scale == pytest.approx(25.94, abs=4)
    labels = F.grow_regions(DISCS.image, classes)
    regions = [DISCS.image[labels == label] for label in range(3)]
    assert [r.mean() for r in regions] == pytest.approx([70.15, 110.51, 159.69], abs=4)
    assert [r.std() for r in regions] == pytest.approx([15.19, 15.91, 29.95], abs=1.5)


@pytest.mark.parametrize(
    ("radius", "seeds"),
    [(30, range(4)), (40, range(4)), (50, [27]), (55, range(14)), (65, range(4))],
)
def test_the_two_discs_are_three_classes_at_any_size(radius, seeds):
    y, x = np.indices((256, 256))
    discs = [np.hypot(y - centre, x - centre) < radius for centre in (75, 180)]
    means, deviations = np.select(discs, [70, 110], 160), np.select(discs, [15, 15], 30)
    for seed in seeds:
        image = np.random.default_rng(seed).normal(means, deviations).clip(0, 255).round()
        locations = [found.location for found in F.estimate_classes(image)]
        assert locations == pytest.approx([70, 110, 160], abs=12), seed


def test_a_scattered_class_merges_with_the_background(rng):
    image = DISCS.image.copy()
    image[DISCS.truth > 0] = rng.permutation(image[DISCS.truth > 0])
    dark, background = F.estimate_classes(image)
    assert dark.location == pytest.approx(72.02, abs=4)
    assert background.scale == pytest.approx(39.28, abs=3)


@pytest.mark.parametrize("convert", [lambda x: x.astype(np.uint16) * 16, lambda x: x / 255 - 0.5])
def test_the_type_and_range_do_not_matter(convert):
    assert np.array_equal(F.segment_by_modes(convert(DISCS.image)), F.segment_by_modes(DISCS.image))


@pytest.mark.parametrize(("contested", "scale", "label"), [(14, 3, 0), (16, 3, 1), (16, 6, 0)])
def test_a_tie_goes_to_the_class_that_is_fewer_scales_away(contested, scale, label):
    labels = F.grow_regions([10, 10, 10, contested, 20, 20, 20], [(10, scale), (20, 3)])
    assert labels.tolist() == [0, 0, 0, label, 1, 1, 1]


def test_a_pixel_joins_the_class_around_it_and_not_the_nearest():
    image = np.repeat([[10] * 5 + [20] * 5], 5, axis=0)
    image[2, 2] = 19
    assert F.grow_regions(image, [(10, 2), (20, 2)])[2, 2] == 0


def test_a_volume_is_segmented_inside_its_mask(rng):
    truth = np.broadcast_to(np.arange(24) // 12, (20, 24, 24))
    mask = np.broadcast_to(np.arange(24)[:, None] < 20, truth.shape)
    volume = np.where(mask, rng.normal(1000 + 900 * truth, 40), np.nan)
    assert np.array_equal(F.segment_by_modes(volume, mask=mask), np.where(mask, truth, -1))


def test_one_class_is_segmented_again(rng):
    truth = np.broadcast_to(np.arange(120) // 30, (80, 120))
    image = rng.normal(np.array([0, 100, 130, 250])[truth], 1)
    assert np.array_equal(F.segment_class_again(image, np.array([0, 1, 1, 2])[truth], 1), truth)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.least_median_of_squares([]), "at least one value"),
        (lambda: F.cooccurrence([[0, 60_000]]), "GrayLevels"),
        (lambda: F.grow_regions([1, 2], [(1, 0)]), "scale above 0"),
        (lambda: F.segment_class_again([1, 2], [0, 0], 3), "No pixel has the label 3"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
