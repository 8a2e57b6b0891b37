import netCDF4
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from scipy.spatial.transform import Rotation

from graphseg import InputError, read_image, read_mask, write_labels
from graphseg.io.geometry import METRES, affine_of

VOLUME = np.ones((6, 7, 8), np.uint8)
AFFINE = nibabel.affines.from_matvec(np.diag([0.5, 0.6, 2]), (10, 20, 30))
OBLIQUE = nibabel.affines.from_matvec(Rotation.from_rotvec([0.2, -0.4, 1]).as_matrix()) @ AFFINE
PER_CM = {"resolution": (1e4 / 0.65,) * 2, "resolutionunit": "CENTIMETER", "metadata": None}
TARGETS = [".tif", ".ome.tif", ".nii.gz", ".nrrd", ".mha", ".nc", ".ome.zarr"]


def save_nifti(path, affine=OBLIQUE, unit="mm", data=VOLUME, qform=None):
    scan = nibabel.Nifti1Image(data, affine)
    scan.header.set_xyzt_units(unit)
    if affine is None:
        scan.header.set_zooms((0.5, 0.6, 2))
    if qform is not None:
        scan.set_qform(qform, "scanner")
    scan.to_filename(path)


def save_itk(path, data=VOLUME, times=1):
    image = SimpleITK.GetImageFromArray(data)
    image.SetSpacing((0.5, 0.6, 2))
    image.SetOrigin((10, 20, 30))
    SimpleITK.WriteImage(SimpleITK.JoinSeries([image] * times) if times > 1 else image, path)


def save_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, n, step, unit in ("z", 6, 0.002, "km"), ("y", 7, -3, "m"), ("x", 8, 4, "m"):
            file.createDimension(name, n)
            file.createVariable(name, "f8", name).units = unit
            file[name][:] = step * (5 + np.arange(n))
        file.createVariable("v", "i2", tuple("zyx"))[:] = VOLUME


IMAGEJ = {"axes": "ZYX", "spacing": 3.0, "unit": "nm", "xorigin": -8.0, "zorigin": 2.0}
IN_MICRONS = {"space": "RAS", "space directions": OBLIQUE[:3, :3].T, "space units": ["um"] * 3}
MINS = {"spacings": [0.5, 0.6, 2], "axis mins": [10, 20, 30]}
# Files whose whole geometry ITK reads.
MEDICAL = {
    "oblique.nii": save_nifti,
    "microns.nii": lambda path: save_nifti(path, unit="micron"),
    "metres.nii": lambda path: save_nifti(path, unit="meter"),
    "no_transform.nii": lambda path: save_nifti(path, None),
    "one_slice.nii": lambda path: save_nifti(path, None, data=VOLUME[..., :1]),
    "two_forms.nii": lambda path: save_nifti(path, qform=AFFINE),
    "a.mha": save_itk,
    "series.nrrd": lambda path: save_itk(path, times=2),
    "cells.nrrd": lambda path: nrrd.write(str(path), VOLUME, MINS),
    "nodes.nrrd": lambda path: nrrd.write(str(path), VOLUME, MINS | {"centerings": ["node"] * 3}),
    "backwards.nrrd": lambda path: nrrd.write(str(path), VOLUME, {"spacings": [-0.5, 0.6, 2]}),
}
# Files of which it reads the pixel size.
PLANES = {
    "per_cm.tif": lambda path: tifffile.imwrite(path, VOLUME[0], **PER_CM),
    "itk.tif": lambda path: save_itk(path, VOLUME[0]),
    "itk.png": lambda path: save_itk(path, VOLUME[0]),
}
SOURCES = {
    **MEDICAL,
    **PLANES,
    "microns.nrrd": lambda path: nrrd.write(str(path), VOLUME, IN_MICRONS),
    "imagej.tif": lambda path: tifffile.imwrite(
        path, VOLUME, imagej=True, resolution=(4, 2), metadata=IMAGEJ
    ),
    "a.nc": save_netcdf,
}


def by_itk(path):
    image = SimpleITK.ReadImage(path)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    return [*image.GetSize()[:3], *image.GetSpacing()[:3], *image.GetOrigin()[:3], *direction.flat]


def in_metres(image):
    return METRES[image.unit or "mm"] * affine_of(image)[:3, [*range(image.ndim), 3]]


