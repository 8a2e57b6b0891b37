import struct
import zlib

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from imagecodecs import png_encode
from scipy.ndimage import zoom

from graphseg import InputError, read_image, read_labels, read_mask, write_labels

SQUARE = np.pad(np.ones((5, 5), bool), (5, 10))
RED, BLACK, WHITE = (255, 0, 0), (0, 0, 0), (255, 255, 255)
RADII = np.hypot(*(np.indices((256, 256)) - 123))


def paletted(indices, colors):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colors).tolist())
    return picture


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
@pytest.mark.parametrize("colors", [[WHITE, BLACK], [RED, BLACK], [(9, 9, 9), (200, 200, 200)]])
def test_a_palette_is_read_as_it_shows(tmp_path, suffix, colors):
    paletted(~SQUARE, colors).save(tmp_path / f"a{suffix}")
    shown = read_image(tmp_path / f"a{suffix}").data.reshape(*SQUARE.shape, -1)
    assert (shown == np.array(colors)[1 * ~SQUARE]).all()
    if BLACK in colors:
        np.testing.assert_array_equal(read_mask(tmp_path / f"a{suffix}"), SQUARE)
        np.testing.assert_array_equal(read_labels(tmp_path / f"a{suffix}") > 0, SQUARE)


@pytest.mark.parametrize("paint", [RED, BLACK])
def test_a_mask_on_a_transparent_palette_layer(tmp_path, paint):
    paletted(~SQUARE, [paint, WHITE]).save(tmp_path / "a.png", transparency=1)
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png"), SQUARE)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").mask, SQUARE)


def test_a_palette_with_several_opacities_keeps_its_colours(tmp_path):
    colors, indices = np.array([BLACK, RED, WHITE]), np.arange(60).reshape(6, 10) % 3
    paletted(indices, colors).save(tmp_path / "a.png", transparency=bytes([0, 250, 255]))
    image = read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(image.mask, indices > 0)
    np.testing.assert_array_equal(image.data[image.mask], colors[indices[image.mask]])


def test_the_indices_of_a_label_palette_are_kept(tmp_path):
    labels = SQUARE + 2 * np.eye(20, dtype=int) * ~SQUARE
    paletted(labels, [RED, WHITE, BLACK]).save(tmp_path / "a.png")
    write_labels(tmp_path / "b.png", labels)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), labels)
    np.testing.assert_array_equal(read_image(tmp_path / "b.png").data, labels)


def test_each_slice_has_its_own_palette(tmp_path):
    for z, color in enumerate([RED, WHITE]):
        paletted(SQUARE, [BLACK, color]).save(tmp_path / f"z{z}.png")
    assert read_image(tmp_path).data[:, 7, 7].tolist() == [[*RED], [*WHITE]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 3])
def test_a_transparent_colour_is_outside_the_mask(tmp_path, dtype, samples):
    pixels = np.squeeze(np.dstack([SQUARE] * samples)).astype(dtype)
    png = bytes(png_encode(pixels))
    (tmp_path / "a.png").write_bytes(png[:33] + chunk(b"tRNS", bytes(2 * samples)) + png[33:])
    image = read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(image.data, pixels)
    np.testing.assert_array_equal(image.mask, SQUARE)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_show_as_their_turned_picture_does(tmp_path, suffix, orientation):
    def shown(name):
        with (tmp_path / name).open("rb") as file:
            return np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(file)))

    plane, exif = np.arange(24, dtype=np.uint8).reshape(4, 6), PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(plane).save(tmp_path / f"a{suffix}", exif=exif)
    image = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image.data, shown(f"a{suffix}"))
    for name in "b.tif", "b.png":
        write_labels(tmp_path / name, image.data, image)
        np.testing.assert_array_equal(shown(name), image.data)
    if suffix == ".tif":
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), plane)


def test_an_animation_and_a_short_png_are_refused(tmp_path):
    frames = [PIL.Image.new("L", (8, 8), 40 * t) for t in range(3)]
    frames[0].save(tmp_path / "movie.png", save_all=True, append_images=frames[1:])
    with pytest.raises(InputError, match="3 frames"):
        read_image(tmp_path / "movie.png")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9, 9, 8, 0, 0, 0, 0))
    row = chunk(b"IDAT", zlib.compress(bytes(10)))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + row + chunk(b"IEND", b""))
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.png")


