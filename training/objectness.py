"""The second stage: learn which of the segments that a shipped U-Net leads to are real objects."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array

import graphseg as gs
from graphseg.classifiers import NeuralNetwork
from graphseg.core.state import with_state
from graphseg.methods.nuclei.affinities import RADII, intensity_range
from graphseg.methods.nuclei.estimation import Parameters, Stain
from graphseg.methods.nuclei.objectness import segment_features
from graphseg.methods.nuclei.potential import Cells, Nuclei, Prediction
from graphseg.methods.nuclei.splitting import oversegment
from training.examples import draw, reals
from training.generator import Scene

# By the number of axes: how many images are generated, and their largest shape.
IMAGES = {2: (250, (128, 128)), 3: (90, (32, 48, 48))}


def predictions(name: str, seed: int) -> Iterator[tuple[Prediction, np.ndarray]]:
    """Give the U-Net's output and the labels: of each real image whole, and of generated ones."""
    rng, (count, largest) = np.random.default_rng(seed), IMAGES[len(RADII[name])]
    cases = [(r.signals[0], r.labels, r.radii) for r in dict.fromkeys(reals)]
    for _ in range(count):
        shape = tuple((largest - rng.integers(8, size=len(largest))).tolist())
        cases.append((*draw(name, Scene(rng, shape, np.array(RADII[name]))), RADII[name]))
    for signal, labels, radii in cases:
        estimated = tuple(np.multiply(radii, np.exp(rng.normal(0, 0.15))).tolist())
        found = Parameters(Stain((1.0,)), estimated, *intensity_range(signal), (), False, (0,), 1)
        potential = with_state(Cells() if "cells" in name else Nuclei(), parameters_=found)
        yield potential.prediction(gs.Image(np.float32(signal), full_scale=1.0)), labels


def are_real(segments: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tell which segments match an object, or are a clump of some, which is better kept too."""
    pairs = segments.ravel() + 1, labels.ravel()
    overlaps = coo_array((np.ones(labels.size), pairs)).toarray()
    sizes, true_sizes = overlaps[1:].sum(axis=1), overlaps[:, 1:].sum(axis=0)
    shared = overlaps[1:, 1:]
    matched = (3 * shared >= sizes[:, None] + true_sizes).any(axis=1)
    return matched | (2 * shared > true_sizes).any(axis=1) & (2 * shared.sum(axis=1) > sizes)


def objectness_layers(name: str, seed: int) -> list[np.ndarray]:
    rows, real = [], []
    for predicted, labels in predictions(name, seed):
        inside = predicted.grid.restore(predicted.foreground) > 0
        fragments, _, network = oversegment(inside, predicted, 0.0)
        segments = np.where(fragments > 0, gs.infer(network).labels[fragments], -1)
        present = np.unique(segments[segments >= 0])
        rows.append(segment_features(segments, segments.max() + 1, predicted)[present])
        real.append(are_real(segments, predicted.grid.nearest(labels))[present])
    fitted = NeuralNetwork((16,), 3000, 0.03, seed=seed).fit(np.vstack(rows), np.hstack(real))
    (first, second), (hidden, bias) = fitted.weights_, fitted.biases_
    return [first.T, hidden - first @ fitted.mean_, second[1], bias[1]]
