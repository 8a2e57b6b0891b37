"""Images with known classes, for scoring segmentation that is given no labels."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

CONDITIONS = ("clean", "outliers", "light", "correlated")
LEAST_SHARE = 0.02


class Phantom(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    layout: str


def phantom(seed, condition="clean"):
    """Draw 2 to 6 classes of unequal size and spread, numbered from dark to bright.

    One seed gives the same classes under each condition. "outliers" replaces 5% of the
    pixels, and "light" multiplies the image by a ramp or vignette that runs from 0.7 to 1.3.
    "correlated" blurs the noise by 0.5 to 1.2 pixels and restores its deviation.
    """
    rng = np.random.default_rng(seed)
    n_classes = int(rng.integers(2, 7))
    shape = tuple(rng.integers(128, 385, size=2))
    layout = (_blobs, _cells, _ellipses, _terraces)[rng.integers(4)]
    truth = layout(rng, shape, n_classes)
    while np.bincount(truth.ravel(), minlength=n_classes).min() < LEAST_SHARE * truth.size:
        truth = layout(rng, shape, n_classes)
    means, deviations = _levels(rng, n_classes)
    signal, noise = means[truth], deviations[truth] * rng.standard_normal(shape)
    eight_bit = rng.random() < 0.5
    image = signal + noise
    if condition == "light":
        light = _light(rng, shape)
        image = image * light if rng.random() < 0.5 else signal * light + noise
    if condition == "correlated":
        image = signal + deviations[truth] * _smooth_noise(rng, shape, rng.uniform(0.5, 1.2))
    if condition == "outliers":
        wild = rng.uniform(0, 255, shape) if rng.random() < 0.5 else rng.choice([0, 255], shape)
        image = np.where(rng.random(shape) < 0.05, wild, image)
    if eight_bit:
        image = np.clip(np.round(image), 0, 255).astype(np.uint8)
    return Phantom(image, truth, layout.__name__.strip("_"))


def stitched(seed, counts):
    """Give a clean phantom as a mosaic of so many fields, each under the same uneven light."""
    image, truth, layout = phantom(seed)
    field = np.floor_divide(image.shape, counts)
    box = tuple(map(slice, field * counts))
    light = np.tile(_light(np.random.default_rng(seed), field), counts)
    return Phantom(image[box] * light, truth[box], layout)


def lattice(kind, lit, period=64):
    """Draw a specimen that recurs, under one light for all: "wells", "soft discs" or "spots"."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[: 4 * period, : 4 * period]
    radius = np.hypot((y + 0.5) / period % 1 - 0.5, (x + 0.5) / period % 1 - 0.5)
    wells = rng.integers(1, 4, (4, 4))[y // period, x // period] * (radius < 0.38)
    truth, signal = {
        "wells": (wells, wells),
        "soft discs": (radius < 0.31, ndimage.gaussian_filter(1.0 * (radius < 0.31), period / 16)),
        "spots": (radius < 0.17, np.exp(-((radius / 0.21) ** 2))),
    }[kind]
    image = rng.normal(80 + 40 * signal, 6) * (_light(rng, y.shape) if lit else 1)
    return Phantom(image, truth.astype(int), kind)


def two_discs(seed):
    """Draw Martínez Pérez's test: discs of N(70, 15²) and N(110, 15²) on N(160, 30²)."""
    y, x = np.mgrid[:256, :256]
    truth = np.full((256, 256), 2)
    truth[np.hypot(y - 80, x - 80) < 55] = 0
    truth[np.hypot(y - 175, x - 175) < 60] = 1
    means, deviations = np.array([[70, 110, 160], [15, 15, 30]])
    image = np.random.default_rng(seed).normal(means[truth], deviations[truth])
    return Phantom(np.clip(np.round(image), 0, 255).astype(np.uint8), truth, "discs")


def _levels(rng, n_classes):
    """Spreads differ up to 2.5 times. Half of the gaps are 2.5 mean deviations, the rest 2.5-5."""
    deviations = rng.uniform(1, 2.5, n_classes)
    gaps = np.where(rng.random(n_classes - 1) < 0.5, 2.5, rng.uniform(2.5, 5, n_classes - 1))
    means = np.cumsum([0, *(gaps * (deviations[1:] + deviations[:-1]) / 2)])
    means += deviations[0] * rng.uniform(2.5, 8)
    scale = rng.uniform(170, 240) / (means[-1] + 2 * deviations[-1])
    return means * scale, deviations * scale


def _light(rng, shape):
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    angle, centre = rng.uniform(0, 2 * np.pi), rng.uniform(-0.3, 0.3, 2)
    squared = (y - centre[0]) ** 2 + (x - centre[1]) ** 2
    ramp = y * np.sin(angle) + x * np.cos(angle)
    light = (ramp, ramp, -squared, np.exp(-squared))[rng.integers(4)]
    return 0.7 + 0.6 * (light - light.min()) / np.ptp(light)


def _smooth_noise(rng, shape, width):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width)
    return (field - field.mean()) / field.std()


def _shares(rng, n_classes):
    return rng.dirichlet(np.full(n_classes, 2.0))


def _blobs(rng, shape, n_classes):
    """Rounded regions, in which any class may touch any other."""
    width = rng.uniform(8, 20)
    fields = [_smooth_noise(rng, shape, width) for _ in range(n_classes)]
    return np.argmax(fields + 0.7 * np.log(_shares(rng, n_classes))[:, None, None], axis=0)


def _cells(rng, shape, n_classes):
    """Polygons with straight sides and sharp corners."""
    n_cells = rng.integers(2 * n_classes, 40)
    centres = rng.random((n_cells, 2)) * shape
    y, x = np.ogrid[: shape[0], : shape[1]]
    nearest = np.argmin([np.hypot(y - row, x - column) for row, column in centres], axis=0)
    return rng.choice(n_classes, n_cells, p=_shares(rng, n_classes))[nearest]


def _ellipses(rng, shape, n_classes):
    """Overlapping ellipses and boxes, small and large, on a background of any one class."""
    background, *others = rng.permutation(n_classes)
    truth = np.full(shape, background)
    y, x = np.ogrid[: shape[0], : shape[1]]
    for label in rng.permutation(np.repeat(others, rng.integers(1, 7, len(others)))):
        row, column = rng.random(2) * shape
        radii, power = rng.uniform(6, min(shape) / 4, 2), rng.choice([2, 2, 20])
        truth[abs((y - row) / radii[0]) ** power + abs((x - column) / radii[1]) ** power < 1] = (
            label
        )
    return truth


def _terraces(rng, shape, n_classes):
    """Contour bands of one smooth field: a class touches only those nearest it in brightness."""
    field = _smooth_noise(rng, shape, rng.uniform(16, 40))
    return np.digitize(field, np.quantile(field, np.cumsum(_shares(rng, n_classes))[:-1]))
