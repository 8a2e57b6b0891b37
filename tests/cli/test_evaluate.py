import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphseg import Image, InputError
from graphseg.cli.app import main
from graphseg.cli.label_files import paired
from graphseg.io.writing import write_labels


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(prediction, truth, *options):
        for name, labels in (("found.tif", prediction), ("true.tif", truth)):
            write_labels(name, np.array(labels, np.uint16), overwrite=True)
        return CliRunner().invoke(main, ["evaluate", "found.tif", "true.tif", *options])

    return run


def test_classes_as_json(evaluate):
    result = evaluate([[1, 1, 2, 3, 3]], [[1, 2, 2, 3, 9]], "--ignore", "9", "--json")
    scores = json.loads(result.stdout)
    assert (scores["accuracy"], scores["iou"]) == (0.75, {"1": 0.5, "2": 0.5, "3": 1.0})


def test_masks_saved_differently_are_paired_and_it_says_so(evaluate):
    output = evaluate([[1, 1, 2]], [[0, 0, 255]]).stdout
    assert "accuracy 1.000" in output
    assert "1 as 0, 2 as 255" in output


def test_instances_and_a_black_and_white_mask(evaluate):
    result = evaluate([[255, 255, 0, 255]], [[4, 4, 0, 7]], "--instances", "--json")
    assert json.loads(result.stdout)["f1"] == 1
    assert "connected part" in result.stderr
    assert "merges          2" in evaluate([[1, 1]], [[1, 2]], "--instances").stdout


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_plot_is_written(evaluate, tmp_path, ndim):
    labels = np.pad(np.ones((5,) * ndim), 2)
    assert evaluate(labels, labels, "--instances", "--plot", "p.png").exit_code == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_get_a_message(evaluate):
    for result, words in [
        (evaluate([[1, 2]], [[1, 2, 3]]), "shape"),
        (evaluate([[1, 2]], [[1, 2]], "--instances", "--ignore", "0"), "drop --ignore 0"),
        (evaluate([[1, 2]], [[1, 2]], "--plot", "p.doc"), ".png"),
    ]:
        assert result.exit_code != 0
        assert words in result.stderr


def test_numbered_objects_scored_as_classes_get_a_hint(evaluate):
    assert "--instances" in evaluate([[0, 1, 0, 2, 3]], [[0, 2, 0, 3, 1]]).stdout
    assert "--instances" not in evaluate([[0, 1, 0, 2, 2]], [[0, 1, 1, 2, 2]]).stdout


@pytest.mark.parametrize(
    "line",
    [
        "found truth",
        "found/A01_labels.tif found/A02_labels.tif --truth truth/A02.tif truth/A01.tif",
        "found/A01_labels.tif found/A02_labels.tif truth/A01.tif truth/A02.tif",
        "found/A01_labels.tif truth/A01.tif found/A02_labels.tif truth/A02.tif",
    ],
)
def test_many_pairs_get_a_mean_and_its_standard_error(evaluate, line):
    for folder in "found", "truth":
        Path(folder).mkdir()
    for well, found in ("A01", [[2, 0, 1]]), ("A02", [[1, 0, 0]]):
        write_labels(f"found/{well}_labels.tif", found)
        write_labels(f"truth/{well}.tif", [[1, 0, 2]])
    result = CliRunner().invoke(main, f"evaluate {line} --instances --json --table s.csv".split())
    scores = json.loads(result.stdout)
    assert [pair["recall"] for pair in scores["pairs"]] == [1, 0.5]
    assert (scores["recall"], scores["standard_error"]["recall"]) == pytest.approx((0.75, 0.25))
    assert len(Path("s.csv").read_text().splitlines()) == 3
    assert "standard error" in CliRunner().invoke(main, f"evaluate {line}".split()).stdout


def test_one_frame_of_a_movie_is_scored(evaluate):
    write_labels("a.tif", [[[1, 2]], [[1, 1]]], Image([[0, 0]]))
    write_labels("b.tif", [[1, 2]])
    for time, accuracy in (0, 1), (1, 0.5):
        result = CliRunner().invoke(main, f"evaluate b.tif a.tif --time {time} --json".split())
        assert json.loads(result.stdout)["accuracy"] == accuracy


def test_numbered_files_are_paired_whatever_their_leading_zeros():
    truths = ["gt_01.png", "gt_02.png", "gt_10.png"]
    found = ["img1.tif", "img10.tif", "img2.tif"]
    assert paired(found, truths, "prediction", "--truth") == [truths[i] for i in (0, 2, 1)]


@pytest.mark.parametrize(
    ("found", "truths"),
    [("1 3 10", "1 2 10"), ("A01 A02 B01", "A01 A02 C01"), ("t1 t10 t2", "man01 man02 man10")],
)
def test_a_file_is_not_scored_against_anothers_truth(found, truths):
    names = ([f"{stem}.tif" for stem in stems.split()] for stems in (found, truths))
    with pytest.raises(InputError, match="namesakes"):
        paired(*names, "prediction", "--truth")
