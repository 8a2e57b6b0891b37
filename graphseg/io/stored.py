"""What a format's module says about a file, before any pixel is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, unknown_name

Box: TypeAlias = tuple[slice, ...]
Key: TypeAlias = tuple[int | slice, ...]
Series: TypeAlias = int | str | None


@dataclass(frozen=True)
class Stored:
    """One array in a file, in the file's own order of axes.

    Attributes
    ----------
    axes : str
        A letter for each axis: Z, Y, X, T (time), C (channels), S (the samples of a colour
        pixel), or Q where the file does not say.
    fetch : callable
        Reads the part that a key picks, one index or slice for each axis. Where it gives a
        masked array, the masked entries are fill values.
    spacing, origin : mapping
        The pixel size, and the first pixel's position, along the axes for which the file gives
        them.
    color : str
        What the samples are: ``"rgb"``, ``"cmyk"``, or ``""`` for anything else.
    alpha : bool
        Whether the last sample is opacity.
    palette : (n, 4) ndarray of uint8, optional
        The colour and opacity of each value.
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
    spacing: Mapping[str, float] = field(default_factory=dict)
    origin: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    color: str = ""
    alpha: bool = False
    palette: NDArray[np.uint8] | None = None
    seekable: bool = False
    chunks: tuple[int, ...] | None = None
    series: Sequence[str] = ()
    companions: Sequence[Path] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def length(self, axes: str) -> int:
        """Give the product of the lengths of the named axes: 1 if the file has none of them."""
        return math.prod(n for a, n in zip(self.axes, self.shape, strict=True) if a in axes)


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


def companion(header: Path, name: str) -> Path:
    """Find the data file that a header names. A header may not reach outside its own folder."""
    path = header.parent / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
        raise InputError(
            f"{header} keeps its pixels in {name!r}, which is not a file in the same folder. "
            "Keep the two together."
        )
    return path
