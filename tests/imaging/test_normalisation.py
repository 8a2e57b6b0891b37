import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg.imaging.normalisation import winsorised

Y, X = np.mgrid[:128, :128]
GROUND = np.random.default_rng(0).normal(200, 10, Y.shape)
PICTURE = GROUND + 800 * (np.hypot(Y % 32 - 16, X % 32 - 16) < 8)


@pytest.mark.parametrize("place", [np.s_[::40, ::40], np.s_[2:7, 2:7], np.s_[:, 60]])
@pytest.mark.parametrize(("value", "dtype"), [(65535, "u2"), (-32768, "i2"), (-3.4e38, "f4")])
def test_outliers_are_clipped_and_nothing_else_changes(place, value, dtype):
    clean = PICTURE.astype(dtype)
    spoilt = clean.copy()
    spoilt[place] = value
    found, untouched = winsorised(gs.Image(spoilt)), spoilt == clean
    assert found.white == clean[untouched].max()
    assert np.array_equal(found.data[untouched], clean[untouched])
    assert abs(found.values).max() <= 1


def test_what_is_outside_the_mask_is_no_outlier():
    image = gs.Image(np.where(X < 2, np.nan, np.where(X < 3, 1e9, PICTURE)), mask=X > 2)
    assert winsorised(image) is image


@pytest.mark.parametrize(
    "objects", [np.hypot(Y - 9, X - 9) < 5, ndimage.gaussian_filter(1.0 * (X == 60), 1)]
)
def test_a_rare_bright_object_is_no_outlier(objects):
    image = gs.Image(GROUND + 50_000 * objects)
    assert winsorised(image) is image


def test_a_sharp_line_on_noise_stays_visible():
    found = winsorised(gs.Image(GROUND + 50_000 * (X == 60))).data
    assert found[:, 60] == pytest.approx(300, abs=10)
