"""Readers and writers beside the bare call of their library; commands, batches and tiled runs."""

import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import nibabel
import nrrd
import numpy as np
import pandas
import PIL.Image
import SimpleITK
import tifffile
import zarr
from skimage.measure import find_contours, label, marching_cubes

import graphseg as gs
from graphseg.io.writing import write_table

from . import inputs
from .memory import command
from .table import IMAGES, Job, Row

STACKS = (8, 8, 8), (32, 256, 256), (80, 512, 512)
PAINTED = (64, 64), *IMAGES[1:]
BATCHES = (2, 64, 64), (20, 64, 64), (200, 64, 64)
OUTLINED = (16, 16), (256, 256), (810, 810)
TILED = (16, 16, 16), (40, 160, 160), (160, 253, 253)

_folder, _numbers = TemporaryDirectory(), count()


def new_path(suffix):
    return Path(_folder.name, f"{next(_numbers)}{suffix}")


def repeated(make, shape):
    """Fill a large stack from copies of a few slices, which are sooner made."""
    few = make((min(shape[0], 8), *shape[1:])) if len(shape) == 3 else make(shape)
    return np.resize(few, shape + few.shape[len(shape) :])


def labels(shape):
    return repeated(lambda part: inputs.regions(part, 4).astype(np.uint8), shape)


def pixels(shape, channels=None):
    return repeated(lambda part: inputs.image(inputs.regions(part, 2), channels), shape)


def save_picture(path, data):
    PIL.Image.fromarray(data).save(path)


def load_picture(path):
    with PIL.Image.open(path) as picture:
        return np.array(picture)


def save_nifti(path, data):
    nibabel.save(nibabel.Nifti1Image(data.T, np.eye(4)), path)


def load_nifti(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def save_nrrd(path, data):
    nrrd.write(str(path), data, index_order="C", compression_level=1)


def save_metaimage(path, data):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(data), path, useCompression=True)


