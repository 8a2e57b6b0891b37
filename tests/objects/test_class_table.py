import numpy as np
import pytest
from scipy.stats import median_abs_deviation
from skimage.color import rgb_from_hed

import graphseg as gs


@pytest.mark.parametrize(("dtype", "top"), [(np.uint8, 9), (">u2", 4000), (np.float32, 4000)])
def test_each_class_is_measured_in_physical_units(rng, dtype, top):
    labels, data = rng.integers(0, 3, (4, 5, 6)), rng.integers(1, top, (4, 5, 6)).astype(dtype)
    table = gs.class_table(labels, gs.Image(data, spacing=(2, 0.5, 0.25))).set_index("class")
    assert table.index.tolist() == [1, 2]
    for label, row in table.iterrows():
        values = data[labels == label]
        expected = {
            "volume": len(values) / 4,
            "share": len(values) / np.count_nonzero(labels),
            "centroid_z": 2 * np.argwhere(labels == label)[:, 0].mean(),
            "intensity": values.mean(),
            "intensity_median": np.median(values),
            "intensity_mad": median_abs_deviation(values.astype(float), scale="normal"),
            "optical_density": -np.log10(np.maximum(values / data.max(), 1e-3)).mean(),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_an_empty_class_has_a_row_and_the_mask_counts():
    image = gs.Image([[5, 7, np.nan]], mask=[[1, 1, 0]])
    table = gs.class_table([[0, 2, 2]], image, classes=[0, 1, 2])
    assert table[["class", "pixels", "area"]].to_numpy().tolist() == [
        [0, 1, 1],
        [1, 0, 0],
        [2, 1, 1],
    ]
    assert table["intensity"].dropna().tolist() == [5, 7]


def test_the_median_of_an_even_count_lies_between_and_no_class_gives_no_row():
    table = gs.class_table([[1, 1, 2, 2, 2, 2]], np.uint8([[1, 4, 7, 7, 9, 20]]))
    assert table["intensity_median"].tolist() == [2.5, 8]
    assert gs.class_table([[0, 0]], np.ones((1, 2, 3), np.uint8)).empty


def test_regions_that_meet_only_at_a_corner_are_apart():
    table = gs.class_table([[1, 2, 2], [2, 1, 0]], [[1, 2, 4], [8, 16, 32]], regions=True)
    rows = table[["region", "class", "pixels", "intensity_median"]].to_numpy().tolist()
    assert rows == [[1, 1, 1, 1], [2, 2, 2, 3], [3, 2, 1, 8], [4, 1, 1, 16]]


def test_stains_are_unmixed_into_their_densities():
    densities = np.array([[0.8, 0, 0], [0.2, 0, 0.5], [0, 0, 0]])
    image = gs.Image(10 ** -(densities @ rgb_from_hed)[None], channel_axis=-1)
    table = gs.class_table([[1, 2, 3]], image)
    stains = [f"optical_density_{stain}" for stain in ("hematoxylin", "eosin", "dab")]
    assert table[stains].to_numpy() == pytest.approx(densities, abs=1e-6)


def test_a_hot_pixel_is_not_the_white_of_the_optical_density(rng):
    labels = 1 + (np.indices((40, 40))[1] > 19)
    data = rng.normal(np.where(labels == 1, 400, 4000), 5).astype(np.uint16)
    data[3, 30] = 65535
    assert gs.class_table(labels, data)["optical_density"][0] == pytest.approx(1, abs=0.01)
