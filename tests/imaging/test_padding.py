import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from skimage.util import montage

import graphseg as gs
from graphseg.imaging.padding import Padding, without_padding

Y, X = np.mgrid[:128, :128]
RADIUS = np.hypot(Y - 64, X - 64)
NOISE = np.random.default_rng(0).standard_normal(Y.shape)
PICTURE = 100 + 60 * (np.hypot(Y % 32 - 16, X % 32 - 16) < 8) + 5 * NOISE


def field_of(array, **options):
    return without_padding(gs.Image(array, **options)).mask


@pytest.mark.parametrize("value", [0, 100, 255])
@pytest.mark.parametrize("widths", [1, 150, ((0, 9), (3, 0))])
def test_a_frame_is_not_data(value, widths):
    framed = np.pad(PICTURE.astype(np.uint8), widths, constant_values=value)
    assert np.array_equal(field_of(framed), np.pad(np.ones(Y.shape, bool), widths))


def test_frames_may_be_nested_coloured_or_inside_a_masked_margin():
    picture = data.astronaut()[::4, ::4]
    for width, value in [(2, 0), (7, 255), (4, 9)]:
        picture = np.pad(picture, [(width, width)] * 2 + [(0, 0)], constant_values=value)
    mask = np.pad(np.ones((146, 146), bool), 4)
    assert field_of(picture, channel_axis=-1, mask=mask).sum() == 128**2


@pytest.mark.parametrize("value", [0, -3024, -32768])
def test_the_corners_around_a_round_field_of_view_are_not_data(value):
    scan = np.where(RADIUS < 62, PICTURE, value).astype(np.int16)
    assert np.array_equal(field_of(scan), RADIUS < 62)
    assert np.array_equal(field_of(np.stack([scan] * 3, axis=1))[:, 1], RADIUS < 62)


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[10:-10]], ids=["whole", "cut off"])
def test_the_dark_noisy_surround_of_a_field_stop_is_not_data(rows):
    lit = ndimage.gaussian_filter(1.0 * (RADIUS < 60), 0.7)
    photograph = np.where(Y < 3, 0, 9 + 2 * NOISE + lit * PICTURE).astype(np.uint8)[rows]
    field = field_of(photograph)
    assert field[RADIUS[rows] < 58].all() and not field[RADIUS[rows] > 61].any()
    assert np.array_equal(field_of(photograph.T), field.T)


@pytest.mark.parametrize(("width", "fill"), [(1, 255), (6, 255), (3, 0)])
def test_the_gutters_and_the_spare_slot_of_a_montage_are_not_data(rng, width, fill):
    figure = montage(
        np.arange(50) * 3 + rng.integers(1, 20, (3, 40, 50)), fill=fill, padding_width=width
    )
    for shown in figure, figure[width:-width, width:-width]:
        assert np.array_equal(field_of(shown), shown != fill)


def test_the_rules_of_an_empty_table_are_data():
    page = np.where((Y % 32 < 2) | (X % 32 < 2), 0, 200 + 5 * NOISE)[2:96, 2:96]
    assert Padding.of(gs.Image(page)) is None


def test_the_corners_of_a_turned_picture_are_not_data():
    turned = ndimage.rotate(PICTURE, 20, order=0)
    assert np.array_equal(field_of(turned), turned != 0)


def test_a_quiet_border_far_below_the_picture_is_not_data(rng):
    framed = rng.normal(0, 0.5, (168, 168))
    framed[20:-20, 20:-20] = 3000 + PICTURE
    assert np.array_equal(field_of(framed), framed > 1000)


@pytest.mark.parametrize("value", [-9999, np.finfo("f4").min, 9.97e36])
def test_an_undeclared_no_data_value_may_have_any_shape(value):
    holes = np.sin(X / 9) * np.cos(Y / 7) > 0.5
    assert np.array_equal(field_of(np.where(holes, value, PICTURE).astype("f4")), ~holes)


@pytest.mark.parametrize(
    "image",
    [
        PICTURE,
        np.where(PICTURE > 130, PICTURE, 0),
        np.where(RADIUS < 50, 100 + NOISE, 0),
        np.where(50 + 3 * np.sin(X / 4) > RADIUS, PICTURE, 0),
        np.pad(np.ones((40, 40)), 44) * 200 + NOISE,
        np.pad(X // 20 + Y // 50, 9),
        np.maximum(NOISE + 1, 0),
        X,
        data.horse(),
        data.shepp_logan_phantom(),
    ],
    ids=[
        "plain",
        "cleared",
        "disc",
        "ragged",
        "square",
        "drawing",
        "clipped",
        "ramp",
        "binary",
        "phantom",
    ],
)
def test_a_background_is_data(image):
    assert field_of(image) is None


def test_a_frame_that_holds_marks_is_data():
    image = gs.Image(np.pad(PICTURE, 9))
    assert without_padding(image, keep=np.indices(image.shape)[0] == 3) is image


def test_padding_found_in_an_overview_is_masked_in_any_part():
    scan = np.where(RADIUS < 62, PICTURE, 0).repeat(3, 0).repeat(3, 1)
    padding = Padding.of(gs.Image(scan[::3, ::3]), step=(3, 3))
    part = gs.Image(scan[10:200, 250:])
    assert np.array_equal(padding.masked(part, (10, 250)).mask, part.data != 0)
