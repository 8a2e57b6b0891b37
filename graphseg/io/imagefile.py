"""An opened image file: its header is known, and its pixels are read whole or a box at a time."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import as_spacing, check_count
from ..core.errors import GraphsegError, InputError, TooLargeError, unknown_name
from ..core.image import Image
from ..core.limits import check_memory
from .chunks import ChunkCache
from .colors import as_indices, visible_colors
from .geometry import FLIP_LPS
from .registry import (
    ANALYZE,
    CHANNELS,
    CONVERT,
    HDF5,
    METAIMAGE,
    MGH,
    NIFTI,
    NRRD,
    PathLike,
    format_to_read,
    named_format,
)
from .stored import Box, Key, Series, Stored

MAX_VALUES_IN_MEMORY = 2**32
MAX_VALUES_IN_FILE = 2**42

_VOLUME_FORMATS = (NIFTI, ANALYZE, MGH, NRRD, METAIMAGE)
_UNSUPPORTED = "(?i)not supported|unsupported|not implemented"


class AmbiguousAxesError(InputError):
    """A file or folder whose axes only its user can name."""


@dataclass(frozen=True)
class Selection:
    """Which image of a file is meant, as for `read_image`; and a spacing to replace its own."""

    time: int | None = None
    series: Series = None
    channel: int | str | None = None
    axes: str | None = None
    spacing: Sequence[float] | None = None


class ImageFile:
    """An image or volume on disk. Opening it reads the header and nothing else."""

    def __init__(
        self, path: PathLike | Sequence[PathLike], selection: Selection | None = None
    ) -> None:
        paths = [path] if isinstance(path, str | os.PathLike) else path
        if not isinstance(paths, list | tuple) or not paths:
            raise InputError("An image file is named by a path, or by a list with one a channel.")
        self.name = "+".join(map(os.fspath, paths))
        if "://" in self.name:
            raise InputError(f"{self.name} is a URL, and graphseg reads local files. Download it.")
        self.paths = [Path(path).absolute() for path in paths]
        self.selection = selection or Selection()
        if len(paths) > 1:
            self.path, self.format = Path(paths[0]), CHANNELS
            parts = [ImageFile(p, replace(self.selection, channel=None)) for p in paths]
            self.stored: Stored = CHANNELS.module.describe_channels(parts)
        else:
            self.path, series = _split_dataset(Path(paths[0]), self.selection.series)
            with self._reading():
                self.format = format_to_read(self.path)
                stored = self.format.describe(self.path.absolute(), series)
            self.stored = self._with_named_axes(stored)
            self.selection = replace(self.selection, series=series)
            self.paths = [self.path.absolute()]
        self._check_header()

    @property
    def sources(self) -> list[Path]:
        """Every file and folder that the pixels come from."""
        return [*self.paths, *self.stored.companions]

    def with_selection(self, **changes: Any) -> Self:
        """Give the same file, with another time point or channel picked."""
        other = object.__new__(type(self))
        kept = ("name", "path", "paths", "format", "stored", "spacing")
        vars(other).update({name: getattr(self, name) for name in kept})
        other.selection = replace(self.selection, **changes)
        other._check_header()
        return other

    @cached_property
    def channel(self) -> int | None:
        """The number of the channel that is picked, by its number or its name."""
        pick, names = self.selection.channel, list(self.stored.channel_names)
        if isinstance(pick, str) and pick in names:
            return names.index(pick)
        if isinstance(pick, str) and not pick.lstrip("-").isdecimal():
            raise unknown_name(
                "channel", pick, [*names, *map(str, range(self.stored.length("CS")))]
            )
        return int(pick) if isinstance(pick, str) else pick

    @cached_property
    def space(self) -> str:
        """The spatial axes, in the order ZYX. A single slice is a 2D image."""
        return "".join(a for a in "ZYX" if a in self.stored.axes and self._counts(a))

    def _counts(self, axis: str) -> bool:
        return axis != "Z" or self.stored.length("Z") > 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return tuple(self.stored.length(axis) for axis in self.space)

    @cached_property
    def spacing(self) -> tuple[float, ...] | None:
        """The pixel size along each spatial axis, if the file gives them all."""
        if (given := self.selection.spacing) is not None:
            return as_spacing(given[0] if len(given) == 1 else given, len(self.space))
        known = {a: float(n) for a, n in self.stored.spacing.items() if 0 < n < math.inf}
        if set(self.space) - set(known) == {"Z"}:
            logging.getLogger("graphseg").warning(
                "%s does not say how far apart its slices are, so lengths are in voxels. "
                "Give --spacing Z,%g,%g.",
                *(self.name, known["Y"], known["X"]),
            )
        return tuple(known[a] for a in self.space) if set(self.space) <= set(known) else None

    @cached_property
    def outline(self) -> Image:
        """An image with this file's grid and no pixels of its own, to compare or write against."""
        metadata = {
            "path": self.path.absolute(),
            "sources": self.sources,
            "selection": self.selection,
            **self.stored.metadata,
        }
        origin = self.stored.origin
        if "affine" in metadata:
            origin = dict(zip("XYZ", (FLIP_LPS @ metadata["affine"])[:3, 3], strict=True))
        if any(origin.values()):
            metadata["origin"] = tuple(float(origin.get(axis, 0)) for axis in self.space)
        if self.format in _VOLUME_FORMATS and "Z" in set(self.stored.axes) - set(self.space):
            metadata["slice_thickness"] = self.stored.spacing.get("Z", 1.0)
        names = tuple(self.stored.channel_names)
        if len(set(names) - {""}) == len(names) == self.stored.length("CS") > 1:
            metadata["channel_names"] = names if self.channel is None else (names[self.channel],)
        return Image(
            np.broadcast_to(np.uint8(0), self.shape),
            spacing=self.spacing,
            unit=self.stored.unit if self.spacing else None,
            name=self.name,
            metadata=metadata,
        )

    def read(self, box: Box | None = None) -> Image:
        """Read the image, or a box of it, ready to segment: no alpha, fill values masked out."""
        samples = self.samples(box)
        data, mask, rgb = visible_colors(np.ma.getdata(samples), self.stored)
        if self.channel is not None and "C" not in self.stored.axes:
            check_count(self.channel, f"The channel of {self.name}", 0, data.shape[-1] - 1)
            data = data[..., self.channel, None]
        missing = np.ma.getmask(samples) | (data.dtype.kind == "f" and ~np.isfinite(samples.data))
        if missing.any():
            known = np.asarray(~missing.any(axis=-1))
            mask = known if mask is None else known & mask
        if data.shape[-1] == 1:
            return replace(self.outline, data=data[..., 0], mask=mask)
        return replace(self.outline, data=data, channel_axis=-1, mask=mask, rgb=rgb)

    def samples(self, box: Box | None = None) -> np.ma.MaskedArray[Any, Any]:
        """Read the values as the file has them, shaped ``(*shape, C)``, with fill values masked."""
        self.check_selected()
        picks: dict[str, Any] = {"T": self.selection.time or 0, "Z": 0, "Q": 0}
        picks |= dict(zip(self.space, box or (slice(None),) * len(self.space), strict=True))
        if self.channel is not None:
            picks["C"] = self.channel
        key = tuple(picks.get(axis, slice(None)) for axis in self.stored.axes)
        lengths = [
            len(range(n)[pick]) if isinstance(pick, slice) else 1
            for n, pick in zip(self.stored.shape, key, strict=True)
        ]
        self._check_fits(math.prod(lengths if self.stored.seekable else self.stored.shape))
        with self._reading():
            array = np.asanyarray((self._fetch_box if box else self.stored.fetch)(key))
        kept = [a for a, pick in zip(self.stored.axes, key, strict=True) if isinstance(pick, slice)]
        array = array.transpose([kept.index(axis) for axis in "ZYXCS" if axis in kept])
        array = array.reshape(*array.shape[: len(self.space)], -1)
        array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        return self._without_no_data(array)

    def _without_no_data(self, array: NDArray[Any]) -> np.ma.MaskedArray[Any, Any]:
        value = self.stored.no_data
        if value is None:
            return np.ma.asarray(array)
        # The value is often declared in fewer digits than it is stored in.
        slack = 1e-5 * abs(value) if array.dtype.kind == "f" and abs(value) > 1e9 else 0
        with np.errstate(over="ignore", invalid="ignore"):
            missing = np.abs(array - np.float64(value)) <= slack if slack else array == value
        if "S" in self.stored.axes and not self.stored.color:  # Pure red is not missing in blue.
            missing &= missing.all(axis=-1, keepdims=True)
        return np.ma.masked_where(missing, array, copy=False)

    @cached_property
    def _fetch_box(self) -> Callable[[Key], NDArray[Any]]:
        stored = self.stored
        if stored.chunks is None:
            return stored.fetch
        return ChunkCache(stored.fetch, stored.shape, stored.chunks, stored.dtype.itemsize)

    @cached_property
    def index_counts(self) -> NDArray[np.intp]:
        """How many pixels have each entry of the palette."""
        assert self.stored.palette is not None
        indices = as_indices(self.samples().data)
        return np.bincount(indices.ravel(), minlength=len(self.stored.palette))

    def middle(self) -> NDArray[Any]:
        """Read enough samples from the middle to tell what kind of picture this is."""
        side = round(2 ** (22 / len(self.shape)))
        box = tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in self.shape)
        return self.samples(box).data

    def value_range(self) -> tuple[Any, Any]:
        """Give the least and the greatest stored value, over all channels and time points."""
        with self._reading():
            values = self.stored.fetch((slice(None),) * len(self.stored.shape))
        known = np.ma.compressed(self._without_no_data(values))
        known = known[np.isfinite(known)] if known.dtype.kind == "f" else known
        return (known.min().item() + 0, known.max().item() + 0) if known.size else (None, None)

    def check_selected(self) -> None:
        """Refuse to guess which of several series or time points is meant."""
        names, times = self.stored.series, self.stored.length("T")
        if len(names) > 1 and self.selection.series is None:
            listed = ", ".join(f"{i} ({n})" if n else str(i) for i, n in enumerate(names[:20]))
            raise InputError(
                f"{self.name} holds {len(names)} {self.format.name} series or variables: {listed}"
                f"{', ...' * (len(names) > 20)}. Pick one by its number or name, with --series "
                "(series= in Python)."
            )
        if times > 1 and self.selection.time is None:
            raise InputError(
                f"{self.name} holds {times} time points, 0 to {times - 1}. Pick one with --time "
                "(time= in Python)."
            )

    def _with_named_axes(self, stored: Stored) -> Stored:
        """Give the axes the user's names. A spacing stays with its axis, whatever its name."""
        if not self.selection.axes:
            if stored.ambiguity:
                raise AmbiguousAxesError(stored.ambiguity)
            return stored
        axes = self._parse_axes(stored, self.selection.axes.upper())
        moves = list(zip(stored.axes, axes, strict=True))
        oriented = "affine" in stored.metadata or self.format is NIFTI
        if oriented and any(new in "ZYX" and old not in (new, "Q") for old, new in moves):
            raise InputError(
                f"The axes of {self.name} are stored in the order {stored.axes}, and its place in "
                "space goes by that. Keep X, Y and Z where they are in --axes (axes= in Python)."
            )
        spacing, origin = (
            {axis: n for axis, n in lengths.items() if axis not in set(stored.axes)}
            | {
                new: lengths[key]
                for i, (old, new) in enumerate(moves)
                for key in (old, i)
                if key in lengths
            }
            for lengths in (stored.spacing, stored.origin)
        )
        stored = replace(stored, spacing=spacing, origin=origin)
        if "S" not in axes:
            kept = stored.color if stored.color == "inverted" else ""
            return replace(stored, axes=axes, alpha=False, color=kept)
        if "S" not in stored.axes:
            return replace(stored, axes=axes, alpha=stored.shape[axes.index("S")] == 4, color="")
        return replace(stored, axes=axes)

    def _parse_axes(self, stored: Stored, given: str) -> str:
        """Give a letter for each stored axis. The user need name only those longer than 1."""
        named = [i for i, n in enumerate(stored.shape) if n > 1 or len(given) == len(stored.shape)]
        well_formed = len(named) == len(given) == len(set(given) & set("TCSZYX"))
        if not well_formed or set(given) - set("TCS") not in map(set, ("X", "YX", "ZYX")):
            raise InputError(
                f"The axes of {self.name}, whose shape is {stored.shape}, cannot be {given!r}. "
                "Give one letter for each, from T, Z, Y, X, C (channels) and S (RGB)."
            )
        letters = dict(zip(named, given, strict=True))
        return "".join(letters.get(i, "Q") for i in range(len(stored.shape)))

    def _check_header(self) -> None:
        stored = self.stored
        if stored.dtype.kind not in "biuf":
            raise InputError(f"{self.name} holds {stored.dtype} values, not real numbers.")
        if min(stored.shape, default=0) < 1:
            raise InputError(f"{self.name} holds no image: its shape is {stored.shape}.")
        if math.prod(stored.shape) > MAX_VALUES_IN_FILE:
            raise TooLargeError(
                f"{self.name} claims the shape {stored.shape}, past the limit of "
                f"{MAX_VALUES_IN_FILE:,} values in a file. Its header may be damaged."
            )
        named = stored.axes.replace("Q", "")
        if stored.length("Q") > 1 or len(set(named)) < len(named):
            raise AmbiguousAxesError(
                f"{self.name} does not say what the axes of its shape {stored.shape} are. Name "
                "them with --axes (axes= in Python): ZYX for a volume, YXS for RGB, CYX or YXC "
                "for channels, TZCYX..."
            )
        for axis, what, pick in ("T", "time", self.selection.time), ("C", "channel", self.channel):
            if pick is not None and (axis == "T" or axis in stored.axes):
                check_count(pick, f"The {what} of {self.name}", 0, stored.length(axis) - 1)

    def _check_fits(self, n_values: int) -> None:
        job = f"Reading {self.name}, of shape {self.stored.shape},"
        remedy = "Use --tile." if self.stored.seekable else "Save it as OME-Zarr, and use --tile."
        if n_values > MAX_VALUES_IN_MEMORY:
            limit = f"the limit of {MAX_VALUES_IN_MEMORY:,} values in memory"
            raise TooLargeError(f"{job} passes {limit}. {remedy}")
        check_memory(2 * n_values * self.stored.dtype.itemsize, job, remedy)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn whatever a reader raises on a bad file, and each has many ways, into one error."""
        try:
            yield
        except (GraphsegError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
        except Exception as error:
            cause = " ".join(str(error).split())[-200:] or type(error).__name__
            if isinstance(error, NotImplementedError) or re.search(_UNSUPPORTED, cause):
                raise InputError(
                    f"{self.name} is in a form that graphseg does not read ({cause}). {CONVERT}"
                ) from error
            raise InputError(
                f"Cannot read {self.name}: it is truncated or damaged ({cause}). "
                "Copy or save it again."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy opens the file anew: it shares no decoded pixels, and repeats no warning.
        known = {"name": self.name, "spacing": self.spacing}
        return ImageFile, (self.paths, self.selection), known


def _split_dataset(path: Path, series: Series) -> tuple[Path, Series]:
    """Read ``cells.h5/raw`` as a dataset in a file, as ilastik does."""
    for parent in path.parents:
        if named_format(parent) is HDF5 and parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    return path, series
