from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.validation import check_is_fitted

import graphseg as gs
from graphseg import potentials as P
from graphseg.classifiers import Forest


def bands(rng, values=(0, 1, 2), levels=(60, 120, 180), shape=(24, 36), noise=25):
    """Noisy upright bands, and their labels."""
    band = np.indices(shape)[-1] * len(values) // shape[-1]
    image = np.take(levels, band) + noise * rng.normal(size=shape)
    return image.clip(0, 255).astype(np.uint8), np.take(values, band)


def several(rng, count=2, **options):
    return [
        list(arrays) for arrays in zip(*(bands(rng, **options) for _ in range(count)), strict=True)
    ]


def smooth_model(learner=None, **nodes):
    nodes = {"color": P.ColorGMM(components=1), **nodes}
    return gs.Model(nodes, {"smooth": P.Potts()}, "expansion", learner or gs.MaxMargin())


@dataclass
class Memory:
    """A user's potential that knows its training labels by heart, and nothing else."""

    def fit(self, images, labels):
        self.known = {image.data.tobytes(): a for image, a in zip(images, labels, strict=True)}
        return self

    def term(self, graph, image, n_labels):
        guesses = np.random.default_rng(1).integers(n_labels, size=graph.shape)
        known = self.known.get(image.data.tobytes(), np.full(graph.shape, -1))
        return gs.NodeTerm(1 - np.eye(n_labels)[np.where(known >= 0, known, guesses)])


class Means:
    """A user's potential that takes it for granted that every class has pixels."""

    def fit(self, images, labels):
        pixels = np.concatenate([image.data.ravel() for image in images])
        classes = np.concatenate([array.ravel() for array in labels])
        self.means = [pixels[classes == k].mean() for k in range(classes.max() + 1)]
        return self

    def term(self, graph, image, n_labels):
        return gs.NodeTerm(np.square(image.data[..., None] - np.array(self.means)))


class Counts:
    """A user's edge potential with a table of its own classes."""

    def fit(self, images, labels):
        self.size = max(array.max() for array in labels) + 1

    def term(self, graph, image, n_labels):
        return gs.EdgeTerm(1 - np.eye(self.size))


@pytest.mark.parametrize("values", [(0, 1, 2), (70_000, -1, 0), (255, 7, 9)])
def test_it_answers_in_the_users_own_values(rng, values):
    model = smooth_model().fit(*several(rng, values=values))
    image, labels = bands(rng, values, shape=(20, 45))
    assert model.classes_.tolist() == sorted(values)
    assert model.score([image], [labels]) == np.mean(model.predict(image) == labels) > 0.97
    probabilities = model.predict_proba(image)
    np.testing.assert_allclose(probabilities.sum(axis=-1), 1, atol=1e-6)
    assert np.mean(model.classes_[probabilities.argmax(axis=-1)] == labels) > 0.95


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_potential_that_overfits_is_not_trusted(rng, count):
    model = smooth_model(memory=Memory()).fit(*several(rng, count))
    assert abs(model.weights_["memory"]) < 0.5 * model.weights_["color"]
    assert model.score(*several(rng)) > 0.96
    assert not hasattr(model.nodes["memory"], "known") and model.learner.curve_ is None
    assert model.nodes["color"].n_labels is None


@pytest.mark.parametrize(
    "layouts", [[(0, 1, 2), (0, 2), (1, 2, 3)], [(1, 2), (0, 1, 2, 3)], [(0,), (1,), (2,), (3,)]]
)
def test_classes_may_be_missing_from_images(rng, layouts):
    levels = np.array([30, 90, 150, 210])
    pairs = [bands(rng, values, levels[list(values)], noise=20) for values in layouts]
    edges = {"table": Counts(), "amn": P.AMNEdges(())}
    model = gs.Model({"means": Means()}, edges, "expansion", gs.MaxMargin(max_iterations=40))
    model.fit(*zip(*pairs, strict=True))
    assert model.score(*several(rng, values=range(4), levels=levels, noise=20)) > 0.85


def test_ignored_and_masked_pixels_teach_nothing(rng):
    images, labels = several(rng)
    inside = np.indices((24, 36))[0] < 18
    plain = smooth_model().fit(images, labels, masks=inside, spacing=np.ones(2))
    spoilt = [np.where(inside, image, 255 - image) for image in images]
    masked = smooth_model().fit(
        spoilt, [np.where(inside, a, 9) for a in labels], masks=[inside] * 2
    )
    assert masked.weights_ == plain.weights_ and masked.classes_.tolist() == [0, 1, 2]
    partial = [np.where(inside, array, 9) for array in labels]
    ignored = smooth_model().fit(images, partial, ignore={9})
    assert ignored.classes_.tolist() == [0, 1, 2] and ignored.score(images, partial) > 0.97


def test_a_few_strokes_on_one_image_are_enough(rng):
    image, labels = bands(rng, (1, 2, 3), shape=(48, 48))
    marks = np.zeros_like(labels)
    marks[4:44, 8::16] = labels[4:44, 8::16]
    assert smooth_model().fit(image, marks, ignore=0).score([image], [labels]) > 0.95


