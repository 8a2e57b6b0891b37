import logging
import re
import struct
import sys
import zlib
from contextlib import suppress

import netCDF4
import nibabel
import numcodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

from graphseg import InputError, MissingDependencyError, TooLargeError
from graphseg.io.reading import read_image
from graphseg.io.writing import write_labels

GRAY = {"photometric": "minisblack"}


def save_netcdf3(path, volume):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        for name, length in zip("zyx", volume.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("v", "i2", tuple("zyx"))[:] = volume


def save_pages(path, volume):
    with tifffile.TiffWriter(path) as file:
        for plane in volume:
            file.write(plane, metadata=None, compression="zlib")


SAVERS = {
    **dict.fromkeys(
        ["a.tif", "a.ome.tif", "a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.nc", "a.npy"],
        write_labels,
    ),
    "a.png": lambda path, volume: write_labels(path, volume[0]),
    "a.jpg": lambda path, volume: PIL.Image.fromarray(volume[0]).save(path),
    "classic.nc": save_netcdf3,
    "pages.tif": save_pages,
    "shaped.tif": lambda path, volume: tifffile.imwrite(path, volume, compression="zlib", **GRAY),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.9])
def test_a_truncated_file_gives_one_line_and_prints_nothing(tmp_path, rng, capfd, name, kept):
    path = tmp_path / name
    SAVERS[name](path, rng.integers(0, 256, (6, 40, 40), np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name) as error:
        read_image(path)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_suffix_names_the_right_one(tmp_path):
    PIL.Image.new("L", (4, 4)).save(tmp_path / "a.tif", "PNG")
    with pytest.raises(InputError, match=r"it is a PNG file.*\.png"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.tif", "does not exist"), ("file:///a.nc", "URL"), ("notes.txt", "does not read")],
)
def test_what_is_no_image_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("day 3")
    with pytest.raises(InputError, match=message):
        read_image(name)


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 200_000, 200_000, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(b"\0"))


def huge_nifti():
    header = nibabel.Nifti1Header()
    header.set_data_shape((9000, 9000, 9000))
    return header.binaryblock + bytes(100)


HUGE = {
    "a.png": huge_png(),
    "a.nii": huge_nifti(),
    "a.nrrd": b"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 99999 99999 99999\nencoding: raw\n\n0",
    "a.mha": b"NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_UCHAR\n"
    b"ElementDataFile = LOCAL\n0",
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_header_is_refused_before_allocating(tmp_path, name):
    (tmp_path / name).write_bytes(HUGE[name])
    with pytest.raises(TooLargeError, match="limit"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.nhdr",
            "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 2 2\nencoding: raw\ndata file: {}\n",
        ),
        ("a.mhd", "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
    ],
)
def test_a_header_cannot_reach_outside_its_folder(tmp_path, name, header):
    (tmp_path / "other.raw").write_bytes(b"1234")
    (tmp_path / "scan").mkdir()
    for place in "../other.raw", tmp_path / "other.raw":
        (tmp_path / "scan" / name).write_text(header.format(place))
        with pytest.raises(InputError, match="same folder"):
            read_image(tmp_path / "scan" / name)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(InputError, match="Python objects"):
        read_image(tmp_path / "a.npy")
    options = {"zarr_format": 2, "filters": [numcodecs.Pickle()]}
    zarr.create_array(tmp_path / "a.zarr", shape=(2, 2), dtype="u1", **options)
    with pytest.raises(InputError, match="pickle"):
        read_image(tmp_path / "a.zarr")


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    write_labels(tmp_path / "a.mha", [[1]])
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(MissingDependencyError, match=r"pip install.*metaimage"):
        read_image(tmp_path / "a.mha")


@pytest.mark.parametrize("name", ["a.vsi", "a.ims", "a.gif", "a.hdr", "a.img", "a.map", "a"])
def test_a_format_that_is_not_read_gets_advice(tmp_path, name):
    (tmp_path / name).write_bytes(b"II*\0" * (name == "a.vsi") + b"something else")
    for path in tmp_path / name, tmp_path:
        with pytest.raises(InputError, match="Convert it to OME-TIFF") as refusal:
            read_image(path)
        assert not re.search("damaged|wrong suffix|no images", str(refusal.value))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.ome.tif", "a.png"])
def test_a_flipped_bit_never_gives_other_values(tmp_path, rng, name):
    labels = np.kron(rng.integers(0, 5, (30, 30)), np.ones((4, 4), int))
    write_labels(tmp_path / name, labels)
    whole = (tmp_path / name).read_bytes()
    for place in np.linspace(0.45 * len(whole), len(whole) - 1, 25).astype(int):
        damaged = bytearray(whole)
        damaged[place] ^= 4
        (tmp_path / name).write_bytes(damaged)
        with suppress(InputError):
            np.testing.assert_array_equal(read_image(tmp_path / name).data, labels)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "pages.tif", "shaped.tif"])
@pytest.mark.parametrize("kept", [0.3, 0.5, 0.9])
def test_a_truncated_tiff_is_refused_with_logging_off(tmp_path, rng, monkeypatch, name, kept):
    SAVERS[name](tmp_path / name, rng.integers(0, 256, (6, 40, 40), np.uint8))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(kept * len(whole))])
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_lacks_data_before_its_end_marker_is_refused(tmp_path, rng, mode, options):
    picture = PIL.Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).convert(mode)
    picture.save(path := tmp_path / "a.jpg", **options)
    whole, expected = path.read_bytes(), read_image(path).data
    path.write_bytes(whole[:-2] + bytes(20) + whole[-2:] + b"a camera's notes")
    np.testing.assert_array_equal(read_image(path).data, expected)
    path.write_bytes(whole[:-150] + whole[-2:])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_image(path)
