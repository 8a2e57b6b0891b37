import numpy as np
import pytest

import graphseg as gs
from graphseg.core.image import as_image


@pytest.mark.parametrize(
    "convert", [lambda a: a / 255, lambda a: a.astype(">u2") * 16, lambda a: a * 1e-30]
)
def test_values_do_not_depend_on_dtype_or_scale(convert, rng):
    data = rng.integers(200, size=(5, 6), dtype=np.uint8)
    assert gs.Image(convert(data)).values == pytest.approx(data[..., None] / data.max())


def test_channels_move_last():
    image = gs.Image(np.zeros((2, 5, 6, 7)), channel_axis=0, spacing=(3, 0.5, 0.5))
    assert (image.shape, image.n_channels, image.steps) == ((5, 6, 7), 2, (6, 1, 1))


def test_a_bare_array_that_may_be_colour_names_both_readings():
    with pytest.raises(gs.InputError, match=r"colour.*volume.*channel_axis=-1"):
        as_image(np.zeros((5, 6, 3)))
    assert as_image(np.zeros((5, 6, 3)), shape=(5, 6)).rgb
    assert as_image(gs.Image(np.zeros((5, 6, 3)))).ndim == 3


def test_nan_is_an_error_only_inside_the_mask():
    data = np.array([[1.0, np.nan, 2.0]])
    with pytest.raises(gs.InputError, match=r"NaN or infinite at \(0, 1\)"):
        _ = gs.Image(data).values
    assert as_image(np.ma.masked_invalid(data)).values.ravel().tolist() == [0.5, 0, 1]


def test_a_further_mask_narrows_the_first():
    image = as_image(gs.Image([1, 2, 3], mask=[1, 1, 0]), mask=[0, 1, 1])
    assert image.mask.tolist() == [False, True, False]


@pytest.mark.parametrize(
    "use", [gs.segment, gs.measure, lambda movie: gs.write_labels("labels.tif", movie)]
)
def test_four_axes_serve_networks_alone(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gs.InputError, match="1 to 3 spatial axes"):
        use(np.ones((2, 5, 6, 7), np.uint8))
