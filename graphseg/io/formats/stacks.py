"""One image from several files: a folder of slices, or a file for each channel."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...core.parallel import each
from ..colors import as_indices
from ..geometry import check_same_grid
from ..imagefile import AmbiguousAxesError, ImageFile
from ..registry import CONVERT, OUTLINES, named_format, split_name, visible_files
from ..stored import Key, Series, Stored, is_whole
from . import tiff

# A hyphen or a point is first taken to part two numbers, and only then to belong to one.
_NUMBERS = (r"(\d+)", r"([-+]?\d+(?:\.\d+)?)", r"(\d+(?:\.\d+)?)")
# What the word before the running number says that it counts. Wells and fields are no axis.
_COUNTERS = {
    "Z": "z|slice|sec|section|plane|layer|depth",
    "T": "t|tp|time|frame",
    "C": "ch|channel",
    "": "w|xy|well|pos|position|site|field|fov|tile",
}
_PLATE_COLUMNS = 24
# In nanometres: the light of fluorescence microscopy, and how close two channels' lines lie.
_WAVELENGTHS, _LINES_APART = (340, 850), 20
# Semivariances are shares of an image's variance. That of neighbouring slices is well below that
# of distant ones, even in serial sections; among unrelated images, the two are about equal.
_SILL_SHARE, _LEAST_CHANGE = 0.85, 0.02
_SILL_OF_FEW = 0.25  # Among two or three files none is distant, and this stands in.


def describe(path: Path, series: Series) -> Stored:
    """Describe the stack by its first slice. The others must be like it."""
    paths = image_files(path)
    first = ImageFile(paths[0])
    if len(first.shape) != 2 or first.stored.length("T") > 1:
        raise AmbiguousAxesError(
            f"{paths[0]} is not a 2D slice, so {path} is not one volume. {_each(path)}"
        )
    paths, axis, ambiguity = _arrange(paths)
    stored = first.stored
    channels = "".join(a for a in "SC" if a in stored.axes)[:1]
    palettes: Any = (ImageFile(path).stored.palette for path in paths)
    by_color = stored.palette is not None and not all(
        np.array_equal(own, stored.palette) for own in palettes
    )

    def plane(path: Path) -> NDArray[Any]:
        file = _open_slice(path, first)
        if by_color and file.stored.palette is not None:
            return file.stored.palette[as_indices(file.samples().data)]
        return file.samples() if channels else file.samples()[..., 0]

    def fetch(key: Key) -> NDArray[Any]:
        if not isinstance(key[0], slice):
            return plane(paths[key[0]])[key[1:]]
        return _stack(each(lambda path: plane(path)[key[1:]].copy(), paths[key[0]]), 0)

    if axis is None and _look_unrelated(paths, first):
        ambiguity = f"Neighbouring images in {path} are no more alike than distant ones."
    shape = (len(paths), *first.shape) + (stored.length("CS"),) * len(channels)
    if by_color:
        shape, channels, stored = (*shape, 4), "S", replace(stored, palette=None, alpha=True)
    remedy = f"{_each(path)} If they are slices, pass --axes ZYX{channels}; if channels, CYX."
    return replace(
        stored,
        shape=shape,
        axes=(axis or "Z") + "YX" + channels,
        fetch=fetch,
        # ImageJ cannot tell a slice spacing of 1 from none.
        spacing={a: n for a, n in stored.spacing.items() if (a, n) != ("Z", 1.0)},
        ambiguity=ambiguity and f"{ambiguity} {remedy}",
        seekable=True,
        chunks=(1, *shape[1:]),
        series=(),
        channel_names=stored.channel_names
        if channels
        else _distinguishing([split_name(p)[0] for p in paths]),
        companions=paths,
        metadata=_metadata(first),
    )


def describe_channels(files: Sequence[ImageFile]) -> Stored:
    """Describe files of one channel each as one image. Their names name the channels."""
    first = files[0]
    for file in files:
        check_same_grid(file.outline, first.outline)
        if file.stored.length("T") != first.stored.length("T"):
            raise InputError(f"{file.name} and {first.name} differ in their number of time points.")

    def channel(file: ImageFile, time: int, box: Any) -> NDArray[Any]:
        image = file.with_selection(time=time).read(None if is_whole(box) else box)
        values = image.data.reshape(*image.shape, -1)
        if (values != values[..., :1]).any() and np.count_nonzero(
            values.any(axis=tuple(range(image.ndim)))
        ) > 1:
            raise InputError(f"{file.name} has several channels, so it cannot be one of them.")
        return np.ma.masked_array(values.max(axis=-1), False if image.mask is None else ~image.mask)

    def fetch(key: Key) -> NDArray[Any]:
        if isinstance(key[0], slice):
            return _stack(
                [fetch((t, *key[1:])) for t in range(first.stored.length("T"))[key[0]]], 0
            )
        if isinstance(key[-1], slice):
            return _stack([channel(file, key[0], key[1:-1]) for file in files[key[-1]]], -1)
        return channel(files[key[-1]], key[0], key[1:-1])

    return Stored(
        (first.stored.length("T"), *first.shape, len(files)),
        np.result_type(*(file.stored.dtype for file in files)),
        f"T{first.space}C",
        fetch,
        spacing=first.stored.spacing,
        origin=first.stored.origin,
        unit=first.stored.unit,
        channel_names=_distinguishing([split_name(file.path)[0] for file in files]),
        seekable=all(file.stored.seekable for file in files),
        companions=[path for file in files for path in file.sources],
        metadata=first.stored.metadata,
    )


def write(path: Path, image: Image) -> None:
    """Write one TIFF for each slice."""
    if image.ndim != 3:
        raise InputError("A folder of slices holds a volume. For an image, name a .tif file.")
    path.mkdir()
    for z, plane in enumerate(image.data):
        name = f"slice_{z:0{len(str(len(image.data)))}}.tif"
        tiff.write(path / name, replace(image, data=plane[None]))


def image_files(folder: Path) -> list[Path]:
    """List a folder's images in natural order, or say why there are none."""
    files = visible_files(folder)
    if paths := sorted(
        (p for p in files if named_format(p) not in (None, OUTLINES)), key=natural_order
    ):
        return paths
    if files:
        raise InputError(
            f"The files in {folder}, such as {files[0].name}, are in a format that graphseg does "
            f"not read. {CONVERT}"
        )
    if any(entry.is_dir() for entry in folder.iterdir()):
        raise InputError(f"{folder} holds only folders. Name one, or all: {folder / '*'}")
    raise InputError(f"The folder {folder} is empty.")


