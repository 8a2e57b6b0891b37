import csv
import json
import pickle
from copy import copy

import h5py
import mrcfile
import netCDF4
import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
import zarr
from imagecodecs import png_encode
from scipy.ndimage import gaussian_filter

from graphseg import Image, InputError, write_labels
from graphseg.cli.info import describe
from graphseg.io.imagefile import ImageFile, Selection
from graphseg.io.reading import read_image, read_mask

SHAPE = (4, 6, 5)


@pytest.fixture
def volume(rng):
    return rng.integers(0, 4000, SHAPE).astype(np.uint16)


def test_every_real_file_reads_as_expected(real_data):
    folder = real_data / "formats"
    rows = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        facts = describe(ImageFile(folder / row["file"], Selection(series=0)))
        assert facts["shape"] == tuple(map(int, row["shape"].split())), row["file"]
        assert (facts["channels"], facts["dtype"]) == (int(row["channels"]), row["dtype"])
        assert (facts["unit"] or "") == row["unit"], row["file"]
        spacing = [float(length) for length in row["spacing"].split()]
        assert list(facts["spacing"] or []) == pytest.approx(spacing, rel=1e-5), row["file"]
        assert [facts["min"], facts["max"]] == pytest.approx([float(row["min"]), float(row["max"])])


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_channels_come_from_the_file_and_go_last(tmp_path, volume, axes, compression):
    data = np.stack([volume, volume + 1, volume + 2], axis=axes.index("C"))
    metadata = {"axes": axes, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2000}
    metadata["PhysicalSizeZUnit"] = "nm"
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(
        path, data, metadata=metadata, photometric="minisblack", compression=compression
    )
    image = read_image(path)
    assert (image.spacing, image.unit, image.rgb) == (pytest.approx((2, 0.25, 0.5)), "um", False)
    np.testing.assert_array_equal(image.data, volume[..., None] + np.arange(3))
    np.testing.assert_array_equal(read_image(path, channel=2).data, volume + 2)


def test_three_gray_pages_are_a_volume_and_dpi_is_no_spacing(tmp_path, volume):
    path = tmp_path / "a.tif"
    options = {"resolution": (300, 300), "resolutionunit": "inch", "metadata": None}
    tifffile.imwrite(path, volume[:3], photometric="minisblack", **options)
    image = read_image(path)
    assert (image.shape, image.n_channels, image.spacing) == ((3, 6, 5), 1, None)


def test_time_points_are_listed_and_picked(tmp_path, volume):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, volume, imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(InputError, match=r"4 time points, 0 to 3.*--time"):
        read_image(path)
    with pytest.raises(InputError, match="from 0 to 3"):
        read_image(path, time=4)
    np.testing.assert_array_equal(read_image(path, time=2).data, volume[2])
    np.testing.assert_array_equal(read_image(path, axes="ZYX").data, volume)


def test_a_mask_follows_its_images_time_point(tmp_path, volume):
    for name, data in ("a.tif", volume), ("mask.tif", volume % 2):
        tifffile.imwrite(tmp_path / name, data, imagej=True, metadata={"axes": "TYX"})
    image = read_image(tmp_path / "a.tif", time=2)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.tif", image), volume[2] % 2)


def test_a_boolean_tiff_comes_back_as_it_was_saved(tmp_path, volume):
    tifffile.imwrite(tmp_path / "mask.tif", volume[0] > 2000)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.tif"), volume[0] > 2000)


def test_variables_are_listed_and_fill_values_masked(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, values in ("lon", [0, 2, 4]), ("lat", [9, 8]):
            file.createDimension(name, len(values))
            file.createVariable(name, "f4", name)[:] = values
        for name in "sst", "ice":
            file.createVariable(name, "i2", ("lon", "lat"), fill_value=-999).scale_factor = 0.5
            file[name][:] = np.ma.masked_equal([[1, 2], [3, 4], [5, 6]], 3)
    with pytest.raises(InputError, match=r"sst.*ice.*--series"):
        read_image(tmp_path / "a.nc")
    with pytest.raises(InputError, match="Did you mean 'ice'"):
        read_image(tmp_path / "a.nc", series="icee")
    image = read_image(tmp_path / "a.nc", series="ice")
    assert image.spacing == (1, 2)
    assert image.mask.tolist() == [[True, False, True], [True, True, True]]
    assert image.data[image.mask].tolist() == [1, 5, 2, 4, 6]


def test_slices_keep_their_fill_values_masked(tmp_path):
    for z in range(2):
        with netCDF4.Dataset(tmp_path / f"{z}.nc", "w") as file:
            axes = [file.createDimension(name, 2) for name in "yx"]
            file.createVariable("v", "i2", axes, fill_value=-9)[:] = [[1, 2], [3, -9 * z]]
    assert np.argwhere(~read_image(tmp_path).mask).tolist() == [[1, 1, 1]]


def test_nan_is_outside_the_mask(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, np.nan], [np.inf, 2]], ">f4"))
    assert read_image(tmp_path / "a.npy").mask.tolist() == [[True, False], [False, True]]


