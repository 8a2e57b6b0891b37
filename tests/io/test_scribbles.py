import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFilter
import pytest

from graphseg import Image, InputError
from graphseg.io.reading import read_labels, read_mask, read_scribbles
from graphseg.samples import sample, sample_path

BLUE, GREEN, RED = (20, 40, 230), (30, 200, 60), (230, 20, 20)
STROKES = [(8, 10, 56, 14), (8, 34, 56, 28), (8, 50, 56, 56)]


def stroke(line, width):
    """Give the coverage of an antialiased stroke, from 0 to 255."""
    large = PIL.Image.new("L", (512, 512))
    PIL.ImageDraw.Draw(large).line([8 * n for n in line], 255, int(8 * width))
    return large.resize((64, 64), PIL.Image.Resampling.BOX)


def paint(paper, colors=(BLUE, GREEN, RED), width=5):
    layer = paper if isinstance(paper, PIL.Image.Image) else PIL.Image.new("RGBA", (64, 64), paper)
    for line, color in zip(STROKES, colors, strict=False):
        ink = PIL.Image.new("RGBA", layer.size, color)
        ink.putalpha(stroke(line, width))
        layer = PIL.Image.alpha_composite(layer, ink)
    return layer


def assert_marks_lie_on_strokes(marks, count=3, width=5, share=1.0):
    assert marks.max() == count
    for value, line in enumerate(STROKES[:count], 1):
        coverage = np.asarray(stroke(line, width))
        assert np.mean(marks[coverage == 255] == value) >= share
        assert (coverage[marks == value] > 0).all()


@pytest.mark.parametrize("paper", [(0, 0, 0, 0), (255, 255, 255, 0), "black", "white"])
@pytest.mark.parametrize("width", [1.5, 5])
@pytest.mark.parametrize("palette", [False, True])
def test_antialiased_strokes_are_one_class_each(tmp_path, paper, width, palette):
    layer = paint(paper, width=width)
    (layer.quantize(200) if palette else layer).save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png"), width=width)


@pytest.mark.parametrize(
    ("paper", "colors"),
    [
        ((0, 0, 0, 0), ["black", "white"]),
        ((0, 0, 0, 0), [(90, 90, 90), "white"]),
        ("white", ["black", "gray"]),
        ("black", [(120, 0, 0), (250, 0, 0)]),
    ],
)
def test_shades_of_one_hue_are_brushes_too(tmp_path, paper, colors):
    paint(paper, colors).save(tmp_path / "a.png")
    marks = read_scribbles(tmp_path / "a.png")
    assert len(np.unique(marks)) == 3
    assert len({marks[12, 32], marks[31, 32], 0}) == 3


def test_soft_edges_in_a_gray_file_are_no_classes(tmp_path):
    paint("black", ["gray", "white"]).convert("L").save(tmp_path / "a.png")
    assert np.unique(read_scribbles(tmp_path / "a.png")).tolist() == [0, 1, 2]


def test_a_jpeg_is_refused(tmp_path):
    paint("white").convert("RGB").save(tmp_path / "a.jpg", quality=85)
    with pytest.raises(InputError, match="JPEG"):
        read_scribbles(tmp_path / "a.jpg")


def test_strokes_on_a_copy_of_the_image(tmp_path):
    photo = sample("cat").data[100:164, 100:164]
    paint(PIL.Image.fromarray(photo).convert("RGBA")).save(tmp_path / "a.png")
    marks = read_scribbles(tmp_path / "a.png", Image(photo, channel_axis=-1))
    assert_marks_lie_on_strokes(marks)


def test_a_photograph_is_no_scribble_file():
    with pytest.raises(InputError, match="layer"):
        read_scribbles(sample_path("cat"))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA"])
def test_the_users_values_are_kept(tmp_path, mode):
    marks = np.zeros((6, 6), np.uint8)
    marks[0, :3], marks[4, 2:] = 7, 200
    PIL.Image.fromarray(marks).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_scribbles(tmp_path / "a.png"), marks)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), marks)
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png"), marks > 0)


def test_a_label_colour_is_the_same_number_in_every_file(tmp_path):
    PIL.Image.fromarray(np.array([[(0, 0, 0), (128, 0, 1)]], np.uint8)).save(tmp_path / "a.png")
    assert read_labels(tmp_path / "a.png").tolist() == [[0, 0x800001]]


DISC = np.hypot(*(np.indices((64, 64)) - 32)) < 20
COUNTS = np.random.default_rng(0).normal(900 + 300 * DISC, 30).astype(np.uint16)
EXPORT = np.interp(COUNTS, (850, 1250), (0, 255)).astype(np.uint8)


def over(picture, colors=(BLUE, GREEN, RED)):
    return paint(PIL.Image.fromarray(picture).convert("RGBA"), colors).convert("RGB")


