import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

import graphseg as gs
from graphseg import potentials as P
from graphseg.classifiers import Forest, NeuralNetwork
from graphseg.inference import Expansion
from graphseg.model import storage
from graphseg.model.storage import decode, encode

LABELS = np.repeat([[-4, 0, 300]], 8, axis=1).repeat(16, axis=0)
IMAGE, NEW = np.sign(LABELS) + 3 + np.random.default_rng(0).normal(0, 0.4, (2, 16, 24))


def trained(classifier, features=("intensity", "multiscale")):
    nodes = {"pixels": P.Classifier(classifier, features), "amn": P.AMN()}
    learner, engine = gs.PseudoLikelihood(), Expansion(max_iterations=3)
    return gs.Model(nodes, {"edges": P.AMNEdges()}, engine, learner).fit([IMAGE], [LABELS])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.gseg"
    trained(Forest(3)).save(path)
    return path


def rewritten(saved, change, method=zipfile.ZIP_DEFLATED):
    """Copy a file, with ``change`` applied to its members by name."""
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(saved.with_name("changed.gseg"), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return saved.with_name("changed.gseg")


def replacing(old, new):
    def change(members):
        assert old.encode() in members["model.json"]
        members["model.json"] = members["model.json"].replace(old.encode(), new.encode())

    return change


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("classifier", [Forest(3), NeuralNetwork((8,), 20), "logistic", "svm"])
def test_a_round_trip_changes_nothing(tmp_path, classifier):
    model = trained(classifier)
    model.save(tmp_path / "a.gseg")
    loaded = gs.load_model(tmp_path / "a.gseg")
    costs = [one.network(NEW).flatten().costs for one in (model, loaded)]
    np.testing.assert_array_equal(*costs, strict=True)
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW), strict=True)
    assert repr(loaded) == repr(model) and str(loaded.curve_) == str(model.curve_)
    loaded.fit([IMAGE], [LABELS]).save(tmp_path / "b.gseg")
    assert (tmp_path / "a.gseg").read_bytes() == (tmp_path / "b.gseg").read_bytes()


def test_a_saved_model_runs_without_scikit_learn(saved):
    script = (
        "import sys; sys.modules['sklearn'] = None; import graphseg as gs; "
        "print(gs.load_model(sys.argv[1]).network([[2.0, 3.0, 4.0]]).n_labels)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True) == "3\n"


def test_every_ready_model_can_be_saved(tmp_path):
    from graphseg.model.loading import ready_models

    for name in ready_models():
        gs.load_model(name).save(tmp_path / "ready.gseg", overwrite=True)
        assert repr(gs.load_model(tmp_path / "ready.gseg")) == repr(gs.load_model(name))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.just('é"\n'),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["class", "array", "dict", "é"]), inner)
        ),
        max_leaves=8,
    )
)
def test_plain_values_come_back_as_they_were(value):
    text = json.dumps(encode(value, []), allow_nan=False)
    assert repr(decode(json.loads(text), None)) == repr(value)


def test_a_users_own_parts_are_refused_and_the_old_file_is_kept(tmp_path):
    class Mine:
        term = P.Potts().term

    path = tmp_path / "model.gseg"
    path.write_text("old")
    for model, place in [
        (trained(GaussianNB()), r"\['pixels'\].classifier is a GaussianNB"),
        (trained("logistic", lambda image: image.values), "features is a function"),
        (gs.Model(edges={"smooth": Mine()}), r"\['smooth'\] is a Mine"),
    ]:
        with pytest.raises(gs.InputError, match=place):
            model.save(path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_interrupted_save_keeps_the_old_file(tmp_path, saved, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    (tmp_path / "model.gseg").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gs.load_model(saved).save(tmp_path / "model.gseg", overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_damage_is_refused_or_harmless(saved, rng):
    data, path = saved.read_bytes(), saved.with_name("damaged.gseg")
    for length in 0, 10, len(data) // 2, len(data) - 5:
        path.write_bytes(data[:length])
        with pytest.raises(gs.InputError, match="damaged"):
            gs.load_model(path)
    for place in rng.integers(len(data), size=40):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :])
        try:
            gs.load_model(path).save(path, overwrite=True)
        except gs.InputError:
            continue
        assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replacing('"format_version": 2', '"format_version": 3'), "newer graphseg"),
        (replacing("potentials.AMNEdges", "os.system"), "not one of this graphseg's"),
        (replacing("potentials.AMNEdges", "io.imagefile.Selection"), "not one of this"),
        (replacing("potentials.AMNEdges", "potentials.exports"), "not one of this"),
        (replacing('"floor"', '"flour"'), "field 'flour'"),
        (replacing('"n_features_": 21', '"n_features_": 2'), "contradict"),
        (lambda members: members.pop("arrays/1.npy"), "damaged"),
        (lambda members: members.update({"model.json": b"[" * 10**5}), "damaged"),
        (lambda members: members.update({"arrays/1.npy": npy([None])}), "not numbers"),
        (lambda members: members.update({"arrays/1.npy": npy(np.ones(99))[:200]}), "not the size"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(saved, change, message):
    with pytest.raises(gs.InputError, match=message):
        gs.load_model(rewritten(saved, change))


def test_no_array_of_a_wrong_size_reaches_a_kernel(saved):
    with zipfile.ZipFile(saved) as archive:
        arrays = {name: np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()[1:]}
    survivors = []
    for name, array in arrays.items():
        short = {name: npy(array[..., :-1] if array.ndim else array[None][:0])}
        try:
            gs.load_model(rewritten(saved, lambda members, s=short: members.update(s))).network(NEW)
            survivors.append(array)
        except gs.InputError:
            pass
    (curve,) = survivors
    np.testing.assert_array_equal(curve, gs.load_model(saved).curve_.objective)


def test_limits(saved, monkeypatch, tmp_path):
    monkeypatch.setattr(storage, "MAX_GROWTH", 10**5)
    with pytest.raises(gs.TooLargeError, match="would unpack"):
        gs.load_model(rewritten(saved, lambda members: members.update(zeros=bytes(10**6))))
    with pytest.raises(gs.InputError, match="other than deflate"):
        gs.load_model(rewritten(saved, lambda members: None, zipfile.ZIP_BZIP2))
    flat = gs.Model({"marks": P.Scribbles(np.zeros((1000, 1000), np.uint8))})
    flat.save(tmp_path / "flat.gseg")
    assert gs.load_model(tmp_path / "flat.gseg").nodes["marks"].marks.shape == (1000, 1000)
    monkeypatch.setattr(storage, "MAX_BYTES", 10**5)
    for work in gs.load_model, flat.save:
        with pytest.raises(gs.TooLargeError, match="too large"):
            work(tmp_path / "flat.gseg")
