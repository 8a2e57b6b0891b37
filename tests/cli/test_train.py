import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import graphseg as gs
from graphseg.cli.app import main
from graphseg.testing import synthetic_nuclei

RECIPE = """
learner = "MaxMargin"
nodes.color = { type = "ColorGMM", components = 1 }
edges.smooth = { type = "Potts" }
"""
PAIRS = "--images images/a.png images/b.png --labels labels/a.png labels/b.png"


@pytest.fixture
def truth(tmp_path, monkeypatch, rng):
    """Write a recipe and three labelled images, and give the last one's labels."""
    monkeypatch.chdir(tmp_path)
    Path("recipe.toml").write_text(RECIPE)
    for name, axis in ("a", 0), ("b", 1), ("c", 0):
        labels = np.where(np.indices((24, 24))[axis] < 10, 20, 70).astype(np.uint8)
        image = 60 + labels + rng.uniform(-45, 45, labels.shape)
        labels[0] = 0
        for folder, array in ("images", image), ("labels", labels):
            Path(folder).mkdir(exist_ok=True)
            Image.fromarray(array.astype(np.uint8)).save(f"{folder}/{name}.png")
    return labels


def run(line):
    return CliRunner().invoke(main, line.split())


def test_train_and_then_segment(truth):
    trained = run(f"train recipe.toml {PAIRS} --ignore 0 -o m.gseg --plot curve.png")
    assert trained.exit_code == 0, trained.output
    assert "Classes: 20, 70" in trained.output and "duality gap" in trained.output
    assert np.ptp(Image.open("curve.png")) > 0
    assert run("segment images/c.png -m m.gseg -o out.png").exit_code == 0
    assert np.mean(np.asarray(Image.open("out.png"))[1:] == truth[1:]) > 0.97


def test_labels_go_with_images_of_their_names_and_one_mask_serves_all(truth):
    ordered = run(f"train recipe.toml {PAIRS} --mask labels/c.png -o a.gseg --json")
    crossed = "--images images/a.png --images=images/b.png --labels labels/b.png labels/a.png"
    named = run(f"train recipe.toml {crossed} --mask labels/c.png -o b.gseg --json")
    assert json.loads(ordered.stdout)["classes"] == [20, 70]
    assert json.loads(named.stdout)["weights"] == gs.load_model("a.gseg").weights_


def test_a_saved_model_is_trained_again_with_other_settings(truth):
    run(f"train recipe.toml {PAIRS} -o a.gseg")
    assert run(f"train a.gseg {PAIRS} --ignore 0 --set learner.C=0.5 -o b.gseg").exit_code == 0
    again = gs.load_model("b.gseg")
    assert again.learner.C == 0.5 and again.classes_.tolist() == [20, 70]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--images images/a.png images/b.png --labels labels/a.png -o m.gseg", "2 images, but 1"),
        ("--images images/a.png --labels labels/z.png -o m.gseg", "z.png"),
        (f"{PAIRS} -o m.png", "ends in .gseg"),
        (f"{PAIRS} -o m.gseg --plot curve.xyz", "xyz"),
        (f"{PAIRS} -o m.gseg --plot labels/a.png --overwrite", "a.png"),
        (f"{PAIRS} -o m.gseg --ignore 0 --ignore 20", "two classes"),
    ],
)
def test_misuse_gives_one_line_and_no_file(truth, arguments, message):
    failed = run(f"train recipe.toml {arguments}")
    assert failed.exit_code == 1 and message in failed.output
    assert failed.output.count("\n") == 1 and "Unexpected" not in failed.output
    assert not list(Path().glob("m.*"))


