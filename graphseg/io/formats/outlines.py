"""Objects as outlines: QuPath's GeoJSON and ImageJ's RoiSet, through shapely and roifile.

In both, a pixel's corners are whole numbers, so its centre is at (x + ½, y + ½). A pixel belongs
to an outline that holds its centre.
"""

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from roifile import ROI_TYPE, ImagejRoi, roiread

from ...core.display.pictures import label_colors
from ...core.errors import InputError
from ...core.image import Image
from ...core.limits import check_memory

# Half the width of a line that marks a connected row of pixels at any angle.
_THINNEST = 0.51
_LINES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
_OWN_NAME = re.compile(r"label-(-?\d+)(?:-z\d+)?(?:-t\d+)?")
_MOVE, _LINE, _CLOSE = 0, 1, 4  # The steps of a path in an ImageJ ROI.


@dataclass(frozen=True)
class Outline:
    """One shape in one plane.

    Attributes
    ----------
    label : int or None
        Its value, if graphseg wrote it.
    kind : str
        The name of its class, if it has one.
    is_area : bool
        Whether it was drawn as an area, and not as a line or a point.
    z, t : int or None
        Its slice and its time point, from 0; ``None`` for all of them.
    """

    geometry: Any
    label: int | None = None
    kind: str = ""
    is_area: bool = True
    z: int | None = None
    t: int | None = None


class _Header(NamedTuple):
    """What graphseg notes of the labels that it traced, since some planes may have no outline."""

    shape: tuple[int, ...] | None = None
    frames: int = 1

    @classmethod
    def of(cls, notes: dict[str, Any]) -> Self:
        return cls(tuple(notes["shape"]) if "shape" in notes else None, int(notes.get("frames", 1)))


def read_outlines(
    path: Path, like: Image | None, by_class: bool
) -> tuple[NDArray[np.int32], dict[int, str]]:
    """Fill in a file's outlines. Give the labels, and the name of each if they are classes.

    As objects, each area has a number of its own. By class, lines and points count too.
    """
    try:
        outlines, header = (_read_geojson if "json" in path.suffix.lower() else _read_rois)(
            path, by_class
        )
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        NotImplementedError,
        zipfile.BadZipFile,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(
            f"{path} holds no outlines as QuPath or ImageJ writes them ({error})."
        ) from error
    if like is not None and like.ndim == 2 and _time_of(like) is not None:
        # ImageJ gives the planes of a plain stack one number, whether they are slices or frames.
        outlines = [replace(o, t=o.z) if o.t is None else o for o in outlines]
    if by_class:
        outlines = [o for o in outlines if o.kind or o.label is not None] or outlines
    else:
        outlines = [o for o in outlines if o.is_area]
    names = sorted({o.kind for o in outlines if o.kind and o.label is None} if by_class else ())
    unused = 1 + max((o.label or 0 for o in outlines), default=0)
    values = [
        o.label if o.label is not None else unused + (names.index(o.kind) if names else i)
        for i, o in enumerate(outlines)
    ]
    shape = header.shape
    if like is not None and shape not in (None, like.shape):
        raise InputError(
            f"{path} outlines an image of shape {shape}, and this one has {like.shape}."
        )
    labels = _fill(
        path,
        outlines,
        values,
        like.shape if like else shape or _extent(outlines),
        _time(path, outlines, like, header.frames),
    )
    return labels, dict(enumerate(names, unused))


def write(path: Path, image: Image) -> None:
    """Trace every label but 0 along the edges of its pixels, in each slice and frame."""
    if image.ndim < 2:
        raise InputError("Outlines need a 2D or 3D image.")
    frames = np.moveaxis(image.data.reshape(*image.shape, -1), -1, 0)
    outlines = [
        Outline(geometry, label, z=z if image.ndim == 3 else None, t=t if len(frames) > 1 else None)
        for t, frame in enumerate(frames)
        for z, plane in enumerate(frame.reshape(-1, *image.shape[-2:]))
        for label, geometry in _trace(plane)
    ]
    header = _Header(image.shape, len(frames))
    (_write_geojson if "json" in path.suffix.lower() else _write_rois)(path, outlines, header)


def _trace(plane: NDArray[np.integer]) -> Iterator[tuple[int, Any]]:
    """Give each label's outline, from the faces into which all the boundaries part the plane."""
    padded = np.pad(plane, 2)
    # Whether a boundary leaves each pixel corner, of the plane and a rim, to the right or down.
    right, down = padded[:-1, 1:] != padded[1:, 1:], padded[1:, :-1] != padded[1:, 1:]
    across, along = _straight_runs(right, down), _straight_runs(down.T, right.T)
    lines = shapely.linestrings(np.concatenate([across[..., ::-1], along]) - 1)
    faces = shapely.get_parts(shapely.polygonize(lines))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    order = np.argsort(plane[y, x], kind="stable")
    labels, starts = np.unique(plane[y, x][order], return_index=True)
    for label, parts in zip(labels.tolist(), np.split(faces[order], starts[1:]), strict=False):
        if label:
            yield label, parts[0] if len(parts) == 1 else shapely.multipolygons(parts)


