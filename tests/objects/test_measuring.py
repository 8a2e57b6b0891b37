import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops

from graphseg.core.errors import InputError
from graphseg.core.image import Image
from graphseg.objects import filter_objects
from graphseg.objects.measuring import measure


def ellipsoid(radii, spacing):
    axes = [np.arange(-r - 3, r + 3, s) / r for r, s in zip(radii, spacing, strict=True)]
    return sum(np.square(axis) for axis in np.ix_(*axes)) <= 1


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 0.5, 0.5)])
def test_a_ball_has_its_volume_and_surface_at_any_spacing(spacing):
    (row,) = measure(ellipsoid((12,) * 3, spacing), spacing=spacing).itertuples()
    assert row.volume == pytest.approx(4 / 3 * np.pi * 12**3, rel=0.02)
    assert row.surface == pytest.approx(4 * np.pi * 12**2, rel=0.02)
    assert row.sphericity > 0.98
    assert not row.touches_border


def test_an_ellipse_and_a_spheroid_have_their_closed_form_boundaries():
    assert measure(ellipsoid((40, 20), (1, 1))).perimeter[0] == pytest.approx(193.77, rel=0.02)
    spheroid = measure(ellipsoid((20, 10, 10), (1, 1, 1)))
    assert spheroid.surface[0] == pytest.approx(2147.8, rel=0.03)
    assert spheroid.sphericity[0] == pytest.approx(0.929, abs=0.02)


def test_agrees_with_scikit_image(rng):
    labels = rng.choice([0, 3, 9, 40], (6, 7, 8))
    data = rng.integers(0, 4000, (6, 7, 8, 2), dtype=np.uint16)
    table = measure(labels, Image(data, channel_axis=-1, spacing=(2, 1, 0.5)))
    regions = regionprops(labels, data, spacing=(2, 1, 0.5))
    for row, region in zip(table.itertuples(), regions, strict=True):
        assert (row.label, row.volume) == (region.label, region.area)
        assert (row.centroid_z, row.centroid_y, row.centroid_x) == pytest.approx(region.centroid)
        assert (row.intensity_0, row.intensity_1) == pytest.approx(region.intensity_mean)
        assert row.intensity_std_1 == pytest.approx(region.intensity_std[1])


def test_an_object_takes_its_commonest_class_whatever_its_label():
    table = measure([[2**40, 2**40, 2**40, 0, 5]], classes=[[2, 3, 3, 1, 2]])
    assert table[["label", "class"]].to_numpy().tolist() == [[5, 2], [2**40, 3]]


def test_the_mask_is_a_border_and_hides_what_lies_beyond():
    labels, mask = np.pad(np.ones((3, 3), int), 2), np.ones((7, 7), bool)
    mask[:, 4:] = False
    table = measure(labels, Image(np.where(mask, 2.0, np.nan), mask=mask))
    assert (table.pixels[0], table.intensity[0], table.touches_border[0]) == (6, 2.0, True)


def test_no_objects_give_an_empty_table_with_all_columns():
    ones = np.ones((4, 5), int)
    empty = measure(0 * ones, ones, classes=ones)
    assert empty.empty
    assert list(empty) == list(measure(ones, ones, classes=ones))


def test_an_image_of_another_shape_is_refused():
    with pytest.raises(InputError, match="shape"):
        measure(np.ones((4, 5), int), np.ones((5, 4)))


@pytest.mark.parametrize("shape", [(60, 70), (14, 24, 20)])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_shapes_and_intensities_are_those_of_regionprops(rng, shape, dtype):
    labels = label(gaussian_filter(rng.normal(size=shape), 1.5) > 0.03) % 7  # Some are in pieces.
    image, spacing = rng.uniform(0, 999, shape).astype(dtype), (2, 0.5, 0.7)[-len(shape) :]
    regions = [r for r in regionprops(labels, image, spacing=spacing) if min(r.image.shape) > 2]
    table = (
        measure(labels, image, spacing=spacing).set_index("label").loc[[r.label for r in regions]]
    )
    names = ["axis_major_length", "axis_minor_length", "solidity", "intensity_min", "intensity_max"]
    assert regions
    for name in names + ["eccentricity"] * (len(shape) == 2):
        assert table[name].tolist() == pytest.approx([region[name] for region in regions]), name
    for name, statistic in ("intensity_sum", np.sum), ("intensity_median", np.median):
        assert table[name].tolist() == pytest.approx(
            [statistic(r.image_intensity[r.image]) for r in regions]
        )


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (1, 1, 1), (1, 9, 9)])
def test_a_flat_object_is_solid(shape):
    row = measure(np.ones(shape, int)).iloc[0]
    assert (row["solidity"], row["axis_minor_length"]) == (1, 0)


def test_columns_take_the_channels_names_and_the_worlds_coordinates():
    affine = np.array([[0, 2, 0, 10], [3, 0, 0, 20], [0, 0, 1, 30], [0, 0, 0, 1]])
    metadata = {"channel_names": ("DAPI", "GFP"), "affine": affine}
    image = Image(np.ones((2, 3, 2)) * [5, 7], channel_axis=-1, spacing=(2, 3), metadata=metadata)
    row = measure([[0, 0, 0], [0, 0, 1]], image, world=True).iloc[0]
    assert row[["intensity_DAPI", "intensity_max_GFP"]].tolist() == [5, 7]
    assert row[["world_x", "world_y", "world_z"]].tolist() == [-12, -26, 30]


def test_objects_are_filtered_by_calibrated_size_and_by_the_masks_border():
    objects = np.array([0, 1, 0, 2, 2, 0, 3, 3, 3, 0, 4, 4, 0])
    image = Image(objects, spacing=0.5, mask=np.arange(13) < 12)
    kept = filter_objects(objects, image, min_size=1, max_size=1.2, drop_border=True)
    np.testing.assert_array_equal(kept, objects * (objects == 2))


def test_a_masked_hole_is_a_border_only_to_objects_that_it_may_cut_off():
    labels = np.zeros((9, 20), int)
    labels[2:7, 2:7], labels[2:7, 9:14], labels[2:7, 14:18] = 1, 2, 3
    mask = np.ones(labels.shape, bool)
    mask[4, 4] = mask[4, 13:15] = False
    table = measure(labels, Image(labels, mask=mask))
    assert table["touches_border"].tolist() == [False, True, True]


def test_the_size_limits_are_inclusive():
    objects = np.array([1, 0, 2, 2, 0, 3, 3, 3])
    assert np.unique(filter_objects(objects, min_size=2, max_size=2)).tolist() == [0, 2]