def test_colours_are_the_same_small_numbers_in_every_file(truth):
    for name, paints in ("a", [(255, 0, 0), (255, 255, 255)]), ("b", [(0, 0, 0), (255, 255, 255)]):
        labels = np.asarray(Image.open(f"labels/{name}.png"))
        colors = np.uint8([(0, 0, 0), *paints])[np.searchsorted([0, 20, 70], labels)]
        Image.fromarray(colors).save(f"labels/{name}.png")
    trained = run(f"train recipe.toml {PAIRS} --ignore 0 -o m.gseg")
    assert "Classes: 1 (#ff0000), 2 (#ffffff)\n" in trained.output
    run("segment images/c.png -m m.gseg -o out.png")
    assert np.mean(np.asarray(Image.open("out.png"))[1:] == 1 + (truth[1:] == 70)) > 0.97
    mixed = PAIRS.replace("b.png", "c.png")
    assert "same way" in run(f"train recipe.toml {mixed} -o n.gseg").output


def test_the_colour_on_the_background_of_nuclei_is_class_one(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    image, nuclei = synthetic_nuclei((90, 90), 8, seed=7)
    np.save("a.npy", image.data)
    marks = (1 + (nuclei > 0)) * (rng.random(nuclei.shape) < 0.05)
    Image.fromarray(np.uint8([(0, 0, 0), (255, 0, 0), (0, 0, 255)])[marks]).save("m.png")
    line = "train nuclei --images a.npy --labels m.png --label-kind classes --ignore 0 -o m.gseg"
    assert "Classes: 1 (#ff0000), 2 (#0000ff)" in run(line).output


@pytest.mark.parametrize("pairs", [PAIRS, "--images images/a.png --labels labels/a.png"])
def test_a_held_out_score_stands_beside_the_untrained_one(truth, pairs):
    scores = json.loads(run(f"train recipe.toml {pairs} --ignore 0 -o m.gseg --json").stdout)
    assert scores["held_out"]["untrained"] < 0.5 < 0.85 < scores["held_out"]["trained"]
    assert "Held-out mean IoU" in run(f"train recipe.toml {pairs} --ignore 0 -o n.gseg").stdout


def test_strokes_are_not_trained_on_as_if_zero_were_a_class(truth):
    marks = np.zeros_like(truth)
    marks[3:6, 3:20], marks[15:18, 3:20] = 1, 2
    gs.write_labels("marks.png", marks)
    line = "train recipe.toml --images images/c.png --labels marks.png -o m.gseg"
    assert "--ignore 0" in run(line).stderr
    assert "Classes: 1, 2" in run(f"{line} --ignore 0").stdout


def test_outlines_train_the_classes_of_their_names(truth):
    for name, order in ("a", 1), ("c", -1):
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "LineString", "coordinates": [[2, y], [20, y]]},
                "properties": {"classification": {"name": kind}},
            }
            for y, kind in [(4, "dark"), (17, "bright")][::order]
        ]
        Path(f"{name}.geojson").write_text(json.dumps(features))
    line = "train recipe.toml --images images/a.png images/c.png --labels a.geojson c.geojson"
    assert "Classes: 1 (bright), 2 (dark)" in run(f"{line} --ignore 0 -o m.gseg").stdout


def test_pixels_learns_from_strokes_and_writes_probabilities(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    truth = 1 + (np.indices((24, 30))[1] > 11)
    np.save("a.npy", rng.normal(50 * truth, 3))
    np.save("marks.npy", truth * np.isin(np.indices(truth.shape)[1], (4, 22)))
    assert run("train pixels --images a.npy --labels marks.npy -o mine.gseg").exit_code == 0
    assert run("segment a.npy -m mine.gseg -o trained.npy --maps maps.tif").exit_code == 0
    assert run("segment a.npy -m pixels --scribbles marks.npy -o direct.npy").exit_code == 0
    maps = [gs.read_image("maps.tif", time=page).data for page in range(2)]
    for found in np.load("trained.npy"), np.load("direct.npy"), 1 + np.argmax(maps, axis=0):
        np.testing.assert_array_equal(found, truth)


def test_no_score_is_printed_where_the_held_out_labels_have_one_class(truth):
    Image.fromarray(np.full((24, 24), 20, np.uint8)).save("labels/b.png")
    result = run(f"train recipe.toml {PAIRS} -o mine.gseg")
    assert result.exit_code == 0 and "Held-out" not in result.stdout