def _straight_runs(right: NDArray[np.bool_], down: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Give the ``(n, 2, 2)`` ends of the boundaries along rows, from junction to junction."""
    is_junction = down | np.roll(down, 1, axis=0)
    starts, stops = right & is_junction, np.roll(right, 1, axis=1) & is_junction
    return np.stack([np.argwhere(starts), np.argwhere(stops)], axis=1)


def _time(path: Path, outlines: Sequence[Outline], like: Image | None, frames: int) -> int | None:
    """Give the time point whose outlines count, if they are of several."""
    if frames < 2 and len({o.t for o in outlines} - {None}) < 2:
        return None
    if like is None or (time := _time_of(like)) is None:
        raise InputError(f"{path} has outlines at several time points. Pick one with --time.")
    return time


def _time_of(image: Image) -> int | None:
    return image.metadata["selection"].time if "selection" in image.metadata else None


def _extent(outlines: Sequence[Outline]) -> tuple[int, ...]:
    """Without an image, the labels reach from the origin to the last outline."""
    width, height = np.ceil(np.max([(1, 1), *(o.geometry.bounds[2:] for o in outlines)], axis=0))
    depth = 1 + max((o.z or 0 for o in outlines), default=0)
    return (depth,) * (depth > 1) + (int(height), int(width))


def _fill(
    path: Path,
    outlines: Sequence[Outline],
    values: Sequence[int],
    shape: tuple[int, ...],
    time: int | None,
) -> NDArray[np.int32]:
    """Paint the outlines from the largest to the smallest, so that none is hidden."""
    check_memory(4.0 * np.prod(shape, dtype=float), f"Filling in the outlines of {path}")
    labels = np.zeros(shape, np.int32)
    planes = labels.reshape(-1, *shape[-2:])
    lost = 0
    for outline, value in sorted(
        zip(outlines, values, strict=True), key=lambda p: -p[0].geometry.area
    ):
        z, corners = (
            outline.z if len(shape) == 3 else 0,
            np.reshape(outline.geometry.bounds, (2, 2)),
        )
        (left, top), (right, bottom) = np.clip(
            [np.floor(corners[0]), np.ceil(corners[1])], 0, shape[:-3:-1]
        ).astype(int)
        if left == right or top == bottom or (z or 0) >= len(planes):
            lost += 1
        elif time is None or outline.t in (None, time):
            inside = _even_odd(outline.geometry, (left, top), (bottom - top, right - left))
            for plane in planes if z is None else planes[z : z + 1]:
                plane[top:bottom, left:right][inside] = value
    if lost > len(outlines) / 2:
        raise InputError(
            f"{lost} of the {len(outlines)} outlines in {path} lie outside the image, of shape "
            f"{shape}. They must be in its pixels, at full resolution."
        )
    return labels


def _even_odd(geometry: Any, corner: tuple[int, int], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Find the pixels of a box that have an odd number of edges to the left of their centre."""
    points, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(geometry)), return_index=True
    )
    points, joined = points - corner - 0.5, ring[1:] == ring[:-1]
    (x0, y0), (x1, y1) = points[:-1][joined].T, points[1:][joined].T
    first, last = np.ceil(np.sort([y0, y1], axis=0)).clip(0, shape[0]).astype(int)
    edge = np.repeat(np.arange(len(first)), last - first)
    y = last[edge] + np.arange(len(edge)) - np.cumsum(last - first)[edge]
    x = x0[edge] + (y - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (y, np.ceil(x).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings[:, :-1], axis=1)


def _as_area(geometry: Any, width: float = 0) -> tuple[Any, bool]:
    """Give a line or a point the width of a stroke, and say whether it was an area already."""
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not finite")
    if shapely.get_dimensions(geometry) == 2:
        return geometry, True
    if shapely.get_dimensions(geometry) == 0:
        geometry = shapely.transform(geometry, lambda points: np.floor(points) + 0.5)
    return geometry.buffer(max(width / 2, _THINNEST)), False


def _read_geojson(path: Path, by_class: bool) -> tuple[list[Outline], _Header]:
    document = json.loads(path.read_bytes())
    top = {"features": document} if isinstance(document, list) else document
    features = [f if "geometry" in f else {"geometry": f} for f in top.get("features", [top])]
    # QuPath exports cells together with the annotation that they were found in.
    found = [
        f
        for f in features
        if (f.get("properties") or {}).get("objectType") in ("cell", "detection")
    ]
    classified = any("classification" in f["properties"] for f in found)
    outlines = []
    for feature in found if found and (classified or not by_class) else features:
        notes, geometry = feature.get("properties") or {}, feature["geometry"]
        if geometry and not (drawn := shapely.geometry.shape(geometry)).is_empty:
            plane, kind = geometry.get("plane", {}), notes.get("classification") or {}
            name = (
                kind
                if isinstance(kind, str)
                else kind.get("name") or ": ".join(kind.get("names", ()))
            )
            own = _OWN_NAME.fullmatch(str(notes.get("name")))
            area, is_area = _as_area(drawn)
            label = int(own[1]) if own and not (by_class and name) else None
            z, t = (int(plane.get(axis, 0)) for axis in "zt")
            outlines.append(Outline(area, label, name, is_area, z, t))
    return outlines, _Header.of(top)


def _write_geojson(path: Path, outlines: Sequence[Outline], header: _Header) -> None:
    features = []
    for o in outlines:
        plane = {"plane": {"c": -1, "z": o.z or 0, "t": o.t or 0}} if o.z or o.t else {}
        geometry = shapely.geometry.mapping(shapely.orient_polygons(o.geometry)) | plane
        color = label_colors(o.label or 0).tolist()
        notes = {"objectType": "annotation", "name": f"label-{o.label}", "color": color}
        features.append({"type": "Feature", "geometry": geometry, "properties": notes})
    document = {"type": "FeatureCollection", **header._asdict(), "features": features}
    path.write_text(json.dumps(document, separators=(",", ":")), "utf-8")


def _read_rois(path: Path, by_class: bool) -> tuple[list[Outline], _Header]:
    rois, header = roiread(path), _Header()
    if isinstance(rois, list):
        with zipfile.ZipFile(path) as archive:
            if archive.comment.startswith(b'{"shape"'):
                header = _Header.of(json.loads(archive.comment))
    else:
        rois = [rois]
    # A class is whichever tells the ROIs apart: their group, their colour, or their name's word.
    kinds = [
        [f"group {roi.group:03}" if roi.group else "" for roi in rois],
        ["#" + (roi.stroke_color or b"\xff\xff\xff\0")[1:].hex() for roi in rois],
        [re.sub(r"[\W\d_]+$", "", roi.name) for roi in rois],
    ]
    outlines = []
    for roi, kind in zip(rois, next((k for k in kinds if len(set(k)) > 1), kinds[0]), strict=True):
        own, z = (
            _OWN_NAME.fullmatch(roi.name),
            roi.z_position or (0 if roi.t_position else roi.position),
        )
        area, is_area = _as_area(_roi_geometry(roi), roi.float_stroke_width or roi.stroke_width)
        place = (n - 1 if n else None for n in (z, roi.t_position))
        outlines.append(Outline(area, own and int(own[1]), kind, is_area, *place))
    return outlines, header


def _roi_geometry(roi: ImagejRoi) -> Any:
    if roi.composite:  # Its holes are rings like the others, since filling is by the even-odd rule.
        return shapely.MultiPolygon([shapely.Polygon(ring) for ring in roi.coordinates(multi=True)])
    if roi.roitype == ROI_TYPE.OVAL:
        low, size = (roi.left, roi.top), (roi.right - roi.left, roi.bottom - roi.top)
        disc = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=64)
        return shapely.transform(disc, lambda points: low + points * size)
    points = np.asarray(roi.coordinates(), float)
    # ImageJ draws lines and points through the centres of pixels, and areas along their edges.
    if roi.roitype == ROI_TYPE.POINT or len(points) < 2:
        return shapely.MultiPoint(points + 0.5)
    if roi.roitype in _LINES or len(points) < 3:
        return shapely.LineString(points + 0.5)
    return shapely.Polygon(points)


