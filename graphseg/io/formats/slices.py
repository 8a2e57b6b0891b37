"""A folder of 2D images, which are the slices of one volume in the natural order of their names."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...core.parallel import each
from ..imagefile import ImageFile
from ..registry import named_format
from ..stored import Key, Series, Stored
from . import tiff


def describe(path: Path, series: Series) -> Stored:
    """Describe the stack by its first slice. The others must be like it."""
    visible = (entry for entry in path.iterdir() if not entry.name.startswith("."))
    paths = sorted((p for p in visible if named_format(p) and p.is_file()), key=natural_order)
    if not paths:
        raise InputError(f"The folder {path} holds no images.")
    first = ImageFile(paths[0])
    if len(first.shape) != 2:
        raise InputError(
            f"{paths[0]} is not a 2D slice, so {path} is not one volume. To segment each file, "
            f"name them all: {path / '*'}"
        )
    _check_numbering(paths)
    stored = first.stored
    channels = "".join(axis for axis in "SC" if axis in stored.axes)[:1]

    def fetch(key: Key) -> NDArray[Any]:
        if not isinstance(key[0], slice):
            return _plane(paths[key[0]], first)[key[1:]]
        planes = each(lambda path: _plane(path, first)[key[1:]].copy(), paths[key[0]])
        return np.ma.stack(planes) if any(map(np.ma.is_masked, planes)) else np.array(planes)

    shape = (len(paths), *first.shape) + (stored.length("CS"),) * len(channels)
    return replace(
        stored,
        shape=shape,
        axes="ZYX" + channels,
        fetch=fetch,
        # ImageJ cannot tell a slice spacing of 1 from none.
        spacing={a: n for a, n in stored.spacing.items() if (a, n) != ("Z", 1.0)},
        seekable=True,
        chunks=(1, *shape[1:]),
        companions=paths,
        metadata={},
    )


def write(path: Path, image: Image) -> None:
    """Write one TIFF for each slice."""
    if image.ndim != 3:
        raise InputError("A folder of slices holds a volume. For an image, name a .tif file.")
    path.mkdir()
    for z, plane in enumerate(image.data):
        name = f"slice_{z:0{len(str(len(image.data)))}}.tif"
        tiff.write(path / name, replace(image, data=plane[None]))


def natural_order(path: Path) -> tuple[list[Any], str]:
    """Sort so that slice 2 comes before slice 10.

    Examples
    --------
    >>> [path.name for path in sorted(map(Path, ["z10.tif", "Z2.tif"]), key=natural_order)]
    ['Z2.tif', 'z10.tif']
    """
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if part.isdecimal() else part for part in parts], path.name


def _check_numbering(paths: list[Path]) -> None:
    """Refuse numbered names that are not one evenly spaced run."""
    names = [natural_order(path)[0] for path in paths]
    if len(paths) < 2 or all(len(name) == 1 for name in names):
        return
    for path, name in zip(paths, names, strict=True):
        if name[::2] != names[0][::2]:
            raise InputError(
                f"{paths[0]} and {path.name} differ in more than a number, so they may not be "
                "slices of one volume. Give each channel or series a folder of its own."
            )
    running = [
        run for run in zip(*(name[1::2] for name in names), strict=True) if len(set(run)) > 1
    ]
    if not running or len(set(running[0])) < len(paths):
        raise InputError(
            f"The names in {paths[0].parent} do not have one running number: {paths[0].name}, "
            f"{paths[1].name}, … {paths[-1].name}. Give each channel or time point a folder of "
            "its own."
        )
    # Beside the counter, a name may hold a time or a depth that steps unevenly.
    if all(len(set(np.diff(run))) > 1 for run in running):
        gap = int(np.argmax(np.diff(running[0])))
        raise InputError(
            f"Slices are missing between {paths[gap]} and {paths[gap + 1].name}. Add them; or if "
            "the slices are evenly spaced as they are, renumber them."
        )


def _plane(path: Path, first: ImageFile) -> NDArray[Any]:
    file = ImageFile(path)
    ours, theirs = ((f.shape, f.stored.length("CS"), f.stored.dtype.name) for f in (file, first))
    if ours != theirs:
        raise InputError(
            f"The slices differ in shape, channels or type: {path} has {ours}, and "
            f"{first.path.name} has {theirs}. Move out what is not part of the volume."
        )
    samples = file.samples()
    return samples if set("CS") & set(first.stored.axes) else samples[..., 0]
