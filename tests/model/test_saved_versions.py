"""Files that earlier releases saved must still open, and still predict what they did.

To add one, run this file with the name of a ready model, or of one in MODELS.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P
from graphseg.model.saved_types import OTHER_TYPES, stable_name, type_named
from graphseg.model.storage import FORMAT_VERSION, encode

FOLDER = Path(__file__).with_name("saved")


def classifiers():
    kinds = [gs.classifiers.Forest(3), gs.classifiers.NeuralNetwork((8,), 200), "logistic", "svm"]
    features = ["intensity", "coordinates", gs.features.Multiscale((1, 2))]
    nodes = {f"pixels{i}": P.Classifier(kind, features, 200) for i, kind in enumerate(kinds)}
    return gs.Model(nodes, {"smooth": P.ContrastPotts()}, gs.inference.Expansion())


def amn():
    nodes = {"color": P.ColorGMM(2), "amn": P.AMN()}
    return gs.Model(nodes, {"edges": P.AMNEdges()}, "expansion", gs.MaxMargin(max_iterations=30))


MODELS = {"classifiers": classifiers, "amn": amn}


def discs(seed):
    """Bright, rough discs on a dark ground, and the number of each."""
    rng = np.random.default_rng(seed)
    places, instances = np.moveaxis(np.indices((40, 40)), 0, -1), np.zeros((40, 40), np.uint8)
    for number, centre in enumerate([(10, 11), (12, 28), (29, 19)], 1):
        instances[np.linalg.norm(places - centre - rng.normal(size=2), axis=-1) < 7] = number
    image = np.where(instances, 150, 60) + rng.normal(size=(40, 40)) * np.where(instances, 30, 15)
    return image.clip(0, 255).astype(np.uint8), instances


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.gseg")), ids=lambda path: path.stem)
def test_an_earlier_file_predicts_as_it_did(path):
    model, then = gs.load_model(path), np.load(path.with_suffix(".npz"))
    found = model.run(then["image"])
    assert len(np.unique(then["prediction"])) > 1
    assert np.mean(found.prediction == then["prediction"]) > 0.995
    assert found.result.energy == pytest.approx(then["energy"], rel=0.01)


def assert_same_parameters(entry, value):
    """Follow a version 1 entry through the loaded value, leaving out what was learned."""
    match entry:
        case {"class": name, "fields": fields}:
            assert type(value).__name__ == name.rpartition(".")[2]
            for key in fields:
                if not key.endswith("_"):
                    assert_same_parameters(fields[key], getattr(value, key))
        case {"dict": items}:
            assert list(items) == list(value)
            assert_same_parameters(list(items.values()), list(value.values()))
        case {"tuple": items} | ([*_] as items):
            for pair in zip(items, value, strict=True):
                assert_same_parameters(*pair)
        case {"array": _} | {"scalar": _}:
            assert isinstance(value, np.ndarray | np.generic)
        case _:
            assert entry == value


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("v1-*.gseg")), ids=lambda path: path.stem)
def test_a_version_1_file_opens_with_all_its_parameters_and_arrays(path):
    model, arrays = gs.load_model(path), []
    encode(model, arrays)
    with zipfile.ZipFile(path) as archive:
        assert_same_parameters(json.loads(archive.read("model.json"))["model"], model)
        stored = [np.load(archive.open(name)) for name in archive.namelist()[1:]]
    assert {array.tobytes() for array in stored} <= {array.tobytes() for array in arrays}


def test_every_version_of_the_format_has_files():
    assert all(list(FOLDER.glob(f"v{version + 1}-*.gseg")) for version in range(FORMAT_VERSION))


@pytest.mark.parametrize("name", [*OTHER_TYPES, "potentials.Potts", "inference.TRWS"])
def test_a_stable_name_leads_to_its_type_and_back(name):
    assert stable_name(type_named(name)) == name


def add_file(name):
    path = FOLDER / f"v{FORMAT_VERSION}-{name}.gseg"
    if path.exists():
        sys.exit(f"{path} is a record of an earlier release. Choose another name.")
    model = MODELS[name]() if name in MODELS else gs.load_model(name)
    images, labels = zip(*map(discs, range(2)), strict=True)
    if model.label_kind == "classes":
        labels = [np.where(array, 200, 3) for array in labels]
    model.fit(images, labels).save(path)
    image = discs(2)[0]
    found = model.run(image)
    record = {"image": image, "prediction": found.prediction, "energy": found.result.energy}
    np.savez_compressed(path.with_suffix(".npz"), **record)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        add_file(name)
