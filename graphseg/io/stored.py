"""What a format's module says about a file, before any pixel is read."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, unknown_name
from ..core.image import Image

Box: TypeAlias = tuple[slice, ...]
Key: TypeAlias = tuple[int | slice, ...]
Series: TypeAlias = int | str | None

# For each TIFF or EXIF orientation but the upright one, the stored axes that run backwards.
MIRRORED = {2: "X", 3: "XY", 4: "Y", 5: "", 6: "Y", 7: "XY", 8: "X"}
TRANSPOSED = (5, 6, 7, 8)


@dataclass(frozen=True)
class Stored:
    """One array in a file, in the file's own order of axes.

    Attributes
    ----------
    axes : str
        A letter for each axis: Z, Y, X, T (time), C (channels), S (the samples of a colour
        pixel), P (stage positions, until `at_position` picks one), or Q where the file does not
        say.
    fetch : callable
        Reads the part that a key picks, one index or slice for each axis. Where it gives a
        masked array, the masked entries are fill values.
    spacing, origin : mapping
        The pixel size, and the first pixel's position, along the axes for which the file gives
        them: by letter, or by number for an axis that has none.
    color : str
        What the samples are, if not gray or RGB: ``"cmyk"``, ``"ycbcr"``, ``"inverted"`` (0 is
        white), or ``"channels"`` for anything else.
    alpha : bool
        Whether the last sample is opacity.
    palette : (n, 4) ndarray of uint8, optional
        The colour and opacity of each value.
    no_data : float, optional
        The value that the file declares to mean "no data".
    lossy : bool
        Whether the compression has changed the values.
    channel_names : sequence of str
        The channels' names, where the file gives them.
    ambiguity : str
        Why ``axes`` is only a guess. It is the error, unless the user names the axes.
    seekable : bool
        Whether a part can be fetched without holding the whole in memory.
    chunks : tuple of int, optional
        The shape of the pieces that are decoded whole, however little of one is fetched.
    series : sequence of str
        The names of all the arrays in the file, where there are several.
    companions : sequence of Path
        Other files that hold the pixels.
    metadata : mapping
        What `Image.metadata` is to carry, so that labels can be written to match.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str
    fetch: Callable[[Key], NDArray[Any]]
    _: KW_ONLY
    spacing: Mapping[Any, float] = field(default_factory=dict)
    origin: Mapping[Any, float] = field(default_factory=dict)
    unit: str | None = None
    color: str = ""
    alpha: bool = False
    palette: NDArray[np.uint8] | None = None
    no_data: float | None = None
    lossy: bool = False
    channel_names: Sequence[str] = ()
    ambiguity: str = ""
    seekable: bool = False
    chunks: tuple[int, ...] | None = None
    series: Sequence[str] = ()
    companions: Sequence[Path] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def length(self, axes: str) -> int:
        """Give the product of the lengths of the named axes: 1 if the file has none of them."""
        return math.prod(n for a, n in zip(self.axes, self.shape, strict=True) if a in axes)

    def at_position(self, position: int) -> "Stored":
        """Keep one stage position, counted over all the P axes."""
        places = [i for i, axis in enumerate(self.axes) if axis == "P"]
        if not places:
            return self
        fixed = np.unravel_index(position, [self.shape[i] for i in places])

        def fetch(key: Key) -> NDArray[Any]:
            picks, indices = iter(key), map(int, fixed)
            return self.fetch(tuple(next(indices if a == "P" else picks) for a in self.axes))

        shape = tuple(n for i, n in enumerate(self.shape) if i not in places)
        return replace(self, shape=shape, axes=self.axes.replace("P", ""), fetch=fetch, chunks=None)

    def upright(self, orientation: int) -> "Stored":
        """Apply a TIFF or EXIF orientation, from 1 to 8."""
        if orientation not in MIRRORED:
            return self
        mirrored = [axis in MIRRORED[orientation] for axis in self.axes]

        def fetch(key: Key) -> NDArray[Any]:
            sides = list(zip(key, self.shape, mirrored, strict=True))
            part = self.fetch(tuple(_mirror(pick, n) if turn else pick for pick, n, turn in sides))
            steps = [-1 if turn else 1 for pick, _, turn in sides if isinstance(pick, slice)]
            return part[tuple(slice(None, None, step) for step in steps)]

        swap = str.maketrans("XY", "YX" if orientation in TRANSPOSED else "XY")
        spacing = {axis.translate(swap): length for axis, length in self.spacing.items()}
        return replace(self, axes=self.axes.translate(swap), fetch=fetch, spacing=spacing)


