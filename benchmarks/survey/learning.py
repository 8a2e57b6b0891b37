"""Learners, classifiers, the potentials and features that they train, and the trained models."""

import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from skimage.feature import multiscale_basic_features
from skimage.registration import optical_flow_tvl1
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import graphseg as gs
from graphseg import potentials as P

from . import inputs
from .memory import command
from .table import Job, Row

SMALL = (16, 16), (64, 64), (202, 202)
TINY = (16, 16), (32, 32), (101, 101)
MEDIUM = (16, 16), (256, 256), (810, 810)
BLOCKS = (8, 8, 8), (16, 16, 16), (35, 35, 35)
STACKS = (8, 8, 8), (40, 40, 40), (86, 86, 86)
SAMPLES = (256,), (4_000,), (40_000,)
PIXELS = (256,), (50_000,), (500_000,)
# How many networks of 16² there are.
BATCHES = (1, 16, 16), (8, 16, 16), (80, 16, 16)

_folder = TemporaryDirectory()
warnings.simplefilter("ignore", ConvergenceWarning)


def truth_of(shape, n_labels, seed=0, pattern=None):
    if pattern:
        return pattern(shape, n_labels)
    return inputs.regions(shape, n_labels, seed, grain=min(6, max(min(shape) // 8, 2)))


def network_of(shape, n_labels=4, seed=0, neighbours=None, masked=False, amn=False, **hard):
    """Give a network of two noisy node terms and smoothing, and its true labels."""
    labels = truth_of(shape, n_labels, seed, hard.get("pattern"))
    graph = gs.Grid(shape, neighbours, mask=inputs.ball(shape) if masked else None)
    if hard.get("mesh"):
        edges, labels = inputs.mesh(shape, n_labels)
        graph = gs.Graph(len(labels), edges)
    network = gs.MarkovNetwork(graph, n_labels)
    if amn:
        image = inputs.image(labels, 3, seed=seed)
        image = gs.Image(image, channel_axis=-1)
        return network.add("nodes", P.AMN(), image).add("edges", P.AMNEdges(), image), labels
    for name, share in ("good", 1.0), ("poor", 0.3):
        costs = inputs.costs(labels, n_labels, share * hard.get("signal", 1.0), seed + (share < 1))
        network.add(name, gs.NodeTerm(costs))
    return network.add("smooth", gs.EdgeTerm()), labels


def learning(learner, shape, **options):
    network, labels = network_of(shape, **options)
    return Job(partial(learner.fit, [network], [labels]), network.flatten().costs)


def learning_from_many(learner, shape):
    networks, labels = zip(*(network_of(shape[1:], seed=i) for i in range(shape[0])), strict=True)
    return Job(partial(learner.fit, networks, labels), np.zeros((*shape, 4), np.float32))


def learner_rows():
    margin, error = gs.MaxMargin(), gs.MinimumError()
    pseudo, likelihood = gs.PseudoLikelihood(), gs.MaxLikelihood()
    for learner in margin, error, pseudo, likelihood:
        name = f"`{type(learner).__name__}`"
        yield Row(name, partial(learning, learner), SMALL)
        yield Row(f"{name}, many networks", partial(learning_from_many, learner), BATCHES)
    for learner, name, shapes, options in [
        (margin, "2 labels, 8 neighbours", SMALL, {"n_labels": 2, "neighbours": 8}),
        (margin, "26 neighbours, masked", BLOCKS, {"neighbours": 26, "masked": True}),
        (margin, "a general graph", SMALL, {"mesh": True}),
        (margin, "an AMN of 24 weights", TINY, {"amn": True}),
        (margin, "flat costs", SMALL, {"signal": 0.1}),
        (error, "thin threads", SMALL, {"pattern": inputs.threads}),
        (error, "64 labels", TINY, {"n_labels": 64}),
        (pseudo, "64 labels", TINY, {"n_labels": 64}),
        (pseudo, "an AMN of 24 weights", SMALL, {"amn": True}),
        (gs.MaxMargin(method="qp"), "one QP", ((8, 8), (16, 16), (51, 51)), {"n_labels": 2}),
    ]:
        title = f"`{type(learner).__name__}`, {name}"
        yield Row(title, partial(learning, learner, **options), shapes)


def standardised(classifier):
    return make_pipeline(StandardScaler(), classifier)


CLASSIFIERS = {
    gs.classifiers.Forest: lambda: RandomForestClassifier(40, max_depth=16, n_jobs=-1),
    gs.classifiers.NeuralNetwork: lambda: standardised(MLPClassifier((48, 24))),
    gs.classifiers.Logistic: lambda: standardised(LogisticRegression()),
    gs.classifiers.SVM: lambda: standardised(CalibratedClassifierCV(SVC(C=10), ensemble=False)),
}


def samples_of(count):
    labels = truth_of((side := int(count**0.5) + 1, side), 4)
    features = gs.features.stack_features("multiscale", gs.Image(inputs.image(labels)))
    return np.ascontiguousarray(features.reshape(labels.size, -1)[:count]), labels.ravel()[:count]


def training(kind, shape):
    samples, peer = samples_of(*shape), CLASSIFIERS[kind]()
    return Job(partial(kind().fit, *samples), peer=partial(peer.fit, *samples))


@cache
def trained_classifiers(kind):
    return [classifier.fit(*samples_of(2000)) for classifier in (kind(), CLASSIFIERS[kind]())]


def classifying(kind, shape):
    (ours, theirs), (samples, _) = trained_classifiers(kind), samples_of(*shape)
    return Job(partial(ours.predict_proba, samples), peer=partial(theirs.predict_proba, samples))


def classifier_rows():
    for kind in CLASSIFIERS:
        name, few = f"`{kind.__name__}`", ((256,), (1_000,), (10_000,))
        shapes = few if kind is gs.classifiers.SVM else SAMPLES
        yield Row(f"{name}, fit", partial(training, kind), shapes, "scikit-learn")
        yield Row(f"{name}, predict", partial(classifying, kind), PIXELS, "scikit-learn")


def sections(shape, n_labels=4, channels=None):
    """Give three images of one layout, each moved a little, and their labels."""
    labels = [np.roll(truth_of(shape, n_labels), shift, axis=-1) for shift in (-2, 2, 0)]
    axis = channels and -1
    arrays = (inputs.image(own, channels, seed=seed) for seed, own in enumerate(labels))
    return [gs.Image(array, channel_axis=axis) for array in arrays], labels


def multiscale(shape):
    # The peer gives one feature fewer at each scale.
    image, bank = sections(shape)[0][0], gs.features.Multiscale((1, 2, 4, 8))
    peer = partial(multiscale_basic_features, image.data, sigma_min=1, sigma_max=8)
    return Job(partial(bank, image), peer=peer)


def registering(shape):
    moving, _, fixed = sections(shape)[0]
    peer = partial(optical_flow_tvl1, fixed.data, moving.data)
    return Job(partial(gs.features.register, moving, fixed), peer=peer)


def condensing(shape):
    image = sections(shape)[0][0]
    options = {"size": 24, "n_patches": image.data.size}
    return Job(partial(gs.features.learn_epitome, [image], **options), image.values)


def fitting(make, shape):
    images, labels = sections(shape)
    return Job(partial(make().fit, images[:2], labels[:2]), images[0].values)


def costing(make, shape, n_labels=4, channels=None, masked=False):
    """Time a potential's term. It is fitted on images of one size, so that only the job grows."""
    images, labels = sections((96, 96) if len(shape) == 2 else (20, 20, 20), n_labels, channels)
    potential = make()
    if hasattr(potential, "fit"):
        potential.fit(images[:2], labels[:2])
    data, mask = sections(shape, n_labels, channels)[0][2].data, masked and inputs.ball(shape)
    image = gs.Image(data, channel_axis=channels and -1, mask=mask if masked else None)
    grid = gs.Grid(shape, mask=image.mask)
    return Job(partial(potential.term, grid, image, n_labels), image.values)


def potential_rows():
    epitome = partial(P.Epitome, rounds=2)
    makers = {"`Epitome`": epitome, "`PatchGMM`": P.PatchGMM, "`Position`": P.Position}
    makers |= {"`Position`, share": partial(P.Position, "share"), "`Classifier`": P.Classifier}
    for name, make in makers.items():
        yield Row(f"{name}, fit", partial(fitting, make), SMALL)
    for name, make in (makers | {"`AMN`": P.AMN, "`AMNEdges`": P.AMNEdges}).items():
        yield Row(name, partial(costing, make), MEDIUM)
    for name in "`Epitome`", "`PatchGMM`", "`Position`":
        options = {"channels": 3, "masked": True}
        yield Row(f"{name}, colour, masked", partial(costing, makers[name], **options), STACKS)
    yield Row("`Position`, 64 labels", partial(costing, P.Position, n_labels=64), SMALL)


def training_model(name, shape):
    images, labels = sections(shape)
    return Job(partial(gs.load_model(name).fit, images[:2], labels[:2]), images[0].values)


@cache
def trained(name, ndim):
    images, labels = sections((96, 96) if ndim == 2 else (20, 20, 20))
    return gs.load_model(name).set_params(learner=None).fit(images[:2], labels[:2])


def predicting(name, shape):
    image = sections(shape)[0][2]
    return Job(partial(trained(name, len(shape)).predict, image), image.values)


def storing(shape, load):
    images, labels = sections(shape)
    model = gs.Model({"position": P.Position()}).fit(images[:2], labels[:2])
    save = partial(model.save, overwrite=True)
    save(path := Path(_folder.name, f"{shape[0]}.gseg"))
    return Job(partial(gs.load_model if load else save, path), images[0].values)


def training_command(shape):
    (image, *_), (labels, *_) = sections(shape)
    names = [Path(_folder.name, f"{kind}{shape[0]}.npy") for kind in ("image", "labels")]
    np.save(names[0], image.data), np.save(names[1], labels)
    files = "--images", names[0], "--labels", names[1], "-o", Path(_folder.name, "mine.gseg")
    return Job(partial(command, "train", "texture", *files, "--overwrite"), image.values)


def model_rows():
    for name in "texture", "atlas":
        yield Row(f"`{name}`, fit", partial(training_model, name), TINY)
        for shapes in MEDIUM, STACKS:
            yield Row(f"`{name}`, predict", partial(predicting, name), shapes)
    yield Row("`save`, with `Position`", partial(storing, load=False), MEDIUM)
    yield Row("`load_model`, the same", partial(storing, load=True), MEDIUM)
    yield Row("`graphseg train texture`", training_command, BLOCKS)


ROWS = [
    *learner_rows(),
    *classifier_rows(),
    Row("`Multiscale`", multiscale, MEDIUM, "scikit-image"),
    Row("`Multiscale`", multiscale, STACKS, "scikit-image"),
    Row("`register`", registering, MEDIUM, "scikit-image's TV-L1"),
    Row("`register`", registering, STACKS, "scikit-image's TV-L1"),
    Row("`learn_epitome`, all patches", condensing, SMALL),
    *potential_rows(),
    *model_rows(),
]