def load_metaimage(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


def save_netcdf(path, data):
    with netCDF4.Dataset(path, "w") as file:
        axes = [file.createDimension(*axis) for axis in zip("zyx", data.shape, strict=True)]
        file.createVariable("values", data.dtype, axes, zlib=True)[:] = data


def load_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return file["values"][:]


def save_zarr(path, data):
    zarr.create_array(path, data=data, chunks=(128,) * 3, zarr_format=2, overwrite=True)


def save_slices(path, data):
    path.mkdir()
    for z, plane in enumerate(data):
        tifffile.imwrite(path / f"{z:03}.tif", plane)


def load_slices(path):
    return tifffile.imread(sorted(path.iterdir()))


save_tiff = partial(tifffile.imwrite, photometric="minisblack")
save_ome_tiff = partial(save_tiff, compression="zlib", metadata={"axes": "ZYX"})

# For each format: its suffix, its library, how that saves and loads, and the shapes.
FORMATS = {
    "TIFF": (".tif", "tifffile", save_tiff, tifffile.imread, STACKS),
    "compressed OME-TIFF": (".ome.tif", "tifffile", save_ome_tiff, tifffile.imread, STACKS),
    "slices": ("/", "tifffile", save_slices, load_slices, STACKS),
    "PNG": (".png", "Pillow", save_picture, load_picture, IMAGES),
    "JPEG": (".jpg", "Pillow", save_picture, load_picture, IMAGES),
    "NIfTI": (".nii.gz", "nibabel", save_nifti, load_nifti, STACKS),
    "NRRD": (".nrrd", "pynrrd", save_nrrd, lambda path: nrrd.read(str(path)), STACKS),
    "MetaImage": (".mha", "SimpleITK", save_metaimage, load_metaimage, STACKS),
    "NetCDF": (".nc", "netCDF4", save_netcdf, load_netcdf, STACKS),
    "Zarr": (".zarr", "zarr", save_zarr, lambda path: zarr.open(path, mode="r")[:], STACKS),
    ".npy": (".npy", "NumPy", np.save, np.load, STACKS),
}


def reading(kind, shape, read=gs.read_image, make=pixels):
    suffix, _, save, load, _ = FORMATS[kind]
    save(path := new_path(suffix), make(shape))
    return Job(partial(read, path), peer=partial(load, path))


def writing(kind, shape):
    (suffix, _, save, *_), data = FORMATS[kind], labels(shape)
    return Job(
        lambda: gs.write_labels(f"{new_path('')}{suffix}", data),
        peer=lambda: save(new_path(suffix), data),
    )


def strokes(shape):
    """Give two classes of marks, in stripes three pixels wide that cover an eighth."""
    stripes = inputs.threads(shape, 16)
    return ((stripes == 0) + 2 * (stripes == 8)).astype(np.uint8)


def painted(shape, paper):
    """Paint red and blue strokes on a transparent layer, on white, or on a gray export."""
    gray, marks = pixels(shape), strokes(shape)
    layer = np.full((*shape, 4), 0 if paper == "transparent" else 255, np.uint8)
    if paper == "an export":
        layer[..., :3] = gray[..., None]
    layer[marks == 1], layer[marks == 2] = (0, 0, 255, 255), (255, 0, 0, 255)
    save_picture(path := new_path(".png"), layer)
    image = gs.Image(gray * np.uint16(16))
    return Job(partial(gs.read_scribbles, path, image), peer=partial(load_picture, path))


def meshes(shape):
    inside = inputs.regions(shape, 4, grain=3) == 3
    work = partial(gs.write_meshes, new_path(".vtk"), label(inside), overwrite=True)
    return Job(
        work, peer=partial(marching_cubes if len(shape) == 3 else find_contours, inside, 0.5)
    )


def table(shape):
    rows = pandas.DataFrame(np.random.default_rng(0).random(shape)).assign(image="well.tif")
    path = new_path(".csv")
    return Job(
        partial(write_table, path, rows, overwrite=True),
        peer=partial(rows.to_csv, path, index=False),
    )


def tiled(shape, n_classes=2):
    """Segment in tiles, and beside that the same volume whole."""
    data = inputs.image(inputs.regions(shape, n_classes), noise=0.3)
    model = gs.load_model("mixture").set_params(n_classes=n_classes)
    return Job(partial(model.predict, data, tile=128), peer=partial(model.predict, data))


def info(shape):
    save_tiff(path := new_path(".tif"), pixels(shape))
    script = f"import tifffile; data = tifffile.imread({str(path)!r}); data.min(), data.max()"
    peer = partial(subprocess.run, [sys.executable, "-c", script], check=True)
    return Job(partial(command, "info", path), peer=peer)


def batch(shape):
    data = pixels(shape)
    paths = [new_path(".png") for _ in data]
    for path, plane in zip(paths, data, strict=True):
        save_picture(path, plane)
    options = "-m", "mixture", "--classes", 2, "-o", f"{new_path('')}/", "--overwrite"
    work = partial(command, "segment", *paths, *options)
    return Job(work, peer=partial(work, "--threads", 1))


def objects(shape):
    """Give a lattice of discs or balls, twelve pixels apart."""
    axes = np.indices(shape, sparse=True)
    return label(sum((axis % 12 - 5.5) ** 2 for axis in axes) < 20)


def outlines(suffix, shape, read=False):
    data = objects(shape)
    gs.write_labels(path := new_path(suffix), data)
    write = partial(gs.write_labels, path, data, overwrite=True)
    return Job(partial(gs.read_labels, path) if read else write, data)


def tracking(shape):
    frames = np.stack([np.roll(objects(shape[1:]), t, axis=1) for t in range(shape[0])])
    return Job(partial(gs.objects.track, frames), frames)


def measuring(shape):
    save_tiff(image := new_path(".tif"), pixels(shape))
    save_tiff(labelled := new_path(".tif"), data := objects(shape).astype(np.uint32))
    return Job(partial(command, "measure", image, labelled), data)


def movie(shape):
    save_tiff(path := new_path(".tif"), data := pixels(shape), metadata={"axes": "TYX"})
    options = "--time", "all", "-m", "mixture", "--classes", 2, "-o", new_path(".tif")
    return Job(partial(command, "segment", path, *options, "--overwrite"), data)


def of_format(name, kind, prepare, **options):
    return Row(name, partial(prepare, kind, **options), FORMATS[kind][4], FORMATS[kind][1])


ROWS = [
    *(of_format(f"`read_image`, {kind}", kind, reading) for kind in FORMATS),
    of_format("`read_image`, RGB PNG", "PNG", reading, make=partial(pixels, channels=3)),
    of_format("`read_labels`, TIFF", "TIFF", reading, read=gs.read_labels, make=labels),
    of_format("`read_mask`, TIFF", "TIFF", reading, read=gs.read_mask, make=labels),
    of_format("`read_scribbles`, TIFF", "TIFF", reading, read=gs.read_scribbles, make=strokes),
    of_format("`read_scribbles`, gray PNG", "PNG", reading, read=gs.read_scribbles, make=strokes),
    *(
        Row(
            f"`read_scribbles`, colours on {paper}",
            partial(painted, paper=paper),
            PAINTED,
            "Pillow",
        )
        for paper in ("transparent", "white", "an export")
    ),
    *(of_format(f"`write_labels`, {kind}", kind, writing) for kind in FORMATS if kind != "JPEG"),
    Row("`write_meshes`, outlines", meshes, peer="find_contours"),
    Row("`write_meshes`, surfaces", meshes, ((8,) * 3, (48,) * 3, (103,) * 3), "marching_cubes"),
    *(
        Row(f"`{name}`, {kind}", partial(outlines, suffix, read=name == "read_labels"), OUTLINED)
        for name in ("write_labels", "read_labels")
        for kind, suffix in (("GeoJSON", ".geojson"), ("RoiSet", ".zip"))
    ),
    Row("`track`", tracking, ((2, 32, 32), (10, 256, 256), (25, 512, 512))),
    Row("`graphseg measure`", measuring),
    Row("`graphseg measure`, 3D", measuring, ((16,) * 3, (24, 128, 128), (60, 256, 256))),
    Row("`graphseg segment --time all`", movie, BATCHES),
    Row("a table", table, ((10, 10), (1000, 10), (10000, 10)), "pandas"),
    Row("`predict` in tiles, 2 classes", tiled, TILED, "whole"),
    Row("`predict` in tiles, 4 classes", partial(tiled, n_classes=4), TILED, "whole"),
    Row("`graphseg info`", info, STACKS, "a script on tifffile"),
    Row("`graphseg segment`, a batch", batch, BATCHES, "one core"),
]
