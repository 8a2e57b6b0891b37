"""The classical pipelines that the ready models are measured against, without graphseg.

Each is the best baseline that comes with a data set. As a command, it stands for a user's script:

    python -m benchmarks.classical PIPELINE.pickle IMAGE.npy OUTPUT.npy
"""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class GrabCut:
    """OpenCV's, from marks of 1 on the background and 2 on the object, in five rounds."""

    marks: np.ndarray

    def predict(self, pixels):
        import cv2

        state = np.array([cv2.GC_PR_BGD, cv2.GC_BGD, cv2.GC_FGD], np.uint8)[self.marks]
        cv2.grabCut(pixels, state, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
        return 1 + np.isin(state, (cv2.GC_FGD, cv2.GC_PR_FGD))


@dataclass
class RandomWalker:
    """scikit-image's, in the box around the marks, on values clipped to those of the object."""

    marks: np.ndarray

    def predict(self, volume):
        from scipy.ndimage import gaussian_filter
        from skimage.segmentation import random_walker

        box = tuple(slice(max(at.min() - 8, 0), at.max() + 9) for at in np.nonzero(self.marks))
        values, marks = gaussian_filter(volume[box].astype(float), 0.6), self.marks[box]
        middle, reach = np.median(values[marks == 2]), 6 * values[marks == 2].std()
        labels = np.ones(volume.shape, np.uint8)
        labels[box] = random_walker(values.clip(middle - reach, middle + reach), marks, beta=130)
        return labels


def multiscale(image):
    from skimage.feature import multiscale_basic_features

    channel_axis = -1 if image.ndim == 3 else None
    return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=channel_axis)


def gabor(image):
    """Give the log energies at four frequencies and four orientations, pooled at two scales."""
    from scipy.ndimage import gaussian_filter
    from scipy.signal import fftconvolve
    from skimage.filters import gabor_kernel

    bank = (gabor_kernel(f, k * np.pi / 4) for f in (0.05, 0.1, 0.2, 0.4) for k in range(4))
    energies = (np.abs(fftconvolve(image - image.mean(), kernel, "same")) for kernel in bank)
    return np.dstack([np.log(gaussian_filter(e, s) + 1e-3) for e in energies for s in (2, 5)])


@dataclass
class Forest:
    """scikit-learn's random forest on scikit-image's multiscale features, using every core."""

    n_trees: int = 30
    forest: Any = None

    def features(self, image):
        return multiscale(image)

    def fit(self, images, labels):
        """Learn from 10,000 of the pixels whose label is not 0."""
        from sklearn.ensemble import RandomForestClassifier

        rows = np.vstack([self.features(x)[a > 0] for x, a in zip(images, labels, strict=True)])
        classes = np.concatenate([array[array > 0] for array in labels])
        some = np.random.default_rng(0).permutation(len(rows))[:10_000]
        self.forest = RandomForestClassifier(self.n_trees, n_jobs=-1, random_state=0)
        self.forest.fit(rows[some], classes[some])
        return self

    def costs(self, image):
        features = self.features(image)
        shares = self.forest.predict_proba(features.reshape(-1, features.shape[-1]))
        return -np.log(shares + 0.01).reshape(*features.shape[:-1], -1)

    def predict(self, image):
        return self.forest.classes_[self.costs(image).argmin(axis=-1)]


class GaborForest(Forest):
    """A forest on Gabor energies, and then PyMaxflow's α-expansion with a Potts weight of 20."""

    def features(self, image):
        return gabor(image)

    def predict(self, image):
        from maxflow.fastmin import aexpansion_grid

        costs = self.costs(image)
        return self.forest.classes_[aexpansion_grid(costs, 20 * (1 - np.eye(costs.shape[-1])))]


def signed_distances(labels, classes):
    """Give the distance to each class's border, negative inside it, up to 20 pixels."""
    from scipy.ndimage import distance_transform_edt as distance

    far = np.full(labels.shape, 20.0)
    sides = (labels == value for value in classes)
    return np.array([distance(~s) - distance(s) if s.any() else far for s in sides]).clip(-20, 20)


class RegisteredForest(Forest):
    """A forest that knows each pixel's place, plus signed distances warped by optical flow."""

    def features(self, image):
        return np.dstack([multiscale(image), *np.indices(image.shape)])

    def fit(self, images, labels):
        super().fit(images, labels)
        self.images, self.labels = images, labels
        return self

    def predict(self, image):
        from scipy.ndimage import map_coordinates
        from skimage.registration import optical_flow_tvl1

        costs, classes = self.costs(image), self.forest.classes_
        for moving, labels in zip(self.images, self.labels, strict=True):
            places = np.indices(image.shape) + optical_flow_tvl1(image / 300, moving / 300)
            for label, plane in enumerate(signed_distances(labels, classes)):
                costs[..., label] += map_coordinates(plane, places, order=1) / len(self.images)
        return classes[costs.argmin(axis=-1)]


@dataclass
class Interpolation:
    """The mean of the neighbours' signed distances, each stretched to the box of the mask."""

    labels: list
    mask: np.ndarray

    def predict(self, image):
        from scipy.ndimage import find_objects
        from skimage.transform import resize

        (box,), classes = find_objects(1 * self.mask), np.unique(self.labels)[1:]
        boxed = (array[find_objects(1 * (array > 0))[0]] for array in self.labels)
        stretched = (resize(array, self.mask[box].shape, order=0) for array in boxed)
        labels = np.zeros(self.mask.shape, np.uint8)
        labels[box] = classes[sum(signed_distances(a, classes) for a in stretched).argmin(axis=0)]
        return labels


if __name__ == "__main__":
    pipeline, image, output = sys.argv[1:]
    np.save(output, pickle.loads(Path(pipeline).read_bytes()).predict(np.load(image)))