@pytest.mark.parametrize("image", [COUNTS, (COUNTS // 16).astype(np.uint8)])
@pytest.mark.parametrize("palette", [None, "MEDIANCUT", "FASTOCTREE"])
def test_colours_over_a_gray_export_are_read(tmp_path, image, palette):
    picture = over(EXPORT)
    saved = picture.quantize(256, PIL.Image.Quantize[palette]) if palette else picture
    saved.save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png", Image(image)))


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (over(EXPORT[..., None] * np.uint8([0, 1, 0])), "picture whose colours"),
        (over(EXPORT, ["black", "white"]).convert("L"), "gray picture"),
        (over(EXPORT, [RED, "white", BLUE]), "or gray strokes"),
        (over(EXPORT, [RED, "gray", BLUE]), "or gray strokes"),
        (over(255 - EXPORT, [RED, BLUE, (70, 70, 70)]), "or gray strokes"),
    ],
)
def test_strokes_that_may_be_the_picture_are_refused(tmp_path, picture, message):
    picture.save(tmp_path / "a.png")
    with pytest.raises(InputError, match=message):
        read_scribbles(tmp_path / "a.png", Image(COUNTS))


def test_a_gray_stroke_is_noticed_however_thin_and_without_the_image(tmp_path):
    picture = np.array(over(EXPORT, [RED]))
    for rows, image in (slice(40, 41), Image(COUNTS)), (slice(40, 45), None):
        picture[rows, 5:60] = 128
        PIL.Image.fromarray(picture).save(tmp_path / "a.png")
        with pytest.raises(InputError, match="or gray strokes"):
            read_scribbles(tmp_path / "a.png", image)


def test_what_an_export_shows_outside_the_mask_is_no_paint(tmp_path):
    picture, mask = EXPORT.copy(), np.ones(EXPORT.shape, bool)
    picture[:3, :5], picture[60:], mask[:3, :5], mask[60:] = 128, 0, False, False
    over(picture).save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png", Image(COUNTS, mask=mask)))


def test_an_export_may_show_one_channel_inverted(tmp_path):
    over(255 - EXPORT).save(tmp_path / "a.png")
    image = Image(np.stack([COUNTS.T[::-1], COUNTS]), channel_axis=0)
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png", image))


def bars(paper, first, second, width, gap=4):
    gray = np.full((64, 64), paper, np.uint8)
    gray[4 : 4 + width, 4:60], gray[4 + width + gap : 4 + 2 * width + gap, 4:60] = first, second
    return gray


@pytest.mark.parametrize("width", [3, 8, 22])
@pytest.mark.parametrize("first", [0, 40])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_white_between_strokes_is_paper(tmp_path, width, first, mode):
    gray = bars(255, first, 150, width)
    picture = PIL.Image.fromarray(gray * np.uint16(257) if mode == "I;16" else gray)
    picture.convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_scribbles(tmp_path / "a.png"), bars(0, 1, 2, width))


def test_white_is_a_class_where_black_lies_between(tmp_path):
    gray = np.where(DISC, 0, 255).astype(np.uint8)
    gray[28:36, 28:36] = 100
    PIL.Image.fromarray(gray).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_scribbles(tmp_path / "a.png"), gray)


@pytest.mark.parametrize("gray", [bars(255, 0, 150, 12, gap=0), bars(255, 150, 150, 12)])
def test_white_that_may_be_either_is_refused(tmp_path, gray):
    PIL.Image.fromarray(gray).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="the paper or the class 255"):
        read_scribbles(tmp_path / "a.png")


@pytest.mark.parametrize("width", [3, 5])
def test_the_edge_of_a_bright_stroke_is_not_a_dim_stroke(tmp_path, width):
    grays = [(n, n, n) for n in (100, 180, 255)]
    paint("black", grays, width).convert("L").save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png"), width=width)


def test_strokes_on_a_copy_of_a_flat_drawing(tmp_path):
    drawing = np.where(DISC, 200, 90).astype(np.uint8)
    over(drawing).save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png", Image(drawing)))


def test_black_paper_is_no_copy_of_a_black_image(tmp_path):
    paint("black", ["gray", "white"]).save(tmp_path / "a.png")
    marks = read_scribbles(tmp_path / "a.png", Image(np.zeros((64, 64), np.uint8)))
    assert_marks_lie_on_strokes(marks, count=2)


@pytest.mark.parametrize("paper", [(220, 220, 220), (255, 248, 200), (40, 44, 52), (170, 210, 255)])
@pytest.mark.parametrize("palette", [False, True])
def test_paper_may_be_of_any_colour(tmp_path, paper, palette):
    layer = paint(paper).convert("RGB")
    (layer.quantize(200) if palette else layer).save(tmp_path / "a.png")
    assert_marks_lie_on_strokes(read_scribbles(tmp_path / "a.png"))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_gray_strokes_on_light_gray_paper(tmp_path, mode):
    PIL.Image.fromarray(bars(225, 0, 120, 3)).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_scribbles(tmp_path / "a.png"), bars(0, 1, 2, 3))


def test_pencil_lines_of_one_hue_are_two_classes(tmp_path):
    PIL.Image.fromarray(bars(0, 128, 255, 1)[..., None] * np.uint8([1, 0, 0])).save(
        tmp_path / "a.png"
    )
    np.testing.assert_array_equal(read_scribbles(tmp_path / "a.png"), bars(0, 1, 2, 1))


@pytest.mark.parametrize("paper", ["white", "black"])
def test_a_soft_brush_is_one_class(tmp_path, paper):
    paint(paper, width=8).filter(PIL.ImageFilter.GaussianBlur(0.8)).save(tmp_path / "a.png")
    marks = read_scribbles(tmp_path / "a.png")
    assert (marks.max(), marks[[12, 31, 53], 32].tolist()) == (3, [1, 2, 3])
