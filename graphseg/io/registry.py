"""The file formats, and which of them a path names."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from ..core.errors import InputError
from ..core.extras import require

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Format:
    """A file format.

    It has a module in `formats`, suffixes, the bytes that its files begin with, and perhaps a
    library that comes with an extra.
    """

    name: str
    module_name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    library: str = ""
    extra: str = ""

    @property
    def module(self) -> ModuleType:
        """The module that reads and writes this format."""
        self.check_installed()
        return import_module(f"{__package__}.formats.{self.module_name}")

    def check_installed(self) -> None:
        """Say how to install the format's library, if it is an extra that is missing."""
        if self.library:
            require(self.library, self.extra, self.name)


TIFF = Format(
    "TIFF",
    "tiff",
    (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf", ".tf8", ".lsm"),
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
)
PNG = Format("PNG", "picture", (".png",), (b"\x89PNG",))
JPEG = Format("JPEG", "picture", (".jpg", ".jpeg"), (b"\xff\xd8\xff",))
NIFTI = Format("NIfTI", "nifti", (".nii.gz", ".nii"))
NRRD = Format("NRRD", "nrrd", (".nrrd", ".nhdr"), (b"NRRD",))
METAIMAGE = Format("MetaImage", "metaimage", (".mha", ".mhd"), (), "SimpleITK", "metaimage")
NETCDF = Format("NetCDF", "netcdf", (".nc", ".nc4"), (b"CDF", b"\x89HDF"), "netCDF4", "netcdf")
ZARR = Format("OME-Zarr", "omezarr", (".ome.zarr", ".zarr"), (), "zarr", "large")
NPY = Format("NumPy", "npy", (".npy",), (b"\x93NUMPY",))
SLICES = Format("a folder of slices", "slices", ())
FORMATS = (TIFF, PNG, JPEG, NIFTI, NRRD, METAIMAGE, NETCDF, ZARR, NPY)

_BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes}
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def split_name(path: PathLike) -> tuple[str, str]:
    """Part a file's name into its stem and its suffix, which is empty unless it is a known one.

    Examples
    --------
    >>> split_name("scans/day.1.NII.gz")
    ('day.1', '.nii.gz')
    """
    name = Path(path).name
    suffix = max(filter(name.lower().endswith, _BY_SUFFIX), key=len, default="")
    return name[: len(name) - len(suffix)], suffix


def named_format(path: PathLike) -> Format | None:
    """Give the format that a path's suffix stands for."""
    return _BY_SUFFIX.get(split_name(path)[1])


def is_zarr(path: Path) -> bool:
    """Tell whether a folder is a Zarr store."""
    return any((path / mark).is_file() for mark in _ZARR_MARKS)


def format_to_read(path: Path) -> Format:
    """Give the format of an existing file, or say what is wrong with the file."""
    kind = named_format(path)
    if path.is_dir():
        return ZARR if kind is ZARR or is_zarr(path) else SLICES
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    with path.open("rb") as file:
        head = file.read(8)
    if not head:
        raise InputError(f"{path} is empty (0 bytes). Copy or save it again.")
    actual = next((f for f in FORMATS if head.startswith(f.signatures)), None)
    if actual not in (kind, None) and actual is not NETCDF:  # Other formats are HDF5 too.
        raise InputError(
            f"{path} has the wrong suffix: it is a {actual.name} file. "
            f"Rename it to end in {actual.suffixes[0]}."
        )
    if kind is None:
        known = ", ".join(f.suffixes[0] for f in FORMATS)
        raise InputError(f"{path} has a suffix that graphseg does not read. It reads {known}.")
    if kind.signatures and actual is not kind:
        raise InputError(f"{path} is not a {kind.name} file, despite its suffix. Save it again.")
    return kind
