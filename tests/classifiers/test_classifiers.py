import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import graphseg as gs
from graphseg.classifiers import SVM, Forest, Logistic, NeuralNetwork

KINDS = {
    "forest": lambda: Forest(n_trees=8),
    "network": lambda: NeuralNetwork(hidden=(12,), steps=150),
    "logistic": Logistic,
    "svm": SVM,
}


def scale(samples):
    return (samples - samples.mean(axis=0)) / samples.std(axis=0)


def blobs(rng, n_classes, n=256):
    classes = rng.integers(n_classes, size=n)
    return (rng.normal(size=(n, 5)) + 4 * np.eye(5)[classes]).astype(np.float32), classes


@pytest.mark.parametrize("n_classes", [2, 4])
def test_arrays_predict_as_scikit_learn_does(rng, n_classes):
    samples, classes = blobs(rng, n_classes)
    options = {"alpha": 1e-3, "batch_size": 256, "learning_rate_init": 4e-3, "random_state": 0}
    with pytest.warns(match="Maximum iterations"):
        network = MLPClassifier((12,), max_iter=14, **options).fit(scale(samples), classes)
        network.set_params(warm_start=True, max_iter=6, learning_rate_init=4e-4)
        network.fit(scale(samples), classes)
    logistic = LogisticRegression().fit(scale(samples), classes)
    for ours, theirs in (NeuralNetwork((12,), steps=20), network), (Logistic(), logistic):
        found = ours.fit(samples, classes).predict_proba(samples)
        np.testing.assert_allclose(found, theirs.predict_proba(scale(samples)), atol=2e-3)

    forest = RandomForestClassifier(8, max_depth=16, max_samples=256, random_state=0)
    new = rng.normal(size=(5000, 5)).astype(np.float32) * 3
    found = Forest(8).fit(samples, classes).predict_proba(new)
    np.testing.assert_allclose(found, forest.fit(samples, classes).predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_svm_scores_are_scikit_learns(rng, n_classes):
    samples, classes = blobs(rng, n_classes)
    theirs = SVC(C=10, gamma=1 / 5, decision_function_shape="ovo").fit(scale(samples), classes)
    expected = theirs.decision_function(scale(samples)).reshape(256, -1) - theirs.intercept_
    np.testing.assert_allclose(
        SVM().fit(samples, classes)._scores(samples.T).T, expected, atol=0.02
    )


@pytest.mark.parametrize("kind", KINDS)
def test_any_classes_and_any_scale_of_features(rng, kind):
    values, units = np.array([-3, 7, 500]), [1e-9, 1e6, 1, 0, 1]
    (samples, classes), (new, truth) = blobs(rng, 3), blobs(rng, 3)
    fitted = KINDS[kind]().fit(samples * units, values[classes])
    fitted.check_fitted_state()
    probabilities = fitted.predict_proba(new * units)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert np.mean(fitted.classes_[probabilities.argmax(axis=1)] == values[truth]) > 0.93


@pytest.mark.parametrize("kind", KINDS)
def test_one_class_and_misuse(rng, kind):
    samples, _ = blobs(rng, 2)
    with pytest.raises(gs.NotFittedError):
        KINDS[kind]().predict_proba(samples)
    fitted = KINDS[kind]().fit(samples, np.full(256, 4))
    assert fitted.predict_proba(samples[:2]).tolist() == [[1], [1]]
    with pytest.raises(gs.InputError, match="fitted on 5 features"):
        fitted.predict_proba(samples[:, :4])


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("left_", 0, 10**6),
        ("left_", 0, 0),
        ("left_", 3, 0),
        ("feature_", 0, 5),
        ("roots_", 1, 10**6),
    ],
)
def test_a_forest_that_would_stray_or_loop_is_refused(rng, name, place, value):
    forest = Forest(n_trees=2).fit(*blobs(rng, 3))
    getattr(forest, name)[place] = value
    with pytest.raises(gs.InputError, match="contradict"):
        forest.check_fitted_state()


def test_a_table_names_a_classifier_and_its_settings(tmp_path):
    potential = gs.potentials.Classifier({"type": "forest", "n_trees": 3}, "intensity")
    model = gs.Model({"it": potential}).fit([[[1, 2, 8, 9]] * 4], [[[1, 1, 2, 2]] * 4])
    model.save(tmp_path / "m.gseg")
    assert gs.load_model(tmp_path / "m.gseg").fitted_.potentials["it"].classifier_.n_trees == 3
    with pytest.raises(gs.InputError, match="n_trees"):
        gs.potentials.Classifier({"type": "forest", "n_tree": 3})