def test_two_marks_keep_the_given_weights(rng, caplog):
    image, _ = bands(rng)
    marks = np.zeros(image.shape, int)
    marks[3, 3], marks[3, 30] = 1, 2
    assert smooth_model().fit([image], [marks], ignore=0).weights_ == {"color": 1, "smooth": 1}
    assert "Too few pixels" in caplog.text


@pytest.mark.parametrize("learner", [gs.MaxMargin, gs.PseudoLikelihood, gs.MaxLikelihood])
def test_an_amn_learns_volumes_with_channels_first(rng, learner):
    pairs = [
        bands(rng, (5, 6), (100, 150), shape) for shape in [(4, 10, 16), (3, 8, 12), (5, 9, 14)]
    ]
    images = [np.stack([image, rng.integers(255, size=image.shape)]) for image, _ in pairs]
    labels, options = [array for _, array in pairs], {"channel_axis": 0, "spacing": (2, 1, 1)}
    model = gs.Model({"nodes": P.AMN()}, {"edges": P.AMNEdges()}, "graphcut", learner())
    model.fit(images[:2], labels[:2], **options)
    assert model.weights_["nodes"].shape == (6,) and (model.weights_["edges"] >= 0).all()
    assert model.score(images[2:], labels[2:], **options) > 0.93


def test_a_users_learner_is_given_networks_and_obeyed(rng):
    class Fixed:
        def fit(self, networks, labels):
            self.shapes = [(n.graph.shape, a.shape) for n, a in zip(networks, labels, strict=True)]
            return [2.0, 0.25]

    images, labels = several(rng)
    model = smooth_model(Fixed()).fit(images, labels)
    assert model.network(images[0]).weights.tolist() == [2, 0.25]
    assert model.learner.shapes == [((24, 36), (24, 36))] * 2


class Signs:
    """A user's learner that notes the marks on the weights, and counts them up from 1."""

    def fit(self, networks, labels):
        self.nonnegative = networks[0].nonnegative.tolist()
        return 1.0 + np.arange(len(self.nonnegative))


def test_our_costs_keep_their_sign_and_a_users_need_not(rng):
    model = smooth_model(Signs(), means=Means()).fit(*several(rng))
    assert model.learner.nonnegative == [True, False, True]


def test_a_class_that_cannot_be_held_out_smooths_as_the_others_do(rng):
    images, labels = several(rng, values=(0, 1), levels=(60, 180))
    labels[0][:3, :3] = 2
    model = gs.Model({"color": P.ColorGMM(1)}, {"edges": P.AMNEdges(scales=())}, learner=Signs())
    assert model.fit(images, labels).weights_["edges"].tolist() == [2, 3, 2.5]


def test_instances_reach_those_that_ask_and_others_see_two_classes(rng):
    class Counter(Means):
        def fit_instances(self, images, instances):
            self.ids = np.unique(instances).tolist()
            self.fit(images, [np.minimum(array, 1) for array in instances])

    images, labels = several(rng, values=(40, 0, 7, 99), levels=(180, 60, 180, 180))
    model = smooth_model(counter=Counter()).fit(images, labels, label_kind="instances", ignore=99)
    assert model.fitted_.potentials["counter"].ids == [-1, 0, 1, 2]
    assert model.classes_.tolist() == [0, 1] and model.score(images, labels) > 0.98


def test_scikit_learns_tools_work(rng):
    images, labels = several(rng, 4, noise=40)
    model = gs.Model({"pixels": P.Classifier(Forest(5), "intensity")}, {"smooth": P.Potts()})
    search = GridSearchCV(model, {"smooth__weight": [0.0, 2.0]}, cv=2).fit(images, labels)
    assert search.best_params_ == {"smooth__weight": 2.0}
    check_is_fitted(search.best_estimator_)
    assert not hasattr(clone(search.best_estimator_), "classes_")


def test_misuse_is_explained_and_keeps_the_last_fit(rng):
    images, labels = several(rng)
    model = smooth_model().fit(images, labels)
    before = model.fitted_
    for arguments, options, message in [
        ((images, labels[:1]), {}, "2 images, 1 arrays"),
        (([], []), {}, "one or more"),
        ((images, [labels[0], labels[1][1:]]), {}, "Image 2: .* shape"),
        ((images, [array / 2 for array in labels]), {}, "whole numbers"),
        ((images, labels), {"ignore": [0, 1]}, "two classes"),
        ((images, labels), {"ignore": [0, 1, 2]}, "No pixel is labelled"),
        ((images, labels), {"label_kind": "instance"}, "Did you mean 'instances'"),
    ]:
        with pytest.raises(gs.InputError, match=message):
            model.fit(*arguments, **options)
    assert model.fitted_ is before
    with pytest.raises(gs.InputError, match="Give the model a learner"):
        gs.Model({"nodes": P.AMN()}).fit(images, labels)