def test_a_bare_array_that_could_be_colour_needs_its_axes(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((5, 6, 3)))
    with pytest.raises(InputError, match="--axes"):
        read_image(tmp_path / "a.npy")
    assert read_image(tmp_path / "a.npy", axes="YXS").rgb
    assert read_image(tmp_path / "a.npy", axes="ZYX").shape == (5, 6, 3)
    for axes in "YX", "YYX", "ZCX", "ABC":
        with pytest.raises(InputError, match="cannot be"):
            read_image(tmp_path / "a.npy", axes=axes)


@pytest.mark.parametrize(("name", "save"), [("a.tif", tifffile.imwrite), ("a.npy", np.save)])
def test_two_channels_saved_bare_are_not_taken_for_a_thin_volume(tmp_path, rng, name, save):
    pixels = rng.integers(0, 256, (7, 6, 2), np.uint8)
    save(tmp_path / name, pixels)
    with pytest.raises(InputError, match=r"--axes.*YXC"):
        read_image(tmp_path / name)
    image = read_image(tmp_path / name, axes="YXC")
    assert image.shape == (7, 6) and (image.data == pixels).all()


@pytest.mark.parametrize(
    ("shape", "remedy"), [((4, 6), "--axes"), ((4, 5, 6), "order"), ((8, 12, 10), "Resample")]
)
def test_a_mask_on_another_grid_is_told_its_own_remedy(tmp_path, volume, shape, remedy):
    np.save(tmp_path / "a.npy", volume)
    np.save(tmp_path / "mask.npy", np.ones(shape, bool))
    with pytest.raises(InputError, match=remedy):
        read_mask(tmp_path / "mask.npy", read_image(tmp_path / "a.npy"))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_alpha_is_no_colour(tmp_path, rng, suffix):
    pixels = rng.integers(1, 256, (6, 5, 4), np.uint8)
    pixels[0, 0, 3] = 0
    PIL.Image.fromarray(pixels).save(tmp_path / f"a{suffix}")
    image = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image.data, pixels[..., :3])
    assert image.rgb and np.argwhere(~image.mask).tolist() == [[0, 0]]


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_becomes_rgb(tmp_path, suffix):
    picture = PIL.Image.new("CMYK", (8, 8), (200, 30, 0, 60))
    picture.save(tmp_path / f"a{suffix}")
    expected = np.asarray(picture.convert("RGB"))
    np.testing.assert_allclose(read_image(tmp_path / f"a{suffix}").data, expected, atol=3)


def test_sixteen_bit_colour_keeps_its_bits(tmp_path, rng):
    pixels = rng.integers(0, 2**16, (6, 5, 3), np.uint16)
    (tmp_path / "a.png").write_bytes(png_encode(pixels))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").data, pixels)


def test_exif_orientation_is_applied(tmp_path, volume):
    plane, exif = volume[0].astype(np.uint8), PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(plane).save(tmp_path / "a.png", exif=exif)
    assert ImageFile(tmp_path / "a.png").shape == (5, 6)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").data, np.rot90(plane, -1))


def test_a_photograph_saved_with_a_palette_is_read_in_colour(tmp_path, rng):
    picture = PIL.Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8)).quantize(64)
    picture.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").data, picture.convert("RGB"))


