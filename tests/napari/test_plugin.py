"""The plugin in a real viewer. Without a screen, run it under ``xvfb-run``."""

import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile

import graphseg as gs
from graphseg.io.registry import FORMATS
from graphseg.testing import synthetic_nuclei

napari = pytest.importorskip("napari")
pytest.importorskip("pytestqt")
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("napari needs a display; use xvfb-run", allow_module_level=True)


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer(show=False)
    yield viewer
    viewer.close()


@pytest.fixture
def press(viewer, qtbot):
    def press(text):
        press.panel.buttons[text].native.click()
        qtbot.waitUntil(lambda: press.panel.buttons.enabled, timeout=120_000)
        return press.panel.status.value

    press.panel = viewer.window.add_plugin_dock_widget("graphseg", "Segment")[1]
    return press


def test_the_manifest_lists_every_format():
    patterns = (Path(gs.__file__).parent / "napari" / "napari.yaml").read_text()
    suffixes = (suffix.replace(".ome", "") for kind in FORMATS for suffix in kind.suffixes)
    assert all(f'"*{suffix}"' in patterns for suffix in suffixes)


def test_a_frame_of_a_movie_is_segmented_in_place_off_the_main_thread(
    viewer, press, tmp_path, monkeypatch
):
    def run(*arguments, **options):
        threads.append(threading.current_thread())
        return original(*arguments, **options)

    threads, original = [], gs.Model.run
    counts = 3, 6
    frames = [synthetic_nuclei((90, 90), n, seed=7)[0].data for n in counts]
    monkeypatch.setattr(gs.Model, "run", run)
    movie = np.stack([np.stack([frame, 0 * frame]) for frame in frames]).astype(np.float32)
    notes = {"axes": "TCYX", "unit": "um", "Labels": ["DAPI", "GFP"] * 2}
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, resolution=(2, 2), metadata=notes)
    dapi, _ = viewer.open(tmp_path / "a.tif", plugin="graphseg")
    viewer.dims.set_point(0, 1)
    press.panel.model.value, press.panel.image.value = "nuclei", dapi
    assert press("Segment").startswith(f"{counts[1]} objects")
    labels = viewer.layers["a DAPI labels"]
    assert (labels.scale.tolist(), labels.translate.tolist()) == ([1, 0.5, 0.5], [1, 0, 0])
    assert labels.features["area"].tolist() == (np.bincount(labels.data.ravel())[1:] / 4).tolist()
    assert press.panel.table.shape[0] == counts[1] and threads[0] is not threading.main_thread()


def test_scribbles_train_a_model_for_the_next_image(viewer, press, rng, tmp_path):
    assert "no image layer" in press("Segment")
    truth = np.repeat([[1] * 20 + [2] * 20], 40, axis=0)
    viewer.add_image(rng.normal(50 * truth, 5), name="a", scale=(2, 2))
    assert "needs scribbles" in press("Train")
    press("Paint")
    viewer.layers["scribbles"].data[5:30, 5:8] = 1
    press.panel.model.value = "mixture"
    assert "two classes" in press("Train")
    viewer.layers["scribbles"].data[5:30, 30:33] = 2
    assert press("Train").startswith("2 classes")
    press.panel.image.value = viewer.add_image(rng.normal(50 * truth.T, 5), name="b", scale=(2, 2))
    press.panel.scribbles.value = None
    for _ in range(2):
        press("Segment")
    assert sum("b labels" in layer.name for layer in viewer.layers) == 1
    np.testing.assert_array_equal(viewer.layers["b labels"].data, truth.T)
    assert viewer.layers["b probability of 2"].data[30:].min() > 0.9
    press.panel.save(str(tmp_path / "m.gseg"))
    assert gs.load_model(tmp_path / "m.gseg").classes_.tolist() == [1, 2]
