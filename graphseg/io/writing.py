"""Write labels, maps and tables; and check first that an output will destroy nothing."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.atomic import atomic_path
from ..core.checks import as_integer_array, as_real_array, check_shape
from ..core.errors import InputError
from ..core.image import Image, as_image
from .registry import (
    FORMATS,
    JPEG,
    NIFTI,
    NPY,
    OUTLINES,
    PNG,
    SLICES,
    TIFF,
    ZARR,
    Format,
    PathLike,
    is_zarr,
    named_format,
    split_name,
)

FRAME_FORMATS = (TIFF, NIFTI, ZARR, NPY, OUTLINES)


def write_labels(
    path: PathLike,
    labels: ArrayLike,
    like: Image | None = None,
    *,
    colors: ArrayLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write labels, whole or not at all, in the smallest integer type that holds them.

    Parameters
    ----------
    path : str or path
        Its suffix gives the format: ``.tif``, ``.ome.tif``, ``.png``, ``.nii``, ``.nii.gz``,
        ``.nrrd``, ``.mha``, ``.nc``, ``.ome.zarr`` or ``.npy``; or outlines, as QuPath's
        ``.geojson`` or ImageJ's ``.zip``. A path that ends in a slash becomes a folder of slices.
    labels : array_like of int
        With one axis more than ``like``, the first is time.
    like : Image, optional
        The image that was segmented. The labels take its spacing, unit and position.
    colors : (n, 3) array_like of uint8, optional
        The colour of each value from 0, for a PNG's palette or a TIFF's colour table.
    overwrite : bool, optional
        Whether an existing file may be replaced. The file of ``like`` never is.
    """
    values = as_integer_array(labels, "The labels")
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    _write(path, values.astype(label_dtype(low, high), copy=False), like, overwrite, colors)


def write_map(
    path: PathLike, values: ArrayLike, like: Image | None = None, *, overwrite: bool = False
) -> None:
    """Write one real number for each pixel, as float32.

    Parameters
    ----------
    values : array_like
        Such as a probability or a bias field.
    path, like, overwrite
        As for `write_labels`.
    """
    _write(path, as_real_array(values, "The map").astype(np.float32), like, overwrite, None)


def label_dtype(low: int, high: int) -> np.dtype[Any]:
    """Give the smallest type, of those that viewers open, that holds ``low`` to ``high``."""
    kinds = ("u1", "u2", "u4", "u8") if low >= 0 else ("i2", "i4", "i8")
    return next(np.dtype(k) for k in kinds if np.iinfo(k).min <= low and high <= np.iinfo(k).max)


def format_to_write(
    path: PathLike, ndim: int = 2, real: bool = False, frames: bool = False
) -> Format:
    """Give the format of an output, or say why it cannot hold labels (or ``real`` numbers)."""
    kind, suffix = named_format(path), split_name(path)[1]
    if frames and kind not in FRAME_FORMATS:
        raise InputError(f"Cannot write a time series to {path}. Use .tif, .nii.gz or .ome.zarr.")
    if real and kind is OUTLINES:
        raise InputError(f"Cannot write {path}: outlines hold no real numbers. Use .tif.")
    if kind is None and os.fspath(path).endswith(("/", os.sep)):
        return SLICES
    if kind is JPEG:
        raise InputError(
            f"Cannot write {path}: JPEG is lossy and changes values. Use .png or .tif."
        )
    if kind is None or suffix not in kind.written:
        known = ", ".join(f.written[0] for f in FORMATS if f.written)
        raise InputError(f"Cannot write {path}: its suffix must be one of {known}.")
    if kind is PNG and (ndim != 2 or real):
        held = "real numbers" if real else f"{ndim}D labels"
        raise InputError(f"Cannot write {path}: a PNG cannot hold {held}. Use .tif or .nii.gz.")
    return kind


def _write(
    path: PathLike, values: NDArray[Any], like: Image | None, overwrite: bool, colors: Any
) -> None:
    if like is not None and not isinstance(like, Image):
        raise InputError("like must be an Image, from read_image or gs.Image(array, spacing=...).")
    like = as_image(Image(values) if like is None else like)
    frames = values.ndim == like.ndim + 1
    check_shape(values[0] if frames else values, like.shape, "The array to write", "its image")
    kind = format_to_write(path, like.ndim, values.dtype.kind == "f", frames)
    check_outputs([path], like.metadata.get("sources", ()), overwrite)
    metadata = {**like.metadata, "colors": colors}
    # What is written has no channels, so that axis of the Image holds the frames.
    image = replace(
        like, data=values, channel_axis=0 if frames else None, mask=None, metadata=metadata
    )
    with atomic_path(path, overwrite=overwrite) as scratch:
        try:
            kind.module.write(scratch, image)
        except (OSError, RuntimeError) as error:
            # Not every library passes the system's reason on.
            reason = getattr(error, "strerror", None) or "it came out short; the disk may be full"
            raise OSError(reason) from error
        set_aside(Path(path), scratch.with_name(f"{scratch.name}.old"))


