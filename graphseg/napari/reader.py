"""Open graphseg's formats as layers, with their scale, unit and channel names."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..io.geometry import LONG_UNITS
from ..io.imagefile import ImageFile, Selection
from ..io.reading import read_labels
from ..io.registry import holds_outlines, named_format, split_name

LayerData: TypeAlias = tuple[Any, dict[str, Any], str]

# Under this key, a layer's metadata holds the image that it shows, for its mask and its affine.
SOURCE = "graphseg"


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Give the function that reads a path, if graphseg knows its format."""
    return (
        read_layers
        if isinstance(path, str) and (named_format(path) or Path(path).is_dir())
        else None
    )


def read_layers(path: str) -> list[LayerData]:
    """Give the layers of every series in a file. All but the first are hidden."""
    stem = split_name(path)[0]
    if holds_outlines(path):
        return [(read_labels(path), {"name": stem}, "labels")]
    names = ImageFile(path).stored.series
    if len(names) < 2:
        return _layers(ImageFile(path, Selection(time=0)), stem, True)
    files = (ImageFile(path, Selection(time=0, series=i)) for i in range(len(names)))
    return [
        layer
        for i, file in enumerate(files)
        for layer in _layers(file, f"{stem} {names[i] or i}", i == 0)
    ]


def _layers(file: ImageFile, name: str, visible: bool) -> list[LayerData]:
    """Give a layer for each channel, or one in colour. Frames are read when they are shown."""
    import dask
    from dask import array

    image, n_frames = copy(file).read(), file.stored.length("T")
    data: Any = image.data
    if n_frames > 1:
        frames = (dask.delayed(_frame, traverse=False)(file, t) for t in range(n_frames))
        data = array.stack([array.from_delayed(frame, data.shape, data.dtype) for frame in frames])
        image = replace(image, mask=None)
    time = int(n_frames > 1)
    options = {
        "name": name,
        "visible": visible,
        "scale": (1.0,) * time + (image.spacing or (1.0,) * image.ndim),
        "metadata": {SOURCE: image},
    }
    if image.unit in LONG_UNITS:
        options["units"] = ("pixel",) * time + (LONG_UNITS[image.unit],) * image.ndim
    if image.n_channels == 1 and name.endswith("labels") and data.dtype.kind in "iu":
        return [(data, options, "labels")]
    if image.n_channels == 1 or image.rgb:
        return [(data, options | {"rgb": image.rgb}, "image")]
    channels = image.metadata.get("channel_names", range(image.n_channels))
    colors = np.resize(
        ["green", "magenta", "cyan", "yellow", "red", "blue"], len(channels)
    ).tolist()
    shown = {"rgb": False, "blending": "additive"}
    return [
        (
            data[..., i],
            options | shown | {"name": f"{name} {channel}", "colormap": colors[i]},
            "image",
        )
        for i, channel in enumerate(channels)
    ]


def _frame(file: ImageFile, time: int) -> Any:
    return file.with_selection(time=time).read().data
