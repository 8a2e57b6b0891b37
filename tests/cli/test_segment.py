import gc
import json
import shlex
import subprocess
import sys
import weakref
from pathlib import Path

import nibabel
import numpy as np
import pandas
import PIL.Image
import pytest
import tifffile
from click.testing import CliRunner

import graphseg as gs
from graphseg.cli.app import COMMANDS, main
from graphseg.cli.segmenting import work
from graphseg.io.formats import picture

TRUTH = np.repeat([[1] * 10 + [2] * 14], 16, axis=0)
TWO = "-m mixture --classes 2"


def graphseg(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def save(name, truth=TRUTH):
    Path(name).parent.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 20, truth.shape)
    PIL.Image.fromarray((80 * truth + noise).astype(np.uint8)).save(name)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHSEG_DEBUG", raising=False)
    save("a.png")


def test_one_image_with_every_output():
    outputs = "-o out.tif --plot plot.png --table t.csv --uncertainty u.tif --mesh m.vtk"
    result = graphseg(f"segment a.png {TWO} --spacing 2,0.25 {outputs} --json")
    assert json.loads(result.stdout)["classes"] == {"1": 160, "2": 224}
    labels = gs.read_image("out.tif")
    assert labels.spacing == (2, 0.25) and (labels.data == TRUTH).all()
    assert pandas.read_csv("t.csv")["area"].tolist() == [80, 112]
    assert 0 <= gs.read_image("u.tif").data.max() < 0.01
    assert gs.read_image("plot.png").rgb
    assert Path("m.vtk").read_bytes().startswith(b"# vtk")


def test_scribbles_choose_their_model_and_keep_their_colours():
    layer = np.zeros((*TRUTH.shape, 4), np.uint8)
    layer[4:9, 2:5], layer[4:9, 18:21] = (0, 0, 255, 255), (255, 0, 0, 255)
    PIL.Image.fromarray(layer).save("marks.png")
    assert "model scribbles" in graphseg("segment a.png --scribbles marks.png -o out.png").stdout
    with PIL.Image.open("out.png") as picture:
        np.testing.assert_array_equal(picture, TRUTH)
        assert picture.convert("RGB").getpixel((23, 0)) == (255, 0, 0)


@pytest.mark.parametrize("paper", [0, 255])
def test_tiles_read_scribbles_as_a_whole_run_does(paper):
    marks = np.full(TRUTH.shape, paper, np.uint8)
    marks[2:14, 2:5], marks[2:14, 18:21] = 60, 160
    gs.write_labels("marks.tif", marks)
    graphseg("segment a.png -m lookalikes --scribbles marks.tif --tile 12 -o out.tif")
    np.testing.assert_array_equal(gs.read_labels("out.tif"), TRUTH if paper else 100 * TRUTH - 40)


def test_tiles_read_scribbles_painted_on_a_copy_of_the_image():
    painted = np.stack([gs.read_image("a.png").data] * 3, axis=-1)
    painted[2:14, 2:5], painted[2:14, 18:21] = (0, 0, 0), (255, 0, 0)
    PIL.Image.fromarray(painted).save("marks.png")
    graphseg("segment a.png -m lookalikes --scribbles marks.png --tile 12 -o out.tif")
    np.testing.assert_array_equal(gs.read_labels("out.tif"), TRUTH)