def _write_rois(path: Path, outlines: Sequence[Outline], header: _Header) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = json.dumps(header._asdict()).encode()
        for o in outlines:
            rings = [
                np.array(r.coords, int)[:-1]
                for r in shapely.get_rings(shapely.get_parts(o.geometry))
            ]
            name = f"label-{o.label}" + "".join(
                f"-{a}{n}" for a, n in (("z", o.z), ("t", o.t)) if n is not None
            )
            # A plain stack has one position, and a hyperstack one for each axis.
            both = o.z is not None and o.t is not None
            place = (
                {"z": o.z, "t": o.t} if both else {"position": o.z} if o.t is None else {"t": o.t}
            )
            roi = ImagejRoi.frompoints(np.concatenate(rings), name=name, **place)
            roi.roitype, roi.right, roi.bottom = ROI_TYPE.TRACED, roi.right - 1, roi.bottom - 1
            if len(rings) > 1:
                steps = [np.column_stack([[_MOVE] + [_LINE] * (len(r) - 1), r]) for r in rings]
                roi.multi_coordinates = np.concatenate(
                    [np.append(s, _CLOSE) for s in steps], dtype="f4"
                )
                roi.roitype, roi.shape_roi_size = ROI_TYPE.RECT, len(roi.multi_coordinates)
                roi.n_coordinates, roi.integer_coordinates, roi.subpixel_coordinates = 0, None, None
            archive.writestr(f"{name}.roi", roi.tobytes())