def natural_order(path: Path, pattern: str = _NUMBERS[0]) -> list[Any]:
    """Part a name into text and numbers in turn, so that slice 2 sorts before slice 10.

    Examples
    --------
    >>> [path.name for path in sorted(map(Path, ["z10.tif", "Z2.tif"]), key=natural_order)]
    ['Z2.tif', 'z10.tif']
    """
    parts = re.split(pattern, split_name(path)[0].casefold())
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def _each(folder: Path) -> str:
    return f"To take each file as an image, name them all: {folder / '*'}."


def _arrange(paths: list[Path]) -> tuple[list[Path], str | None, str]:
    """Order the files by their running number. Give the axis that the names say, and any doubt."""
    if len(paths) == 1:
        return paths, "Z", ""
    for pattern in _NUMBERS:
        ordered = sorted(paths, key=lambda path: natural_order(path, pattern))
        names = [natural_order(path, pattern) for path in ordered]
        if any(name[::2] != names[0][::2] for name in names):
            continue
        runs = {i: run for i, run in enumerate(zip(*names, strict=True)) if len(set(run)) > 1}
        if runs and len(set(runs[min(runs)])) == len(paths):
            axis = _counted_axis(names[-1][min(runs) - 1], names[-1][min(runs)])
            if axis == "":
                return ordered, "", f"{ordered[0]} is named like a well or a field, not a slice."
            if axis is None and _are_wavelengths(runs[min(runs)]):
                return ordered, "", f"The numbers of {_some(ordered)} look like wavelengths."
            _check_steps(ordered, list(runs.values()))
            return ordered, axis, ""
    some = _some(paths)
    if len({tuple(natural_order(path)[::2]) for path in paths}) > 1:
        return paths, "", f"The names in {paths[0].parent} ({some}) differ in more than a number."
    return paths, "", f"The names in {paths[0].parent} ({some}) do not have one running number."


