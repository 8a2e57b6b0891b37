import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import graphseg as gs
from graphseg.classifiers import Forest
from graphseg.potentials.classifier import Classifier


def rough_and_smooth(rng, shape=(40, 48)):
    """Two halves of one mean, which only their surroundings tell apart."""
    labels = (np.indices(shape)[-1] >= shape[-1] // 2).astype(int)
    noise = rng.uniform(-1, 1, shape) * np.where(labels, 100, 15)
    return (128 + noise).astype(np.uint8), labels


@pytest.mark.parametrize("shape", [(40, 48), (6, 12, 48)])
@pytest.mark.parametrize(
    "classifier",
    ["logistic", "svm", Forest(8), GaussianNB(), make_pipeline(StandardScaler(), LinearSVC())],
    ids=lambda choice: str(choice)[:8],
)
def test_it_tells_textures_apart(rng, classifier, shape):
    (image, labels), (new, _) = rough_and_smooth(rng, shape), rough_and_smooth(rng, shape)
    potential = Classifier(classifier, max_samples=600).fit([image], [labels])
    net = gs.MarkovNetwork(gs.Grid(shape), 2).add("pixels", potential, new)
    assert np.mean(net.flatten().costs.argmin(axis=-1) == labels) > 0.93
    assert getattr(classifier, "classes_", None) is None


def test_dtype_and_what_the_mask_hides_change_nothing(rng):
    image, labels = rough_and_smooth(rng)
    potential = Classifier("logistic").fit([image], [labels])
    expected = potential.probabilities(image)
    for same in image / 255, image.astype(np.uint16) * 257:
        np.testing.assert_allclose(potential.probabilities(same), expected, atol=1e-3)
    mask = np.indices(image.shape)[0] < 25
    hidden = [gs.Image(np.where(mask, image, fill), mask=mask) for fill in (0.0, np.nan)]
    np.testing.assert_array_equal(*map(potential.probabilities, hidden))


@pytest.mark.parametrize(("balanced", "shares"), [(False, [0.9, 0, 0.1]), (True, [0.5, 0, 0.5])])
def test_sampling_by_class_keeps_the_classes_shares(balanced, shares):
    labels = np.repeat([0, 2, -1], [900, 100, 200]).reshape(30, 40)
    potential = Classifier(DummyClassifier(), "intensity", max_samples=300, balanced=balanced)
    potential.fit([np.ones((30, 40))], [labels])
    np.testing.assert_allclose(potential.classifier_.class_prior_, [2 / 3, 1 / 3], atol=0.01)
    np.testing.assert_allclose(potential.probabilities(np.ones((2, 2)))[0, 0], shares, atol=1e-6)


def test_misuse_is_explained(rng):
    image, labels = rough_and_smooth(rng)
    with pytest.raises(gs.NotFittedError):
        Classifier().probabilities(image)
    with pytest.raises(gs.InputError, match="Did you mean 'forest'"):
        Classifier("forrest")
    with pytest.raises(gs.InputError, match="learned from 2D images"):
        Classifier("logistic").fit([image], [labels]).probabilities(np.ones((5, 5, 5)))


def test_each_pixel_in_a_mask_gets_its_own_probabilities(rng, monkeypatch):
    monkeypatch.setattr("graphseg.features.bank._ROWS_AT_ONCE", 50)
    image, mask = rng.random((20, 30)), rng.random((20, 30)) < 0.6
    fitted = gs.potentials.Classifier("logistic", ["intensity", "coordinates"])
    fitted.fit([image], [1 * (image > 0.5)])
    masked = fitted.probabilities(gs.Image(image, mask=mask))
    np.testing.assert_allclose(masked, fitted.probabilities(image) * mask[..., None], atol=1e-5)