def _mirror(pick: int | slice, length: int) -> int | slice:
    if not isinstance(pick, slice):
        return length - 1 - pick
    start, stop, _ = pick.indices(length)
    return pick if pick == slice(None) else slice(length - stop, length - start)


def letters(names: Iterable[str], positions: str = "") -> str:
    """Give our letter for each of a library's axes. Those in ``positions`` are stage positions."""
    return "".join("P" if a in set(positions) else a if a in set("TCSZYX") else "Q" for a in names)


def bare_axes(shape: tuple[int, ...]) -> str:
    """Take every axis as spatial, unless the last could as well be channels."""
    if len(shape) > 3 or (len(shape) == 3 and shape[-1] in (2, 3, 4)):
        return "Q" * len(shape)
    return "ZYX"[3 - len(shape) :]


def declared_no_data(attributes: Mapping[str, Any]) -> float | None:
    """Find the no-data value among an array's attributes, by the CF and GDAL conventions."""
    given = (
        np.ravel(attributes.get(name, ())) for name in ("_FillValue", "missing_value", "nodata")
    )
    return next((float(v[0]) for v in given if v.size and v.dtype.kind in "iuf"), None)


def pick_position(arrays: Sequence[tuple[str, int]], series: Series) -> tuple[int, int, list[str]]:
    """Count each stage position of the ``(name, positions)`` arrays as a series, and pick one.

    Give its array, its position, and the names of all the series.
    """
    found = [
        (index, position, f"{name} position {position}".strip() if count > 1 else name)
        for index, (name, count) in enumerate(arrays)
        for position in range(count)
    ]
    names = [name for *_, name in found]
    index, position, _ = found[series_index(names, series)]
    return index, position, names


def frames_first(image: Image) -> NDArray[Any]:
    """Give the data of an image to write. Its channel axis, if it has one, is time."""
    return image.data if image.channel_axis is None else np.moveaxis(image.data, -1, 0)


def seconds_a_frame(image: Image) -> float | None:
    """Give the frame interval of an image to write, if it has frames and that is known."""
    return None if image.channel_axis is None else image.metadata.get("frame_interval")


def is_whole(key: Key) -> bool:
    """Tell whether a key picks everything."""
    return all(pick == slice(None) for pick in key)


def series_index(names: Sequence[str], series: Series) -> int:
    """Find an array by its name or its number. Without either, take the first."""
    if series in names:
        return names.index(series)
    if series is None or (str(series).isdecimal() and int(series) < len(names)):
        return int(series or 0)
    raise unknown_name("series or variable", series, [*names, *map(str, range(len(names)))][:40])


@contextmanager
def captured_log(name: str) -> Iterator[list[str]]:
    """Collect, in place of printing, what a library logs from this thread."""
    messages, thread = [], threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return record.thread != thread

    logging.getLogger(name).addFilter(keep)
    try:
        yield messages
    finally:
        logging.getLogger(name).removeFilter(keep)


def companion(header: Path, name: str) -> Path:
    """Find the data file that a header names. A header may not reach outside its own folder."""
    path = header.parent / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
        raise InputError(
            f"{header} keeps its pixels in {name!r}, which is not a file in the same folder. "
            "Keep the two together."
        )
    return path
