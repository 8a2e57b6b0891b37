"""What microscopes write: Zeiss CZI, Nikon ND2, Leica LIF, and electron microscopy's MRC."""

import math
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ..geometry import FLIP_LPS, convert, frame_interval
from ..stored import Key, Series, Stored, letters, pick_position

# In degrees. Up to this, a map is measured as if rectangular, and its volumes err by under 1%.
_MOST_SHEAR = 4.5


def describe_czi(path: Path, series: Series) -> Stored:
    """Describe one scene at full resolution, with its tiles put together."""
    from czifile import CziFile

    with CziFile(path) as file:
        notes = ElementTree.fromstring(file.metadata())
        names, dtype = file.axes, file.dtype
        blocks = [b for b in file.filtered_subblock_directory if b.stored_shape == b.shape]
        scenes = [block.start[names.index("S")] if "S" in names else 0 for block in blocks]
        _, position, listed = pick_position([("", len(set(scenes)))], series)
        scene = sorted(set(scenes))[position]
        blocks = [block for block, own in zip(blocks, scenes, strict=True) if own == scene]
        starts = np.array([block.start for block in blocks])
        corners = starts - starts.min(axis=0)
        shape = tuple((corners + [block.shape for block in blocks]).max(axis=0).tolist())
        places = [block.file_position for block in blocks]

    def fetch(key: Key) -> NDArray[Any]:
        picks = [slice(pick, pick + 1) if isinstance(pick, int) else pick for pick in key]
        low, high = np.array([pick.indices(n)[:2] for pick, n in zip(picks, shape, strict=True)]).T
        part = np.ma.masked_all(tuple(high - low), dtype)  # No tile covers what stays masked.
        with CziFile(path) as file:
            entries = {block.file_position: block for block in file.filtered_subblock_directory}
            for place, corner in zip(places, corners, strict=True):
                start, stop = (
                    np.maximum(low, corner),
                    np.minimum(high, corner + entries[place].shape),
                )
                if (start < stop).all():
                    tile = entries[place].data_segment().data()
                    part[*map(slice, start - low, stop - low)] = tile[
                        *map(slice, start - corner, stop - corner)
                    ]
        return (
            part.filled(0)[_squeezing(key)] if part.count() == part.size else part[_squeezing(key)]
        )

    return Stored(
        shape,
        np.dtype(dtype),
        letters(names.replace("S", "Q").replace("0", "S" if shape[-1] > 1 else "Q")),
        fetch,
        spacing={
            str(item.get("Id")): convert(float(item.findtext("Value") or 0), "m", "um")
            for item in notes.iterfind(".//Scaling/Items/Distance")
        },
        unit="um",
        alpha=shape[-1] == 4,
        channel_names=[c.get("Name", "") for c in notes.iterfind(".//Dimensions/Channels/Channel")],
        seekable=True,
        series=listed,
        metadata=frame_interval(notes.findtext(".//T/Positions/Interval/Increment"), "s"),
    )


def _squeezing(key: Key) -> Key:
    return tuple(slice(None) if isinstance(pick, slice) else 0 for pick in key)


def describe_nd2(path: Path, series: Series) -> Stored:
    """Describe one stage position."""
    from nd2 import ND2File

    def fetch(key: Key) -> NDArray[Any]:
        with ND2File(path) as file:
            return file.to_dask()[key].compute(scheduler="synchronous")

    with ND2File(path) as file:
        _, position, listed = pick_position([("", file.sizes.get("P", 1))], series)
        channels = file.metadata.channels or []
        calibrated = channels[0].volume.axesCalibrated if channels else (False,) * 3
        sizes = zip("XYZ", file.voxel_size(), calibrated, strict=True)
        loops = [loop.parameters for loop in file.experiment if loop.type == "TimeLoop"]
        return Stored(
            file.shape,
            file.dtype,
            letters(file.sizes, positions="P"),
            fetch,
            spacing={axis: size for axis, size, is_known in sizes if is_known},
            unit="um",
            channel_names=[channel.channel.name for channel in channels],
            seekable=True,
            series=listed,
            metadata=frame_interval(loops[0].periodMs, "ms") if loops else {},
        ).at_position(position)


def describe_lif(path: Path, series: Series) -> Stored:
    """Describe one image, or one tile of a tile scan."""
    from liffile import LifFile

    @cache
    def pixels() -> NDArray[Any]:
        with LifFile(path) as file:
            return file.images[index].asarray()

    with LifFile(path) as file:
        images = [(image.path, image.sizes.get("M", 1)) for image in file.images]
        index, position, listed = pick_position(images, series)
        image = file.images[index]
        grid = {axis: image.coords[axis] for axis in "ZYX" if len(image.coords.get(axis, ())) > 1}
        times = image.coords.get("T", (0,))
        return Stored(
            image.shape,
            image.dtype,
            letters(image.sizes, positions="M"),
            lambda key: pixels()[key],
            spacing={a: convert(np.ptp(at) / (len(at) - 1), "m", "um") for a, at in grid.items()},
            unit="um",
            series=listed,
            metadata=frame_interval(np.ptp(times) / max(len(times) - 1, 1), "s"),
        ).at_position(position)


def describe_mrc(path: Path, series: Series) -> Stored:
    """Describe the map in its stored order: sections, rows and columns are z, y and x."""
    import mrcfile

    def fetch(key: Key) -> NDArray[Any]:
        with mrcfile.mmap(path, permissive=True) as file:
            return np.array(file.data[key])

    with mrcfile.mmap(path, permissive=True) as file:
        header, shape, dtype = file.header.copy(), file.data.shape, file.data.dtype
        sizes = np.array([float(str(np.float32(size))) for size in file.voxel_size.item()])
    angles = np.array(header.cellb.item())
    if ((abs(angles - 90) > _MOST_SHEAR) & (angles != 0)).any():
        raise InputError(
            f"The axes of {path} are not at right angles, but at {angles.round(1).tolist()} "
            "degrees. Resample the map onto a rectangular grid."
        )
    # The header says along which of the world's axes the columns, rows and sections run.
    world = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    world = world if sorted(world) == [0, 1, 2] else [0, 1, 2]
    first = [int(header[name]) for name in ("nxstart", "nystart", "nzstart")]
    affine = np.eye(4)
    affine[:3, :3] = np.diag(sizes)[:, world]
    affine[:3, 3] = header.origin.item() if any(header.origin.item()) else affine[:3, :3] @ first
    is_turned = world != [0, 1, 2] and 0 < sizes.prod() < math.inf
    return Stored(
        shape,
        dtype,
        "TZYX"[-len(shape) :],
        fetch,
        spacing=dict(zip("XYZ", sizes[world], strict=True)),
        origin=dict(zip("XYZ", np.nan_to_num(affine[:3, 3]), strict=True)),
        unit="angstrom",
        seekable=True,
        metadata={"affine": FLIP_LPS @ affine} if is_turned else {},
    )
