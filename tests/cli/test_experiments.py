"""Plates, time series, measuring, and runs that are resumed."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest
import tifffile
from click.testing import CliRunner
from roifile import ImagejRoi, roiwrite
from scipy.ndimage import gaussian_filter

import graphseg as gs
from graphseg.cli.app import main

CENTRES = 18 + 30 * np.array(list(np.ndindex(3, 3)))
BATCH = "-m mixture --classes 2 -o out --table t.csv"


def graphseg(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def discs(centres=CENTRES, radius=7):
    places, labels = np.moveaxis(np.indices((96, 110)), 0, -1), np.zeros((96, 110), np.uint8)
    for number, centre in enumerate(centres, 1):
        labels[np.linalg.norm(places - centre, axis=-1) < radius] = number
    return labels


def glow(labels, seed=0):
    light = 200 + 800 * gaussian_filter(1.0 * (labels > 0), 1)
    return np.random.default_rng(seed).normal(light, 20).astype(np.uint16)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHSEG_DEBUG", raising=False)
    for seed, name in enumerate("abc"):
        tifffile.imwrite(f"{name}.tif", glow(discs(), seed))


def test_a_summary_has_a_row_for_every_well_and_flags_the_odd_one():
    tifffile.imwrite("d.tif", glow(discs(CENTRES[:8])))
    tifffile.imwrite("empty.tif", glow(discs([])))
    Path("lost.tif").write_bytes(b"II*\0")
    line = "segment a.tif b.tif c.tif d.tif empty.tif lost.tif -m nuclei --table t.csv --threads 1"
    assert graphseg(line).exit_code == 1
    summary = pandas.read_csv("t_summary.csv", index_col="image")
    assert summary["status"].tolist() == [*["done"] * 4, "empty", "failed"]
    assert summary["count"].tolist()[:5] == [9, 9, 9, 8, 0]
    assert summary.index[summary["outlier"]].tolist() == ["empty.tif"]
    assert len(pandas.read_csv("t.csv")) == 35
    tifffile.imwrite("lost.tif", glow(discs()))
    assert "1 done, 5 skipped" in graphseg(f"{line} --skip-existing").stdout
    assert pandas.read_csv("t_summary.csv")["count"].tolist() == [9, 9, 9, 8, 0, 9]


def test_a_batch_estimates_its_settings_once_unless_told_otherwise():
    tifffile.imwrite("c.tif", glow(discs([])))
    once, each = (
        json.loads(graphseg(f"segment a.tif b.tif c.tif --json {how}").stdout)
        for how in ("", "--estimate each")
    )
    assert list(once[2]["classes"]) == list(once[0]["classes"]) != list(each[2]["classes"])
    assert once[2]["classes"]["1"] == 96 * 110


@pytest.mark.parametrize("change", ["image", "mask", "settings", "record"])
def test_skip_existing_keeps_nothing_that_is_out_of_date(change):
    gs.write_labels("mask.tif", np.ones((96, 110), int))
    line = f"segment a.tif b.tif {BATCH} --mask mask.tif --skip-existing"
    graphseg(line)
    os.utime("a.tif", (0, 0))
    assert "2 skipped" in graphseg(line).stdout
    if change == "image":
        tifffile.imwrite("b.tif", glow(discs(CENTRES[:2])))
    elif change == "mask":
        gs.write_labels("mask.tif", np.indices((96, 110))[0] > 30, overwrite=True)
    elif change == "settings":
        line += " --set smooth.weight=9"
    else:
        Path("out/.graphseg-origins.jsonl").unlink()
    before, refusal = files(), graphseg(line)
    assert refusal.exit_code == 1 and "--overwrite" in refusal.stderr and files() == before
    assert ("1 done" if change == "image" else "2 done") in graphseg(f"{line} --overwrite").stdout
    rows = pandas.read_csv("t.csv").query("image == 'b.tif'")["pixels"].tolist()
    assert rows == np.bincount(tifffile.imread("out/b_labels.tif").ravel())[1:].tolist()


def test_one_table_takes_several_runs_of_the_same_settings_only():
    options = "-m mixture --table t.csv --skip-existing --classes"
    for name in "a.tif", "b.tif", "./a.tif":
        assert graphseg(f"segment {name} {options} 2").exit_code == 0
    assert sorted(pandas.read_csv("t.csv")["image"]) == ["a.tif"] * 2 + ["b.tif"] * 2
    assert "settings have changed" in graphseg(f"segment c.tif {options} 3").stderr


def test_a_table_that_appears_during_the_run_is_not_replaced(monkeypatch):
    def run(*arguments, **options):
        Path("t.csv").write_text("another run's")
        return original(*arguments, **options)

    original = gs.Model.run
    monkeypatch.setattr(gs.Model, "run", run)
    assert graphseg("segment a.tif -m mixture --classes 2 --table t.csv").exit_code == 1
    assert Path("t.csv").read_text() == "another run's"


def test_a_movie_is_tracked_into_one_file():
    frames = [discs(CENTRES + np.array([0, 4 * t])) for t in range(3)]
    frames[2] = np.where(frames[2] == 1, 0, frames[2])
    movie = np.stack([glow(frame, t) for t, frame in enumerate(frames)])
    tifffile.imwrite("movie.tif", movie, imagej=True, metadata={"axes": "TYX"})
    outputs = "-o out.tif --table t.csv --uncertainty u.tif"
    result = graphseg(f"segment movie.tif -m nuclei --time all --track {outputs} --json")
    assert json.loads(result.stdout)["objects"] == 9
    table, labels = pandas.read_csv("t.csv"), tifffile.imread("out.tif")
    assert table.groupby("frame").size().tolist() == [9, 9, 8] and not table["parent"].any()
    assert table.groupby("label")["centroid_x"].diff().dropna().between(3, 5).all()
    assert labels.shape == tifffile.imread("u.tif").shape == movie.shape
    graphseg("measure movie.tif out.tif --time all --table again.csv")
    again = pandas.read_csv("again.csv")
    pandas.testing.assert_frame_equal(again, table[again.columns])


def test_one_channel_is_segmented_and_all_are_measured():
    for well in "A1", "A2":
        tifffile.imwrite(f"{well}_dapi.tif", glow(discs([*CENTRES[1:], (0, 100)])))
        tifffile.imwrite(f"{well}_gfp.tif", np.full((96, 110), 7, np.uint16))
    images = "A1_dapi.tif A1_gfp.tif A2_dapi.tif A2_gfp.tif --channel-files 2"
    graphseg(f"segment {images} -m nuclei --channel dapi --drop-border -o out --table t.csv")
    table = pandas.read_csv("t.csv")
    assert table["label"].tolist() == [*range(1, 9)] * 2 and (table["intensity_gfp"] == 7).all()
    assert table["intensity"].equals(table["intensity_dapi"]) and table["intensity"].min() > 700
    assert gs.read_labels("out/A1_dapi_labels.tif").max() == 8


@pytest.mark.parametrize("name", ["labels.png", "labels.geojson", "RoiSet.zip", "mask.png"])
def test_measure_takes_any_programs_labels(name):
    labels = np.maximum(discs(CENTRES[:2]), 3 * discs(CENTRES[8:], 3))
    gs.write_labels(name, 255 * (labels > 0) if name == "mask.png" else labels)
    assert (
        "2 rows"
        in graphseg(f"measure a.tif {name} --table t.csv --spacing 2 --min-size 200").stdout
    )
    table, image = pandas.read_csv("t.csv"), tifffile.imread("a.tif")
    assert table["intensity_sum"].tolist() == [image[labels == n].sum() for n in (1, 2)]
    assert graphseg(f"measure a.tif {name} --world").stdout.startswith("image,unit,label")


def test_tiles_measure_objects_in_every_channel_too():
    graphseg("segment a.tif+b.tif -m nuclei --channel 0 --tile 64 --table t.csv")
    table = pandas.read_csv("t.csv")
    assert len(table) == 9 and table["intensity"].equals(table["intensity_a"])
    assert not table["intensity_b"].equals(table["intensity_a"])


def save_movie(frames):
    movie = np.stack([glow(frame) for frame in frames])
    tifffile.imwrite("movie.tif", movie, imagej=True, metadata={"axes": "TYX"})


def frames_measured(labels):
    assert graphseg(f"measure movie.tif {labels} --time all --table t.csv").exit_code == 0
    return pandas.read_csv("t.csv")["frame"].tolist()


@pytest.mark.parametrize("name", ["a.geojson", "a.zip"])
@pytest.mark.parametrize("frame", [0, 2])
def test_outlines_of_one_frame_do_not_spread_to_the_empty_ones(name, frame):
    labels = np.stack([discs(CENTRES[:1]) * (t == frame) for t in range(3)])
    save_movie(labels)
    gs.write_labels(name, labels, gs.read_image("movie.tif", time=0))
    assert frames_measured(name) == [frame]


def test_an_imagej_outlines_position_in_a_movie_is_its_frame():
    save_movie([discs()] * 3)
    square = np.array([(0, 0), (5, 0), (5, 5), (0, 5)])
    roiwrite("a.zip", [ImagejRoi.frompoints(square + 9 * t, position=t) for t in (0, 2)])
    assert frames_measured("a.zip") == [0, 2]


@pytest.mark.parametrize("command", ["segment plain.tif", "measure plain.tif plain.tif"])
def test_all_times_does_not_take_pages_for_one_volume(command):
    tifffile.imwrite("plain.tif", np.stack([discs()] * 5))
    result = graphseg(f"{command} --time all")
    assert result.exit_code == 1 and "--axes TYX" in result.stderr


def test_measure_notices_that_its_files_were_swapped():
    tifffile.imwrite("labels.tif", discs())
    tifffile.imwrite("image.tif", (glow(discs()) // 5).astype(np.uint8))
    assert "Name the image first" in graphseg("measure labels.tif image.tif").stderr


@pytest.mark.parametrize("damage", [b"", b"II*\0 cut short"])
def test_skip_existing_does_not_take_a_damaged_output_as_done(damage):
    tifffile.imwrite("a.tif", glow(discs()))
    line = "segment a.tif -m mixture --classes 2 -o out.tif --skip-existing"
    graphseg(line)
    whole = Path("out.tif").read_bytes()
    Path("out.tif").write_bytes(damage)
    result = graphseg(line)
    assert result.exit_code == 1 and "edited or damaged" in result.stderr
    assert Path("out.tif").read_bytes() == damage
    graphseg(f"{line} --overwrite")
    assert Path("out.tif").read_bytes() == whole


def test_measure_keeps_objects_whole_where_the_image_is_nan():
    labels = discs()
    image = labels.astype(np.float32)
    image[labels == 2] = image[tuple(CENTRES[4])] = np.nan
    tifffile.imwrite("a.tif", image)
    tifffile.imwrite("labels.tif", labels)
    graphseg("measure a.tif labels.tif --table t.csv")
    table = pandas.read_csv("t.csv")
    assert table["pixels"].tolist() == np.bincount(labels.ravel())[1:].tolist()
    for column in "intensity", "intensity_median", "intensity_max":
        np.testing.assert_array_equal(table[column], [1, np.nan, 3, 4, 5, 6, 7, 8, 9])
    assert not table["touches_border"].any()


@pytest.mark.parametrize("name", ["l.tif", "l.ome.tif", "l.nii.gz", "l.ome.zarr"])
def test_a_movies_labels_keep_its_frame_interval(name):
    notes = {"axes": "TYX", "finterval": 1.5, "tunit": "min"}
    tifffile.imwrite("a.tif", np.stack([glow(discs())] * 2), imagej=True, metadata=notes)
    graphseg(f"segment a.tif --time all -m mixture --classes 2 -o {name}")
    assert gs.read_image(name, time=0).metadata["frame_interval"] == 90
    if name == "l.tif":
        with tifffile.TiffFile(name) as file:
            assert file.imagej_metadata["finterval"] == 90


def test_a_resumed_run_keeps_the_settings_of_the_first():
    graphseg(f"segment a.tif b.tif {BATCH} --skip-existing")
    for name in "de":
        tifffile.imwrite(f"{name}.tif", glow(discs()) + np.uint16(2000))
    graphseg(f"segment a.tif b.tif d.tif e.tif {BATCH} --skip-existing")
    lines = Path("out/.graphseg-origins.jsonl").read_text().splitlines()
    assert json.loads(lines[-1])["sample"] == ["../a.tif", "../b.tif"]


def test_a_few_objects_more_in_a_sparse_well_is_not_unusual():
    for name, count in zip("abcde", [2, 2, 2, 2, 4], strict=True):
        tifffile.imwrite(f"{name}.tif", glow(discs(CENTRES[:count])))
    graphseg("segment a.tif b.tif c.tif d.tif e.tif -m nuclei --table t.csv --threads 1")
    summary = pandas.read_csv("t_summary.csv")
    assert summary["count"].tolist() == [2, 2, 2, 2, 4] and not summary["outlier"].any()