def _some(paths: list[Path]) -> str:
    return f"{paths[0].name}, {paths[1].name}, …"


def _are_wavelengths(numbers: tuple[float, ...]) -> bool:
    low, high = _WAVELENGTHS
    return low <= numbers[0] and numbers[-1] <= high and np.diff(numbers).min() >= _LINES_APART


def _counted_axis(before: str, last: float) -> str | None:
    """Give the axis that the text before a running number names: empty for none, or ``None``."""
    if re.search("(?<![a-z])(well)?[a-p]$", before) and last <= _PLATE_COLUMNS:
        return ""
    word = re.split("[^a-z]", before.rstrip(" _-.="))[-1]
    return next((axis for axis, words in _COUNTERS.items() if re.fullmatch(words, word)), None)


def _check_steps(paths: list[Path], runs: list[tuple[float, ...]]) -> None:
    # Beside the counter, a name may hold a time or a depth that steps unevenly.
    if not any(np.allclose(np.diff(run), run[1] - run[0], rtol=0.05) for run in runs):
        gap = int(np.argmax(np.diff(runs[0])))
        raise AmbiguousAxesError(
            f"Slices are missing between {paths[gap]} and {paths[gap + 1].name}. Add them; or if "
            f"the slices are evenly spaced as they are, renumber them. {_each(paths[0].parent)}"
        )


def _look_unrelated(paths: list[Path], first: ImageFile) -> bool:
    """Tell whether neighbouring files differ in structure about as much as distant ones do.

    This is a variogram across the files. Subtracting two files removes the layout that they share,
    and the covariance of adjacent rows of the difference leaves out their noise.
    """

    @cache
    def standardised(index: int) -> NDArray[Any]:
        plane = np.nan_to_num(_open_slice(paths[index], first).middle().mean(axis=-1, dtype="f4"))
        return (plane - plane.mean()) / (plane.std() or 1)

    def semivariance(lag: int) -> NDArray[Any]:
        """Give that of the structure, and that of structure and noise together."""
        places = np.unique(np.linspace(0, len(paths) - lag - 1, 5).round().astype(int)).tolist()
        changes = (standardised(i + lag) - standardised(i) for i in places)
        return np.median([(np.mean(d[1:] * d[:-1]), np.mean(d * d)) for d in changes], axis=0) / 2

    if first.shape[0] < 2:
        return False
    near, with_noise = semivariance(1)
    if near <= max(with_noise / 4, _LEAST_CHANGE):
        return False
    far = semivariance(max(2, len(paths) // 2))[0] if len(paths) > 2 else np.inf
    return bool(near > _SILL_SHARE * (far if len(paths) > 3 else min(far, _SILL_OF_FEW)))


def _open_slice(path: Path, first: ImageFile) -> ImageFile:
    file = ImageFile(path)
    ours, theirs = (
        (
            f.shape,
            f.stored.length("CS"),
            "a palette" if f.stored.palette is not None else f.stored.dtype.name,
        )
        for f in (file, first)
    )
    if ours != theirs:
        raise InputError(
            f"The slices differ in shape, channels or type: {path} has {ours}, and "
            f"{first.path.name} has {theirs}. Move out what is not part of the volume."
        )
    return file


def _metadata(first: ImageFile) -> dict[str, Any]:
    """Only the slices that graphseg wrote say where the whole volume lies."""
    metadata = first.stored.metadata
    return (
        {"affine": metadata["affine"]}
        if first.format.name == "TIFF" and "affine" in metadata
        else {}
    )


def _stack(parts: list[NDArray[Any]], axis: int) -> NDArray[Any]:
    if any(map(np.ma.is_masked, parts)):
        return np.ma.stack(parts, axis)
    return np.stack([np.ma.getdata(part) for part in parts], axis)


def _distinguishing(stems: list[str]) -> list[str]:
    """Drop the words that all the names share.

    Examples
    --------
    >>> _distinguishing(["A01_dapi_raw", "A01_gfp_raw"])
    ['dapi', 'gfp']
    """
    words = [re.split(r"[\s_.-]+", stem) for stem in stems]
    shared = set.intersection(*map(set, words))
    return ["_".join(word for word in own if word not in shared) for own in words]