@pytest.mark.parametrize("tiles", ["", "--tile 8"])
def test_outside_the_mask_is_zero(tiles):
    mask = np.indices(TRUTH.shape)[0] > 8
    gs.write_labels("mask.png", mask)
    graphseg(f"segment a.png {TWO} --mask mask.png -o out.ome.zarr --table t.csv {tiles}")
    np.testing.assert_array_equal(gs.read_image("out.ome.zarr").data, TRUTH * mask)
    table = pandas.read_csv("t.csv")
    assert (table["pixels"].tolist(), table["centroid_x"].tolist()) == ([70, 98], [4.5, 16.5])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment a.png -o a.png --overwrite", "change the input"),
        ("segment a.png --mask old.png -o old.png --overwrite", "change the input"),
        ("segment a.png -o old.png", "--overwrite"),
        ("segment a.png -o new.png --plot old.png", "--overwrite"),
        ("segment a.png -o new.png --plot new.png", "Two outputs"),
        ("segment a.png -o new.jpg", "lossy"),
        ("segment a.png -o absent/new.png", "no folder"),
        ("segment a.png --uncertainty u.png", "real numbers"),
        ("segment a.png old.png -o new.png", "folder"),
        ("segment a.png --spacing 1,2,3", "2 positive numbers"),
        ("segment a.png --spacing fine", "--spacing"),
        ("segment a.png --set weight", "KEY=VALUE"),
        ("segment a.png -m mixture --set smooth.wieght=1", "Did you mean"),
        ("segment a.png -m mixtur", "Did you mean 'mixture'"),
        ("segment a.png --engine swop", "Did you mean 'swap'"),
        ("segment a.png --scribbles marks.png --tile 8", "lookalikes"),
        ("segment a.png --uncertainty u.tif --tile 8", "whole image"),
        ("segment a.png -m mixture -o new.png --bias b.tif", "no bias field"),
        ("segment a.png --track", "--time all"),
        ("segment a.png --time last", "--time"),
        ("segment a.png --time all -o new.png", "time series"),
        ("segment a.png --min-size 9 --max-size 3", "above"),
        ("segment a.png old.png a.png --channel-files 2", "not 2 channels"),
        ("segment absent.png", "does not exist"),
        ("segment sample:ich", "Did you mean 'ihc'"),
        ("segmnt a.png", "Did you mean 'segment'"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(monkeypatch, line, message):
    save("old.png")
    gs.write_labels("marks.png", TRUTH)
    before = files()
    monkeypatch.delattr(gs.Model, "scene")
    result = graphseg(line)
    assert result.exit_code != 0 and not result.stdout
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert files() == before


def test_a_batch_outlives_a_bad_file_and_a_rerun_finishes_it():
    save("b/a.png", 3 - TRUTH)
    save("c.png")
    Path("bad.png").write_bytes(Path("a.png").read_bytes()[:99])
    line = f"segment bad.png a.png b/a.png c.png {TWO} -o out --table t.csv --json"
    result = graphseg(line)
    assert result.exit_code == 1 and "bad.png" in result.stderr
    assert [r["status"] for r in json.loads(result.stdout)] == ["failed", "done", "done", "done"]
    np.testing.assert_array_equal(gs.read_image("out/a_labels.tif").data, TRUTH)
    np.testing.assert_array_equal(gs.read_image("out/b_a_labels.tif").data, 3 - TRUTH)
    save("bad.png")
    result = graphseg(f"{line} --skip-existing")
    assert result.exit_code == 0
    assert [r["status"] for r in json.loads(result.stdout)] == ["done", *["skipped"] * 3]
    names = pandas.read_csv("t.csv")["image"].tolist()
    assert names[::2] == names[1::2] == ["bad.png", "a.png", "b/a.png", "c.png"]


def test_a_batch_lets_go_of_each_image(monkeypatch):
    def decode(*arguments):
        gc.collect()
        assert not any(earlier() is not None for earlier in decoded)
        decoded.append(weakref.ref(pixels := original(*arguments)))
        return pixels

    decoded, original = [], picture._decode_png
    monkeypatch.setattr(picture, "_decode_png", decode)
    save("b.png")
    assert graphseg(f"segment a.png b.png {TWO} --threads 1 --estimate each").exit_code == 0
    assert len(decoded) == 2


def test_ctrl_c_exits_cleanly(monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(work, "write_labels", interrupt)
    result = graphseg(f"segment a.png {TWO} -o out.png")
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")


def test_a_record_repeats_its_run():
    graphseg(f"segment a.png {TWO} --seed 7 --set smooth.weight=.5 -o out.png --record run.json")
    record, first = json.loads(Path("run.json").read_text()), Path("out.png").read_bytes()
    assert (record["seed"], record["parameters"]["smooth.weight"]) == (7, 0.5)
    assert record["versions"]["graphseg"] == gs.__version__ and "ColorGMM" in record["recipe"]
    Path("out.png").unlink()
    assert graphseg(record["command"].removeprefix("graphseg") + " --overwrite").exit_code == 0
    assert Path("out.png").read_bytes() == first


def test_info():
    facts = json.loads(graphseg("info sample:ihc --json").stdout)
    wanted = {"shape": [512, 512], "channels": 3, "dtype": "uint8", "spacing": None, "unit": None}
    assert wanted.items() <= facts.items()
    assert "16 × 24" in graphseg("info a.png").stdout


def test_list_names_each_kind():
    listed = graphseg("list").stdout
    assert all(name in listed for name in ("mixture", "ColorGMM", "expansion", "sample:ihc"))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert graphseg(f"{name} --help").stdout.startswith(f"Usage: graphseg {name}")


def test_help_imports_nothing_slow():
    line = [sys.executable, "-X", "importtime", "-m", "graphseg", "segment", "--help"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert "click" in imported and "numpy" not in imported


@pytest.mark.parametrize("table", ["", "--table t.csv"])
def test_the_labels_of_a_namesake_are_not_taken_as_done(table):
    save("p1/w.png")
    save("p2/w.png", 3 - TRUTH)
    options = f"a.png {TWO} -o out {table} --skip-existing"
    graphseg(f"segment p1/w.png {options}")
    before = files()
    result = graphseg(f"segment p2/w.png {options}")
    assert result.exit_code == 1 and f"made from {Path('p1/w.png')}" in result.stderr
    assert files() == before
    assert "2 skipped" in graphseg(f"segment ./p1/w.png {options}".replace(table, "")).stdout


def test_each_row_names_its_unit():
    gs.write_labels("b.tif", 80 * TRUTH, gs.Image(TRUTH, spacing=(0.5, 0.5), unit="um"))
    graphseg(f"segment a.png b.tif {TWO} --table t.csv")
    rows = pandas.read_csv("t.csv")[["unit", "area"]].to_numpy().tolist()
    assert rows == [["pixel", 160], ["pixel", 224], ["um", 40], ["um", 56]]


@pytest.mark.parametrize("n_classes", [2, 4, 5])
@pytest.mark.parametrize("name", ["p.npy", "p.npz", "last.tif", "pages.tif", "p.nii"])
def test_probabilities_are_refined_however_they_were_saved(name, n_classes):
    coarse = np.eye(n_classes, dtype=np.float32)[TRUTH[::2, ::2] - 1]
    if name.endswith(".tif"):
        tifffile.imwrite(name, coarse if name == "last.tif" else np.moveaxis(coarse, -1, 0))
    elif name == "p.nii":
        nibabel.Nifti1Image(coarse.swapaxes(0, 1)[:, :, None], np.eye(4)).to_filename(name)
    else:
        (np.save if name == "p.npy" else np.savez)(name, coarse)
    assert "model refine" in graphseg(f"segment a.png --probabilities {name} -o out.tif").stdout
    np.testing.assert_array_equal(gs.read_labels("out.tif"), TRUTH)
