"""Write objects as meshes, in the legacy VTK format that ParaView opens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.atomic import atomic_path
from ..core.checks import as_integer_array, as_spacing, check_shape
from ..core.errors import InputError
from ..core.image import Image
from ..core.labels import ranks
from ..core.progress import track
from .geometry import affine_of, world_coordinates
from .registry import PathLike
from .writing import check_outputs, check_suffix


def write_meshes(
    path: PathLike,
    objects: ArrayLike,
    *,
    spacing: Sequence[float] | None = None,
    like: Image | None = None,
    overwrite: bool = False,
) -> None:
    """Write each object's closed surface, or in 2D its outline, to one ``.vtk`` file.

    Points are ``(x, y, z)`` in the unit of the spacing, from the centre of the first pixel. The
    cell array ``label`` tells the objects apart.

    Parameters
    ----------
    path : str or path
        Where to write.
    objects : array_like of int
        0 is the background, and each value above it one object.
    spacing : sequence of float, optional
        The distance between pixels along each axis.
    like : Image, optional
        If given, the points are in its file's world coordinates instead, as ITK has them.
    overwrite : bool, optional
        Whether to replace a file that is there.
    """
    from scipy.ndimage import find_objects

    labels = as_integer_array(objects, "The objects")
    check_suffix(path, (".vtk",))
    if labels.ndim not in (2, 3) or labels.max(initial=0) >= 2**31:
        raise InputError("Meshes need a 2D or 3D image of objects, numbered below 2**31.")
    lengths = as_spacing(1.0 if spacing is None else spacing, labels.ndim)
    if like is not None:
        check_shape(labels, like.shape, "The object image", "its image")
    check_outputs([path], [], overwrite)
    values, places = ranks(labels)
    points, cells = [np.empty((0, labels.ndim))], [np.empty((0, 1 + labels.ndim), int)]
    n_points = 0
    for place, box in track(list(enumerate(find_objects(places + 1))), "Meshes"):
        if values[place] > 0:
            corners, joins = _boundary(np.pad(places[box] == place, 1))
            points.append(corners + [side.start - 1 for side in box])
            cells.append(np.column_stack([np.full(len(joins), values[place]), joins + n_points]))
            n_points += len(corners)
    indices, faces = np.concatenate(points), np.concatenate(cells)
    xyz = np.pad((indices * lengths)[:, ::-1], [(0, 0), (0, 3 - labels.ndim)])
    if like is not None:
        xyz = world_coordinates(indices, like)
        if np.linalg.det(affine_of(like)) < 0:  # A mirror turns the faces inside out.
            faces[:, 1:] = faces[:, :0:-1]
    with atomic_path(path, overwrite=overwrite) as scratch:
        scratch.write_bytes(_polydata(xyz, faces))


def _boundary(inside: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the points on one object's boundary, and the triangles or segments that join them."""
    from skimage.measure import find_contours, marching_cubes

    if inside.ndim == 3:
        # Just off one half, so that faces which touch only along an edge get no shared point.
        return marching_cubes(inside.astype(np.float32), 0.499)[:2]
    loops = find_contours(inside, 0.5)
    points = np.concatenate(loops)
    starts = np.delete(np.arange(len(points)), np.cumsum([len(loop) for loop in loops]) - 1)
    return points, np.column_stack([starts, starts + 1])


def _polydata(points: NDArray[Any], cells: NDArray[Any]) -> bytes:
    """Encode points, and cells that are a label and then their points' numbers."""
    corners = cells.shape[1] - 1
    joins = np.column_stack([np.full(len(cells), corners), cells[:, 1:]])
    kind = "POLYGONS" if corners == 3 else "LINES"
    label_title = f"CELL_DATA {len(cells)}\nSCALARS label int\nLOOKUP_TABLE default"
    sections = {
        f"POINTS {len(points)} float": points.astype(">f4"),
        f"{kind} {len(joins)} {joins.size}": joins.astype(">i4"),
        label_title: cells[:, 0].astype(">i4"),
    }
    parts = [b"# vtk DataFile Version 3.0\ngraphseg objects\nBINARY\nDATASET POLYDATA"]
    for title, array in list(sections.items())[: 3 if len(cells) else 1]:
        parts += [title.encode(), array.tobytes()]
    return b"\n".join([*parts, b""])