def test_a_fourth_channel_is_not_lost_as_alpha(tmp_path, rng):
    pixels = rng.integers(0, 4000, (6, 5, 4), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").data, pixels)
    planar = {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(tmp_path / "b.tif", np.moveaxis(pixels, -1, 0), **planar)
    with pytest.raises(InputError, match="--axes"):
        read_image(tmp_path / "b.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif", axes="CYX").data, pixels)
    tifffile.imwrite(
        tmp_path / "c.tif", 255 * np.dstack([SQUARE] * 4).astype("u1"), photometric="rgb"
    )
    np.testing.assert_array_equal(read_image(tmp_path / "c.tif").mask, SQUARE)


def test_other_colour_spaces_of_tiff(tmp_path):
    PIL.Image.new("RGB", (8, 8), (200, 90, 30)).convert("YCbCr").save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif").data[0, 0].tolist() == pytest.approx([200, 90, 30], abs=2)
    tifffile.imwrite(tmp_path / "b.tif", np.uint8([[0, 55]]), photometric="miniswhite")
    assert read_image(tmp_path / "b.tif").data.tolist() == [[255, 200]]
    PIL.Image.new("LAB", (8, 8)).save(tmp_path / "c.tif")
    with pytest.raises(InputError, match="CIELAB"):
        read_image(tmp_path / "c.tif")


@pytest.mark.parametrize(("dtype", "step"), [("i2", 1), ("i2", 700), ("u1", 7)])
def test_labels_stored_with_a_scale_factor_are_rounded(tmp_path, dtype, step):
    labels = step * np.digitize(RADII, [30, 60, 90]) + (RADII < 9)
    nibabel.Nifti1Image(labels.astype(float), np.eye(4), dtype=dtype).to_filename(
        tmp_path / "a.nii"
    )
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nii"), labels.T)
    np.testing.assert_array_equal(read_mask(tmp_path / "a.nii"), labels.T > 0)


@pytest.mark.parametrize("how", ["BILINEAR", "BICUBIC", "LANCZOS", "BOX"])
@pytest.mark.parametrize("side", [64, 150, 400])
@pytest.mark.parametrize("color", [255, (255, 128, 0)])
def test_interpolated_labels_are_refused(tmp_path, how, side, color):
    picture = PIL.Image.fromarray(np.multiply.outer(RADII < 68, color).astype(np.uint8))
    picture.resize((side, side), PIL.Image.Resampling.NEAREST).save(tmp_path / "a.png")
    assert len(np.unique(read_labels(tmp_path / "a.png"))) == 2
    picture.resize((side, side), PIL.Image.Resampling[how]).save(tmp_path / "a.png")
    if len(PIL.Image.open(tmp_path / "a.png").getcolors(2**16)) > 2:
        with pytest.raises(InputError, match="interpolated"):
            read_labels(tmp_path / "a.png")


def test_fractional_labels_are_refused_and_a_trimap_is_not(tmp_path):
    np.save(tmp_path / "a.npy", zoom(1.0 * SQUARE, 1.7, order=1))
    with pytest.raises(InputError, match="interpolated"):
        read_labels(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", trimap := np.array([255, 128, 0])[np.digitize(RADII, [60, 61])])
    np.testing.assert_array_equal(read_labels(tmp_path / "a.npy"), trimap)


def test_jpeg_compression_counts_in_a_tiff_too(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 255 * (RADII < 68).astype(np.uint8), compression="jpeg")
    np.testing.assert_array_equal(read_mask(tmp_path / "a.tif"), RADII < 68)
    with pytest.raises(InputError, match="lossy"):
        read_labels(tmp_path / "a.tif")


def test_a_tiffs_mask_page_is_applied_and_unlike_palettes_are_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.ones((*SQUARE.shape, 3), np.uint8), metadata=None)
        file.write(SQUARE, subfiletype=4, photometric="mask", metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").mask, SQUARE)
    first, second = (paletted(SQUARE, [BLACK, color]) for color in (RED, WHITE))
    first.save(tmp_path / "b.tif", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="different palettes"):
        read_image(tmp_path / "b.tif")
