import numpy as np
import pytest

import graphseg as gs
from graphseg.methods.nuclei.artefacts import margin_value
from graphseg.testing import synthetic_nuclei


def with_hot_pixels(pixels):
    hot = pixels.copy()
    hot.flat[np.random.default_rng(0).integers(hot.size, size=12)] = 65535
    return hot


@pytest.mark.parametrize(
    ("spoil", "margin"),
    [
        (with_hot_pixels, 0),
        (lambda pixels: np.pad(pixels, 30), 30),
        (lambda pixels: np.pad(pixels, 30, constant_values=1000), 30),
    ],
)
def test_hot_pixels_and_margins_change_no_nucleus(spoil, margin):
    image, _ = synthetic_nuclei((160, 160), 16)
    pixels = (500 + 200 * image.values[..., 0]).astype(np.uint16)
    clean = np.pad(gs.segment(pixels, "nuclei"), margin)
    assert clean.max() > 10
    assert gs.metrics.instance_scores(gs.segment(spoil(pixels), "nuclei"), clean).f1 > 0.95


def test_a_clipped_background_is_no_margin():
    image, truth = synthetic_nuclei((160, 160), 16)
    assert margin_value(gs.Image(np.pad(image.values[..., 0] * (truth > 0), 5))) is None


@pytest.mark.parametrize("shape", [(200, 200), (10, 130, 130)])
def test_a_ragged_margin_is_as_good_as_a_mask(shape, rng):
    pixels = (500 + 200 * synthetic_nuclei(shape, 22, 6)[0].data).astype(np.uint16)
    y, x = np.indices(shape[-2:])
    field = np.broadcast_to((x > y // 6 + rng.integers(2, 7, (len(y), 1))) & (y > x // 9), shape)
    masked = gs.segment(pixels, "nuclei", mask=field)
    assert masked.max() > 10
    assert gs.metrics.instance_scores(gs.segment(pixels * field, "nuclei"), masked).f1 > 0.95


def test_a_nucleus_that_was_cut_out_is_no_field_of_view(rng):
    y, x = np.ogrid[-30:31, -30:31]
    assert margin_value(gs.Image(rng.normal(9, 1, (61, 61)) * (np.hypot(y, x) < 29))) is None


def test_a_long_saturated_nucleus_is_no_scale_bar(rng):
    y, x = np.ogrid[-30:30, -40:40]
    pixels = np.where(np.hypot(y / 5, x / 20) < 1, 255, rng.normal(40, 5, (60, 80)))
    assert gs.segment(pixels, "nuclei")[30, 40] > 0


@pytest.mark.parametrize(("sign", "ink"), [(1, 65535), (-1, 65535), (-1, 0)])
def test_a_scale_bar_and_its_caption_change_no_nucleus(sign, ink, rng):
    image, _ = synthetic_nuclei((170, 200), 22, 6)
    below = rng.normal(0.2, 0.08, (40, 200))
    pixels = (5000 + sign * 200 * np.vstack([image.data, below])).astype(np.uint16)
    clean = gs.segment(pixels, "nuclei")
    pixels[198:204, 120:190] = ink
    for left in (135, 150, 165):
        pixels[180:194, left : left + 3] = pixels[186:189, left : left + 9] = ink
    assert clean.max() > 15
    assert gs.metrics.instance_scores(gs.segment(pixels, "nuclei"), clean).f1 == 1


def test_saturated_nuclei_beside_a_scale_bar_are_kept():
    image, truth = synthetic_nuclei((170, 200), 22, 6, noise=0.03)
    pixels = np.pad(np.uint8(image.data.clip(0, 0.7) / 0.7 * 255), [(0, 20), (0, 0)], "median")
    pixels[178:184, 120:190] = 255
    found = gs.segment(pixels, "nuclei")
    assert gs.metrics.instance_scores(found, np.pad(truth, [(0, 20), (0, 0)])).f1 == 1