if TYPE_CHECKING:
    import pandas

# A spreadsheet runs what begins like a formula, and rewrites 007, 1e5 or 3-4 as a number or date.
_REWRITTEN = re.compile(r"\s*[=+\-@]|[\t\r]|[\d\s.,:/%eE+\-]+$")


def write_table(path: PathLike, table: "pandas.DataFrame", *, overwrite: bool = False) -> None:
    """Write a CSV file that a spreadsheet opens as it was meant."""
    with atomic_path(path, overwrite=overwrite) as scratch:
        spreadsheet_safe(table).to_csv(
            scratch, index=False, errors="backslashreplace", compression=None
        )


def spreadsheet_safe(table: "pandas.DataFrame") -> "pandas.DataFrame":
    """Put an apostrophe before text that a spreadsheet would not keep as text."""
    table = table.rename(columns=as_text)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(as_text)
    return table


def as_text(cell: Any) -> Any:
    """Give a cell as `write_table` writes it."""
    return f"'{cell}" if isinstance(cell, str) and _REWRITTEN.match(cell) else cell


def check_outputs(
    outputs: Iterable[PathLike | None],
    inputs: Iterable[PathLike | None],
    overwrite: bool,
    new_folders: Iterable[Path] = (),
) -> None:
    """Refuse an output that is an input or another output, exists, or cannot be written.

    ``None`` entries are skipped. ``new_folders`` are those that the caller is about to make.
    """
    promised = {p for folder in new_folders for p in (folder.resolve(), *folder.resolve().parents)}
    sources = _identities(path for path in inputs if path is not None)
    seen: set[Path] = set()
    for path in outputs:
        if path is not None:
            _check_spares_inputs(path, sources)
            _check_folder(path, promised)
            _check_place(path, overwrite)
            if Path(path).resolve() in seen:
                raise InputError(f"Two outputs are both named {path}. Give each its own name.")
            seen.add(Path(path).resolve())


def check_suffix(path: PathLike | None, suffixes: Sequence[str]) -> None:
    """Refuse an output whose name does not say one of these formats."""
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its suffix must be {' or '.join(suffixes)}.")


def set_aside(path: Path, place: Path) -> None:
    """Move an old Zarr store out of the way, since only a file can be replaced in one step."""
    if is_zarr(path):
        path.resolve().rename(place)


def _identities(paths: Iterable[PathLike]) -> dict[tuple[int, int] | Path, PathLike]:
    """Key each input by its inode, which sees through links and case, and by its folders."""
    known: dict[tuple[int, int] | Path, PathLike] = {}
    for path in filter(os.path.exists, paths):
        known[_inode(Path(path))] = path
        known |= dict.fromkeys(Path(path).resolve().parents, path)
    return known


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_spares_inputs(path: PathLike, sources: dict[tuple[int, int] | Path, PathLike]) -> None:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, and graphseg writes local files. Give a path.")
    target = Path(path).resolve()
    # An output inside an input's folder of slices, or its Zarr store, would change that input.
    for key in [target, *(_inode(p) for p in (target, *target.parents) if p.exists())]:
        if key in sources:
            raise InputError(
                f"Writing {path} would change the input {sources[key]}. Choose another output."
            )


def _check_folder(path: PathLike, promised: set[Path]) -> None:
    folder = Path(path).resolve().parent
    while folder in promised and not folder.exists():
        folder = folder.parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")


def _check_place(path: PathLike, overwrite: bool) -> None:
    target = Path(path).resolve()
    if target.is_dir() and not is_zarr(target):
        if any(target.iterdir()) or target.suffix not in ("", ".zarr"):
            raise InputError(f"Cannot write {path}: it is a folder. Choose another output.")
    elif target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another output.")
    elif target.exists() and not overwrite:
        raise InputError(
            f"{path} exists already. To replace it, pass --overwrite (overwrite=True in Python)."
        )
