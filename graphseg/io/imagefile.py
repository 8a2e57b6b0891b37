"""An opened image file: its header is known, and its pixels are read whole or a box at a time."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import as_spacing, check_count
from ..core.errors import GraphsegError, InputError, TooLargeError
from ..core.image import Image
from ..core.limits import check_memory
from .chunks import ChunkCache
from .colors import looks_like_photograph, visible_colors
from .registry import PathLike, format_to_read
from .stored import Box, Key, Series, Stored

MAX_VALUES_IN_MEMORY = 2**32
MAX_VALUES_IN_FILE = 2**42


@dataclass(frozen=True)
class Selection:
    """Which image of a file is meant, as for `read_image`; and a spacing to replace its own."""

    time: int | None = None
    series: Series = None
    channel: int | None = None
    axes: str | None = None
    spacing: Sequence[float] | None = None


class ImageFile:
    """An image or volume on disk. Opening it reads the header and nothing else."""

    def __init__(self, path: PathLike, selection: Selection | None = None) -> None:
        self.name = os.fspath(path)
        if "://" in self.name:
            raise InputError(f"{self.name} is a URL, and graphseg reads local files. Download it.")
        self.path = Path(path)
        self.selection = selection or Selection()
        with self._reading():
            self.format = format_to_read(self.path)
            stored = self.format.module.describe(self.path.absolute(), self.selection.series)
        self.stored: Stored = replace(stored, axes=self._named_axes(stored))
        if "S" not in self.stored.axes:
            self.stored = replace(self.stored, alpha=False, color="")
        elif "S" not in stored.axes:
            self.stored = replace(self.stored, alpha=self.stored.length("S") == 4)
        self._check_header()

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
            "selection": self.selection,
            **self.stored.metadata,
        }
        if any(self.stored.origin.values()):
            metadata["origin"] = tuple(float(self.stored.origin.get(a, 0)) for a in self.space)
        if "affine" in metadata and "Z" in self.stored.axes and "Z" not in self.space:
            metadata["single_slice"] = True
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
        data, mask, rgb = visible_colors(np.ma.getdata(samples), self.stored, self._is_photograph)
        if self.selection.channel is not None and "C" not in self.stored.axes:
            check_count(
                self.selection.channel, f"The channel of {self.name}", 0, data.shape[-1] - 1
            )
            data = data[..., self.selection.channel, None]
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
        if self.selection.channel is not None:
            picks["C"] = self.selection.channel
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
        return np.ma.asarray(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))

    @cached_property
    def _fetch_box(self) -> Callable[[Key], NDArray[Any]]:
        stored = self.stored
        if stored.chunks is None:
            return stored.fetch
        return ChunkCache(stored.fetch, stored.shape, stored.chunks, stored.dtype.itemsize)

    @cached_property
    def _is_photograph(self) -> bool:
        return self.stored.palette is not None and looks_like_photograph(self.middle()[..., 0])

    def middle(self) -> NDArray[Any]:
        """Read enough samples from the middle to tell what kind of picture this is."""
        side = round(2 ** (22 / len(self.shape)))
        box = tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in self.shape)
        return self.samples(box).data

    def value_range(self) -> tuple[Any, Any]:
        """Give the least and the greatest stored value, over all channels and time points."""
        with self._reading():
            values = self.stored.fetch((slice(None),) * len(self.stored.shape))
        known = np.ma.compressed(values)
        known = known[np.isfinite(known)] if known.dtype.kind == "f" else known
        return (known.min().item() + 0, known.max().item() + 0) if known.size else (None, None)

    def check_selected(self) -> None:
        """Refuse to guess which of several series or time points is meant."""
        names, times = self.stored.series, self.stored.length("T")
        if len(names) > 1 and self.selection.series is None:
            listed = ", ".join(f"{i} ({n})" if n else str(i) for i, n in enumerate(names[:20]))
            raise InputError(
                f"{self.name} holds {len(names)} series or variables: {listed}"
                f"{', ...' * (len(names) > 20)}. Pick one by its number or name, with --series "
                "(series= in Python)."
            )
        if times > 1 and self.selection.time is None:
            raise InputError(
                f"{self.name} holds {times} time points, 0 to {times - 1}. Pick one with --time "
                "(time= in Python)."
            )

    def _named_axes(self, stored: Stored) -> str:
        """Give the file's axes, with the user's names for those that are longer than 1."""
        given = (self.selection.axes or "").upper()
        if not given:
            return stored.axes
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
            raise InputError(
                f"{self.name} does not say what the axes of its shape {stored.shape} are. Name "
                "them with --axes (axes= in Python): ZYX for a volume, YXS for RGB, CYX or YXC "
                "for channels, TZCYX..."
            )
        for axis, what in ("T", "time"), ("C", "channel"):
            pick = getattr(self.selection, what)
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
        except GraphsegError:
            raise
        except PermissionError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
        except Exception as error:
            cause = " ".join(str(error).split())[-200:] or type(error).__name__
            raise InputError(
                f"Cannot read {self.name}: it is truncated or damaged ({cause}). "
                "Copy or save it again."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy opens the file anew: it shares no decoded pixels, and repeats no warning.
        known = {"name": self.name, "spacing": self.spacing}
        return ImageFile, (self.path.absolute(), self.selection), known
