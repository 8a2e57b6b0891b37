"""The file formats, and which of them a path names."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from ..core.errors import InputError, require

if TYPE_CHECKING:
    from .stored import Series, Stored

PathLike: TypeAlias = str | os.PathLike[str]

CONVERT = (
    "Convert it to OME-TIFF, as Fiji's Bio-Formats Exporter and the bfconvert command do, or "
    "export a TIFF from the program that made it."
)


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes
    ----------
    reader : str
        Its module in `formats`; and after a dot its function there, if that is not ``describe``.
    signatures : tuple of bytes
        What its files hold at ``offset``.
    library, extra : str
        The modules that it needs, and the extra that installs them.
    written : tuple of str
        The suffixes under which it is written too.
    """

    name: str
    reader: str
    suffixes: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    library: str = ""
    extra: str = ""
    written: tuple[str, ...] = ()
    offset: int = 0

    @property
    def module(self) -> ModuleType:
        """The module that reads and writes this format."""
        self.check_installed()
        return import_module(f"{__package__}.formats.{self.reader.partition('.')[0]}")

    @property
    def describe(self) -> Callable[[Path, "Series"], "Stored"]:
        """The function that reads a file's header."""
        return vars(self.module)[self.reader.partition(".")[2] or "describe"]

    def check_installed(self) -> None:
        """Say how to install the format's library, if it is an extra that is missing."""
        for library in self.library.split():
            require(library, self.extra, self.name)

    def is_signed(self, head: bytes) -> bool:
        """Tell whether a file's first bytes bear this format's signature."""
        return head.startswith(self.signatures, self.offset)


_TIFFS = (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf", ".tf8")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NIFTIS, _NETCDFS, _ZARRS = (".nii.gz", ".nii"), (".nc", ".nc4"), (".ome.zarr", ".zarr")

TIFF = Format("TIFF", "tiff", (*_TIFFS, ".lsm", ".svs"), _TIFF_SIGNATURES, written=_TIFFS)
PNG = Format("PNG", "picture.describe_png", (".png",), (b"\x89PNG",), written=(".png",))
JPEG = Format("JPEG", "picture", (".jpg", ".jpeg", ".jfif"), (b"\xff\xd8\xff",))
BMP = Format("BMP", "picture", (".bmp",), (b"BM",))
NIFTI = Format("NIfTI", "nifti", _NIFTIS, written=_NIFTIS)
ANALYZE = Format("Analyze", "nifti", (".hdr", ".img", ".hdr.gz", ".img.gz"))
MGH = Format("MGH", "nifti", (".mgz", ".mgh"))
NRRD = Format("NRRD", "nrrd", (".nrrd", ".nhdr"), (b"NRRD",), written=(".nrrd",))
METAIMAGE = Format("MetaImage", "itk", (".mha", ".mhd"), (), "SimpleITK", "metaimage", (".mha",))
DICOM = Format("DICOM", "itk.describe_dicom", (".dcm", ".dicom", ".ima"), (), "SimpleITK", "dicom")
NETCDF = Format("NetCDF", "netcdf", _NETCDFS, (b"CDF", b"\x89HDF"), "netCDF4", "netcdf", _NETCDFS)
HDF5 = Format("HDF5", "hdf5", (".h5", ".hdf5", ".hdf"), (b"\x89HDF",), "h5py", "hdf5")
ZARR = Format("OME-Zarr", "omezarr", _ZARRS, (), "zarr", "large", _ZARRS)
NPY = Format("NumPy", "npy", (".npy",), (b"\x93NUMPY",), written=(".npy",))
CZI = Format("CZI", "vendors.describe_czi", (".czi",), (b"ZISRAW",), "czifile", "microscopes")
ND2 = Format("ND2", "vendors.describe_nd2", (".nd2",), (), "nd2", "microscopes")
LIF = Format("LIF", "vendors.describe_lif", (".lif",), (), "liffile", "microscopes")
MRC = Format(
    "MRC",
    "vendors.describe_mrc",
    (".mrc", ".map", ".rec"),
    (b"MAP",),
    "mrcfile",
    "microscopes",
    offset=208,
)
_OUTLINES = (".geojson", ".zip")
OUTLINES = Format(
    "Outlines", "outlines", (*_OUTLINES, ".roi"), (), "shapely roifile", "outlines", _OUTLINES
)
NDTIFF = Format("NDTiff", "tiff.describe_ndtiff")
SLICES = Format("a folder of slices", "stacks")
CHANNELS = Format("a file for each channel", "stacks")
FORMATS = (
    *(TIFF, PNG, JPEG, BMP, NIFTI, ANALYZE, MGH, NRRD, METAIMAGE, DICOM),
    *(NETCDF, HDF5, ZARR, NPY, CZI, ND2, LIF, MRC, OUTLINES),
)

_BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes}
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_ANALYZE_SIZES = tuple(n.to_bytes(4, order) for n in (348, 540) for order in ("little", "big"))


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


def holds_outlines(path: PathLike) -> bool:
    """Tell whether a file of labels is QuPath's or ImageJ's outlines."""
    is_named = named_format(path) is OUTLINES or Path(path).suffix.lower() == ".json"
    return is_named and Path(path).is_file()


def is_zarr(path: Path) -> bool:
    """Tell whether a folder is a Zarr store."""
    return any((path / mark).is_file() for mark in _ZARR_MARKS)


def visible_files(folder: Path) -> list[Path]:
    """List a folder's files, without the hidden ones that systems and programs leave."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith(".") and p.is_file())


def format_to_read(path: Path) -> Format:
    """Give the format of an existing file or folder, or say what is wrong with it."""
    if path.is_dir():
        return _folder_format(path)
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    kind, head = named_format(path), _head(path)
    if not head:
        raise InputError(f"{path} is empty (0 bytes). Copy or save it again.")
    if kind in (None, ANALYZE, DICOM) and _is_dicom(head):
        return DICOM
    if kind is OUTLINES and path.suffix.lower() != ".zip":
        raise InputError(f"{path} holds outlines, which are read as labels and not as an image.")
    if kind in (None, OUTLINES) or (kind is ANALYZE and not _has_analyze_header(path)):
        raise InputError(f"{path} is in a format that graphseg does not read. {CONVERT}")
    assert kind
    if kind is ANALYZE or kind.is_signed(head):
        return kind
    if actual := next((f for f in (TIFF, PNG, JPEG, NRRD, NPY) if f.is_signed(head)), None):
        raise InputError(
            f"{path} has the wrong suffix: it is a {actual.name} file. "
            f"Rename it to end in {actual.suffixes[0]}."
        )
    if kind.signatures:
        raise InputError(f"{path} is not a {kind.name} file, despite its suffix. {CONVERT}")
    return kind


def _folder_format(folder: Path) -> Format:
    if named_format(folder) is ZARR or is_zarr(folder):
        return ZARR
    if (folder / "NDTiff.index").is_file():
        return NDTIFF
    files = visible_files(folder)
    kinds = set(map(named_format, files))
    if DICOM in kinds or (kinds == {None} and any(_is_dicom(_head(p)) for p in files[:20])):
        return DICOM
    return SLICES


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _is_dicom(head: bytes) -> bool:
    return head.startswith(b"DICM", 128)


def _has_analyze_header(path: Path) -> bool:
    """ENVI, Radiance and disk images have the same suffixes."""
    stem, suffix = split_name(path)
    header = path.with_name(
        stem + path.name[len(stem) :].replace("img", "hdr").replace("IMG", "HDR")
    )
    return header.is_file() and (suffix.endswith(".gz") or _head(header).startswith(_ANALYZE_SIZES))