def label(folder, source, suffix):
    SOURCES[source](folder / source)
    image = read_image(folder / source, time=0)
    write_labels(folder / f"labels{suffix}", np.ones(image.shape, int), image)
    return image, folder / f"labels{suffix}"


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("suffix", TARGETS)
def test_geometry_survives_every_pair_of_formats(tmp_path, source, suffix):
    image, path = label(tmp_path, source, suffix)
    assert read_mask(path, image).all()
    if (source, suffix) not in (("two_forms.nii", ".nrrd"), ("two_forms.nii", ".mha")):
        labels, expected = read_image(path), in_metres(image)
        np.testing.assert_allclose(in_metres(labels), expected, atol=1e-6 * np.abs(expected).max())
        assert labels.unit == image.unit or (suffix == ".nii.gz" and image.unit == "nm")


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        *((source, suffix) for source in [*MEDICAL, *PLANES] for suffix in TARGETS[2:5]),
        *((source, suffix) for source in PLANES for suffix in (".tif", ".ome.tif", ".png")),
        ("microns.nrrd", ".nrrd"),
        ("microns.nrrd", ".mha"),
    ],
)
def test_itk_lays_the_labels_over_their_image(tmp_path, source, suffix):
    path = label(tmp_path, source, suffix)[1]
    assert by_itk(path) == pytest.approx(by_itk(tmp_path / source), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_a_coronal_slice_keeps_its_direction(tmp_path, suffix):
    save_nifti(tmp_path / "a.nii", AFFINE[[0, 2, 1, 3]], data=VOLUME[..., 0])
    image = read_image(tmp_path / "a.nii")
    write_labels(tmp_path / f"a{suffix}", image.data, image)
    corner = SimpleITK.ReadImage(tmp_path / f"a{suffix}").TransformIndexToPhysicalPoint((2, 5, 0))
    assert corner == pytest.approx((-11, -30, 23))


@pytest.mark.parametrize(
    "description", ["ImageJ=1.53c\nimages=1\nunit=um\n", "ImageJ=\nhyperstack=true\nimages=1", None]
)
def test_a_resolution_per_centimetre(tmp_path, description):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], description=description, **PER_CM)
    image = read_image(tmp_path / "a.tif")
    assert (image.spacing, image.unit) == (pytest.approx((0.65, 0.65)), "um")


def test_a_scans_resolution_and_a_maps_tags_are_handed_on(tmp_path):
    tags = [(33550, "d", 3, (30, 30, 0)), (34737, "s", 0, "WGS 84|")]
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], resolution=(300, 300), extratags=tags)
    write_labels(tmp_path / "b.tif", VOLUME[0], read_image(tmp_path / "a.tif"))
    assert by_itk(tmp_path / "b.tif") == by_itk(tmp_path / "a.tif")
    assert read_image(tmp_path / "b.tif").spacing is None
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert [file.pages[0].tags.valueof(tag[0]) for tag in tags] == [tag[3] for tag in tags]


@pytest.mark.parametrize(("step", "unit"), [(2e6, "pm"), (2e4, "Å"), (2e-3, "mm")])
def test_each_axis_has_its_own_unit(tmp_path, step, unit):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": step}
    metadata = {"axes": "ZYX", **sizes, "PhysicalSizeZUnit": unit}
    tifffile.imwrite(tmp_path / "a.ome.tif", VOLUME, metadata=metadata)
    assert read_image(tmp_path / "a.ome.tif").spacing == (2, 0.5, 0.5)


def test_a_level_of_a_pyramid_has_its_own_spacing(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    levels = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, n, n]}]}
        for n in (1, 2)
    ]
    for n in 1, 2:
        group.create_array(str(n), data=VOLUME[:3, ::n, ::n])
    axes = [{"name": "c", "type": "channel"}, {"name": "y"}, {"name": "x"}]
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": levels}]}
    image = read_image(tmp_path / "a.zarr" / "2")
    assert (image.shape, image.n_channels, image.spacing) == ((4, 4), 3, (2, 2))


def test_a_spacing_stays_with_its_axis_when_that_is_renamed(tmp_path):
    SOURCES["imagej.tif"](tmp_path / "a.tif")
    image = read_image(tmp_path / "a.tif", axes="YZX")
    assert (image.shape, image.spacing) == ((7, 6, 8), (0.5, 3, 0.25))
    save_nifti(tmp_path / "a.nii", data=np.stack([VOLUME] * 2, -1))
    assert read_image(tmp_path / "a.nii", axes="XYZC").n_channels == 2
    with pytest.raises(InputError, match="order XYZT"):
        read_image(tmp_path / "a.nii", axes="ZYXC")


def test_each_of_a_nrrds_world_axes_has_its_own_unit(tmp_path):
    header = {
        "space": "LPS",
        "space directions": np.diag([1, 1, 500.0]),
        "space units": ["um", "um", "nm"],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), VOLUME, header)
    assert read_image(tmp_path / "a.nrrd").spacing == (0.5, 1, 1)