def test_slices_stack_in_natural_order(tmp_path, volume):
    for name, plane in zip(["z8.tif", "Z9.tif", "z10.tif", "z11.tif"], volume, strict=True):
        tifffile.imwrite(tmp_path / name, plane)
    (tmp_path / "notes.txt").write_text("day 3")
    (tmp_path / "._z1.tif").write_text("what macOS leaves on a stick")
    np.testing.assert_array_equal(read_image(tmp_path).data, volume)
    tifffile.imwrite(tmp_path / "z12.tif", volume[0, 1:])
    with pytest.raises(InputError, match=r"z12\.tif"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("z0 z1 z3 z4", r"missing between .*z1.tif and z3.tif"),
        ("z0_ch0 z0_ch1 z1_ch0 z1_ch1", "one running number"),
        ("z0_dapi z0_gfp z1_dapi z1_gfp", "more than a number"),
        ("s7_z0_ch1 s7_z5_ch1 s7_z10_ch1 s7_z15_ch1", None),
        ("0_at103 1_at109 2_at110 3_at121", None),
        ("z-2 z-1 z0 z1", None),
        ("z0.5 z1.0 z1.5 z2.0", None),
        ("img-1 img-2 img-3 img-4", None),
        ("s039 s044 s049 s054", None),
        ("dapi gfp cy5 brightfield", "more than a number"),
        ("x400nm x480nm x560nm x640nm", "wavelengths"),
        ("x_405 x_488 x_561 x_640", "wavelengths"),
        ("A01 A02 A03 A04", "well or a field"),
        ("B03_pos1 B03_pos2 B03_pos3 B03_pos4", "well or a field"),
        ("t000 t001 t002 t003", "4 time points"),
    ],
)
def test_slices_must_be_one_even_run(tmp_path, volume, names, message):
    for name, plane in zip(names.split(), volume, strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", plane)
    if message:
        with pytest.raises(InputError, match=message):
            read_image(tmp_path)
    else:
        np.testing.assert_array_equal(read_image(tmp_path).data, volume)


@pytest.mark.parametrize(
    ("space", "right", "anterior"),
    [("LAS", -7, 9), ("left-anterior-superior", -7, 9), ("RAS", 7, 9), ("LPS", -7, -9)],
)
def test_an_nrrd_lies_where_its_space_says(tmp_path, volume, space, right, anterior):
    directions = np.array([[0, 2.0, 0], [1, 0, 0], [0, 0, 3]])
    header = {"space": space, "space directions": directions, "space origin": np.array([5.0, 7, 9])}
    nrrd.write(str(tmp_path / "a.nrrd"), volume.T, header)
    place = read_image(tmp_path / "a.nrrd").metadata["affine"] @ (1, 2, 3, 1)
    assert place[:3] == pytest.approx((right, anterior, 18))


def test_a_mask_half_a_voxel_off_is_on_another_grid(tmp_path, volume):
    for name, shift in ("a.nii", 0), ("near.nii", 0.01), ("off.nii", 0.5):
        affine = nibabel.affines.from_matvec(np.eye(3), (0, shift, 0))
        nibabel.save(nibabel.Nifti1Image(volume.T, affine), tmp_path / name)
    image = read_image(tmp_path / "a.nii")
    assert read_mask(tmp_path / "near.nii", image).shape == SHAPE
    with pytest.raises(InputError, match="another grid"):
        read_mask(tmp_path / "off.nii", image)


def test_the_transformations_of_an_ome_zarr_apply_in_turn(tmp_path, volume):
    own = [{"type": "scale", "scale": [2, 1, 1]}, {"type": "translation", "translation": [1, 2, 3]}]
    scales = {
        "axes": [{"name": name, "type": "space"} for name in "zyx"],
        "datasets": [{"path": "0", "coordinateTransformations": own}],
        "coordinateTransformations": [{"type": "scale", "scale": [10, 10, 10]}],
    }
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": {"multiscales": [scales]}})
    group.create_array("0", data=volume)
    image = read_image(tmp_path / "a.zarr")
    assert (image.spacing, image.metadata["origin"]) == ((20, 10, 10), (10, 20, 30))


def save_hdf5(path, data, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("volume/data", data=data).attrs.update(attributes)


SAVERS = {
    "plain.tif": lambda p, v: tifffile.imwrite(p, v, photometric="minisblack", byteorder=">"),
    "strips.tif": lambda p, v: tifffile.imwrite(p, v, photometric="minisblack", compression="lzw"),
    "tiles.tif": lambda p, v: tifffile.imwrite(p, v, photometric="minisblack", tile=(16, 16)),
    "a.nii.gz": lambda p, v: nibabel.save(nibabel.Nifti1Image(v.T, np.eye(4)), p),
    "a.nhdr": lambda p, v: nrrd.write(str(p), v.T),
    "a.mhd": lambda p, v: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(v), p),
    "a.npy": np.save,
    "a.h5": save_hdf5,
    "a.mrc": mrcfile.write,
    "a.hdr": lambda p, v: nibabel.save(nibabel.AnalyzeImage(v.T.astype("i2"), np.eye(4)), p),
    "a.mgz": lambda p, v: nibabel.save(nibabel.MGHImage(v.T.astype("i2"), np.eye(4)), p),
    "turned.tif": lambda p, v: tifffile.imwrite(
        p, np.rot90(v, 1, (1, 2)), photometric="minisblack", extratags=[(274, "H", 1, 6)]
    ),
    "a.zarr": lambda p, v: zarr.create_array(p, data=v, chunks=(2, 2, 2)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_box_equals_that_part_of_the_whole(tmp_path, volume, name):
    SAVERS[name](tmp_path / name, volume)
    file = pickle.loads(pickle.dumps(ImageFile(tmp_path / name)))
    np.testing.assert_array_equal(file.read().data, volume)
    for box in np.s_[1:3, 2:6, 0:2], np.s_[3:4, :, :], np.s_[0:2, 0:6, 0:5]:
        np.testing.assert_array_equal(file.read(box).data, volume[box])


def test_numbered_images_are_slices_only_if_neighbours_are_alike(tmp_path, rng):
    smooth = gaussian_filter(rng.normal(size=(8, 64, 64)), 2)
    unrelated = gaussian_filter(rng.normal(size=(8, 64, 64)), (0, 2, 2))
    for folder, stack in ("stack", smooth), ("wells", unrelated):
        (tmp_path / folder).mkdir()
        for i, plane in enumerate(stack):
            tifffile.imwrite(tmp_path / folder / f"img{i}.tif", plane)
    volume = read_image(tmp_path / "stack")
    np.testing.assert_array_equal(volume.data, smooth)
    with pytest.raises(InputError, match=r"no more alike.*--axes ZYX"):
        read_image(tmp_path / "wells")
    np.testing.assert_array_equal(read_image(tmp_path / "wells", axes="ZYX").data, unrelated)
    assert read_mask(tmp_path / "wells", volume).shape == volume.shape


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_a_shared_layout_does_not_make_images_slices(tmp_path, rng, count):
    disc = np.linalg.norm(np.indices((96, 96)) - 48, axis=0) < 40
    for folder, along in ("stack", 3), ("wells", 0):
        texture = gaussian_filter(rng.normal(size=(30, 96, 96)), (along, 2, 2))[10 : 10 + count]
        (tmp_path / folder).mkdir()
        for i, plane in enumerate(disc * (2 + texture / texture.std())):
            tifffile.imwrite(tmp_path / folder / f"img{i}.tif", rng.normal(plane, 0.1))
    assert read_image(tmp_path / "stack").shape == (count, 96, 96)
    with pytest.raises(InputError, match="no more alike"):
        read_image(tmp_path / "wells")


def test_a_file_for_each_channel_is_one_image(tmp_path, volume):
    paths = [tmp_path / f"A01_{name}.tif" for name in ("dapi", "gfp")]
    for i, path in enumerate(paths):
        write_labels(path, volume + i, Image(volume, spacing=(2, 1, 1), unit="um"))
    image = read_image(paths)
    assert (image.spacing, image.metadata["channel_names"]) == ((2, 1, 1), ("dapi", "gfp"))
    np.testing.assert_array_equal(image.data, volume[..., None] + np.arange(2))
    np.testing.assert_array_equal(read_image(paths, channel="gfp").data, volume + 1)
    with pytest.raises(InputError, match="change the input"):
        write_labels(paths[1], volume, image, overwrite=True)
    write_labels(paths[1], volume[1:], overwrite=True)
    with pytest.raises(InputError, match="another grid"):
        read_image(paths)


def test_planes_that_were_appended_are_one_stack(tmp_path, volume):
    for plane in volume:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").data, volume)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", series=2).data, volume[2])


@pytest.mark.parametrize("files", ["LIST\nz0.raw\nz1.raw\nz2.raw\nz3.raw", "z%d.raw 0 3 1"])
def test_a_metaimage_with_a_file_for_each_slice(tmp_path, volume, files):
    for z, plane in enumerate(volume):
        plane.tofile(tmp_path / f"z{z}.raw")
    header = "ObjectType = Image\nNDims = 3\nDimSize = 5 6 4\nElementType = MET_USHORT\n"
    (tmp_path / "a.mhd").write_text(f"{header}ElementDataFile = {files}\n")
    np.testing.assert_array_equal(read_image(tmp_path / "a.mhd").data, volume)


def test_a_netcdf_variable_in_a_group(tmp_path, volume):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        axes = [file.createDimension(*axis) for axis in zip("zyx", SHAPE, strict=True)]
        file.createVariable("x", "f4", "x")[:] = np.arange(5)
        file.createVariable("sea/surface/v", "i2", axes)[:] = volume
    np.testing.assert_array_equal(read_image(tmp_path / "a.nc").data, volume)


NO_DATA_SAVERS = {
    "a.tif": lambda p, v, n: tifffile.imwrite(p, v, extratags=[(42113, "s", 0, f"{n:g}", True)]),
    "a.zarr": lambda p, v, n: zarr.create_array(p, data=v, attributes={"_FillValue": n}),
    "a.h5": lambda p, v, n: save_hdf5(p, v, missing_value=n),
}


@pytest.mark.parametrize("name", NO_DATA_SAVERS)
@pytest.mark.parametrize("fill", [np.int16(-9999), np.uint8(0), np.finfo("f4").min])
def test_a_declared_no_data_value_is_outside_the_mask(tmp_path, name, fill):
    NO_DATA_SAVERS[name](tmp_path / name, np.array([[1, fill], [2, 3]], fill.dtype), fill.item())
    assert read_image(tmp_path / name).mask.tolist() == [[True, False], [True, True]]


def test_a_colour_is_no_data_only_in_all_its_samples(tmp_path):
    NO_DATA_SAVERS["a.tif"](tmp_path / "a.tif", np.uint8([[(0, 0, 0), (9, 0, 0)]] * 2), 0)
    assert read_image(tmp_path / "a.tif").mask.tolist() == [[False, True]] * 2


def test_hdf5_goes_by_ilastiks_axis_tags(tmp_path, volume):
    tags = json.dumps({"axes": [{"key": key} for key in "cxy"]})
    save_hdf5(tmp_path / "a.h5", volume, axistags=tags)
    np.testing.assert_array_equal(read_image(tmp_path / "a.h5/volume/data").data, volume.T)


def test_a_dicom_series_goes_by_its_positions(tmp_path, volume):
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for z, plane in enumerate(volume):
        image = SimpleITK.GetImageFromArray(plane)
        image.SetSpacing((0.5, 0.25))
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0020|0032": f"1\\2\\{3 * z}"}
        for tag, value in (tags | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            image.SetMetaData(tag, value)
        writer.SetFileName(tmp_path / "new.dcm")
        writer.Execute(image)
        (tmp_path / "new.dcm").rename(tmp_path / f"IM{9 - z}")
    image = read_image(tmp_path)
    assert (image.spacing, image.metadata["origin"]) == ((3, 0.25, 0.5), (0, 2, 1))
    np.testing.assert_array_equal(image.data, volume)
    (tmp_path / "IM8").unlink()
    with pytest.raises(InputError, match="3 to 6 mm apart"):
        read_image(tmp_path)


def test_every_vendors_file_reads_as_expected(real_data):
    folder = real_data / "formats_vendor"
    rows = [
        r for r in csv.DictReader((folder / "expected.csv").read_text().splitlines()) if r["sum"]
    ]
    assert rows
    for row in rows:
        file = ImageFile(folder / row["file"], Selection(time=0, series=0))
        image, facts = file.read(), describe(file)
        found = [
            image.n_channels,
            facts["time_points"],
            len(facts["series"]) or 1,
            facts["dtype"],
            image.unit or "",
        ]
        wanted = [row[name] for name in ("channels", "time_points", "series", "dtype", "unit")]
        assert list(map(str, found)) == wanted, row["file"]
        assert image.shape == tuple(map(int, row["shape"].split())), row["file"]
        spacing = [float(length) for length in row["spacing"].split()]
        assert list(image.spacing or []) == pytest.approx(spacing, rel=1e-5), row["file"]
        assert image.data.sum(dtype=float) == pytest.approx(float(row["sum"])), row["file"]
        box = tuple(slice(1, n - 1) if n > 2 else slice(1, 2) for n in image.shape)
        np.testing.assert_array_equal(copy(file).read(box).data, image.data[box])


def test_an_oblique_map_is_refused(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", np.ones((3, 4, 5), np.float32)) as file:
        file.header.cellb.gamma = 120
    with pytest.raises(InputError, match="not at right angles"):
        read_image(tmp_path / "a.mrc")
