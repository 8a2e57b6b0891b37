import json

import numpy as np
import pytest
import shapely
from roifile import ROI_TYPE, ImagejRoi, roiread, roiwrite

from graphseg import Image, InputError, read_labels, read_mask, read_scribbles, write_labels

BLANK = Image(np.zeros((12, 16)))
RING = np.pad(np.pad(np.zeros((2, 3), int), 2, constant_values=7), 3)


def feature(geometry, kind=None, **properties):
    properties |= {"classification": {"name": kind}} if kind else {}
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": properties,
    }


@pytest.mark.parametrize("suffix", [".geojson", ".zip"])
@pytest.mark.parametrize("shape", [(1, 1), (17, 23), (3, 9, 8)])
@pytest.mark.parametrize("values", [[0], [0, 1], [-4, 0, 2, 70_000]])
def test_any_labels_survive_the_round_trip(tmp_path, rng, suffix, shape, values):
    labels = rng.choice(values, shape)
    write_labels(tmp_path / f"a{suffix}", labels)
    np.testing.assert_array_equal(read_labels(tmp_path / f"a{suffix}"), labels)
    np.testing.assert_array_equal(read_scribbles(tmp_path / f"a{suffix}", Image(labels)), labels)


def test_every_geometry_is_valid_as_qupath_demands(tmp_path, rng):
    write_labels(tmp_path / "a.geojson", rng.random((30, 30)) < 0.7)
    assert shapely.from_geojson((tmp_path / "a.geojson").read_text()).is_valid


def test_a_hole_is_a_ring_of_its_own(tmp_path):
    write_labels(tmp_path / "a.geojson", RING)
    (only,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    polygon = shapely.geometry.shape(only["geometry"])
    assert (polygon.bounds, polygon.area, len(polygon.interiors)) == ((3, 3, 10, 9), 36, 1)
    write_labels(tmp_path / "a.zip", RING)
    (roi,) = roiread(tmp_path / "a.zip")
    assert roi.composite and len(roi.coordinates(multi=True)) == 2


def test_qupaths_annotations_are_objects_or_classes(tmp_path):
    features = [
        feature(shapely.box(1, 1, 3, 3), "Tumor"),
        feature(shapely.box(0, 0, 6, 6), "Stroma"),
        feature(shapely.LineString([(8.5, 9.5), (12.5, 9.5)]), "Tumor"),
        feature(shapely.Point(14, 2), name="calibration"),
    ]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    assert np.bincount(read_labels(tmp_path / "a.geojson", BLANK).ravel())[1:].tolist() == [4, 32]
    assert np.bincount(read_scribbles(tmp_path / "a.geojson", BLANK).ravel())[1:].tolist() == [
        32,
        9,
    ]
    assert read_mask(tmp_path / "a.geojson", BLANK).sum() == 36


def test_cells_are_read_without_the_annotation_around_them(tmp_path):
    features = [
        feature(shapely.box(0, 0, 9, 9), objectType="annotation"),
        feature(shapely.box(1, 1, 3, 3), objectType="cell"),
    ]
    (tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    assert read_labels(tmp_path / "a.geojson", BLANK).sum() == 4


def test_imagejs_shapes_are_classes_by_their_group(tmp_path):
    line = ImagejRoi.frompoints([[1, 10], [5, 10]], name="c")
    line.roitype, line.group = ROI_TYPE.FREELINE, 1
    box = ImagejRoi(roitype=ROI_TYPE.RECT, name="a", left=1, top=1, right=4, bottom=3, group=1)
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, name="b", left=8, top=2, right=13, bottom=7, group=2)
    roiwrite(tmp_path / "RoiSet.zip", [box, oval, line])
    assert np.bincount(read_scribbles(tmp_path / "RoiSet.zip", BLANK).ravel())[1:].tolist() == [
        11,
        21,
    ]
    assert np.bincount(read_labels(tmp_path / "RoiSet.zip", BLANK).ravel())[1:].tolist() == [6, 21]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.geojson", "{", "no outlines"),
        ("a.geojson", '{"cells": 3}', "no outlines"),
        ("a.zip", "text", "no outlines"),
        ("a.roi", "text", "no outlines"),
        ("a.geojson", json.dumps(feature(shapely.box(90, 90, 95, 95))), "outside the image"),
    ],
)
def test_what_outlines_nothing_here_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / name, BLANK)


@pytest.mark.parametrize(
    ("name", "area"), [("imagej_RoiSet.zip", 779.59), ("qupath_annotations.geojson", 148764.58)]
)
def test_real_outlines(real_data, name, area):
    labels = read_labels(real_data / "formats_vendor" / name)
    assert len(np.unique(labels)) == 7
    assert np.count_nonzero(labels) == pytest.approx(area, rel=0.02)


def test_a_features_type_and_plane_may_be_spelled_loosely(tmp_path):
    features = [feature(shapely.box(0, 0, 2, 2), "b"), feature(shapely.box(4, 4, 6, 6), "a")]
    features[0]["type"] = "feature"
    features[1]["geometry"]["plane"] = {"z": "0", "t": "0"}
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    assert read_scribbles(tmp_path / "a.geojson", BLANK)[[0, 4], [0, 4]].tolist() == [2, 1]
