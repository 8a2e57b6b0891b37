"""Training examples for the U-Nets: generated images, and real ones whose licence allows it."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from skimage.io import imread

import graphseg as gs
from graphseg.methods.nuclei import affinities
from graphseg.methods.nuclei.adaptation import Outlined
from graphseg.methods.nuclei.affinities import RADII
from graphseg.methods.nuclei.estimation import Stain
from graphseg.methods.nuclei.unet import shipped
from training.generator import Real, Scene

# The share of plain real patches; and by the number of axes, that of altered ones among the rest.
PLAIN_SHARE = 0.3
REAL_SHARE = {2: 0.45, 3: 0.3}

# The real images of this run, which forked workers share.
reals: list[Real] = []


def read_reals(folder: Path, ndim: int) -> list[Real]:
    """Read the labelled images, with the background at 0 and a typical nucleus at 1.

    Crowded images, and the rare ones in transmitted light, are listed more often.
    """
    part = "nuclei_pool_dsb2018" if ndim == 2 else "nuclei3d_bbbc050/train"
    found = []
    for path in sorted((folder / part).glob("*_image.*")):
        pixels = imread(path)
        image = gs.Image(pixels, channel_axis=-1 if pixels.ndim > ndim else None)
        labels = np.int32(imread(path.with_name(path.name.replace("_image", "_labels"))))
        if not labels.any():
            continue
        signals = [image.values[..., 0]]
        if image.n_channels == 3:
            density = -np.log(image.values + 0.02)
            signals = [density[..., 0], density.mean(axis=-1), -image.values[..., 0]]
        levels = [(np.median(s[labels == 0]), np.median(s[labels > 0])) for s in signals]
        scaled = [
            (s - low) / (high - low) + 0.1 for s, (low, high) in zip(signals, levels, strict=True)
        ]
        rare = len(signals) > 1 or levels[0][1] < levels[0][0]
        repeats = round(math.sqrt(len(np.unique(labels)) - 1) * (4 if rare else 1))
        found += [Real(scaled, labels, affinities.typical_radii(labels))] * repeats
    if not found:
        raise SystemExit(f"There are no images in {folder / part}.")
    return found


def draw(name: str, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Give a signal and its labels."""
    if name.startswith("cells"):
        return scene.image_of_cells()
    is_real = scene.chance(REAL_SHARE[scene.ndim])
    return scene.image_of_nuclei(reals[scene.rng.integers(len(reals))] if is_real else None)


def example(name: str, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Give the inputs, targets and weights of one image, channels last, and its log sizes."""
    rng = np.random.default_rng(seed)
    is_plain = name.startswith("nuclei") and rng.random() < PLAIN_SHARE
    inputs, targets, weights, log_sizes = (plain if is_plain else generated)(name, shape, rng)
    return [np.float16(inputs), np.uint8(targets * 255 + 0.5), np.float16(weights), log_sizes]


def plain(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> list[np.ndarray]:
    """Give a patch of a real image as fine-tuning cuts it, filled up with pixels of no weight."""
    inputs, targets, weights = outlined(reals[rng.integers(len(reals))]).patch(name, rng, shape)
    targets, weights = (np.concatenate([a, targets[..., :1]], axis=-1) for a in (targets, weights))
    widths = [(0, missing) for missing in (*np.subtract(shape, inputs.shape[:-1]), 0)]
    return [*(np.pad(a, widths) for a in (inputs, targets, weights)), np.zeros(len(shape), "f4")]


@cache
def outlined(real: Real) -> Outlined:
    image = gs.Image(np.float32(real.signals[0]), full_scale=1.0)
    return Outlined.of(image, real.labels, Stain((1.0,)), real.radii)


def generated(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> list[np.ndarray]:
    """Give a scene. Some are at a wrong scale or inverted, and teach only to notice that."""
    ndim = len(shape)
    log_size = rng.uniform(-1.2, 1.6) if rng.random() < 0.25 else rng.normal(0, 0.2)
    log_sizes = np.full(ndim, log_size)
    if ndim == 3:
        log_sizes[0] = np.clip(
            log_size + rng.normal(0, 0.7 if rng.random() < 0.25 else 0.2), -1.2, 1.6
        )
    scene = Scene(rng, shape, RADII[name] * np.exp(log_sizes))
    signal, labels = draw(name, scene)
    # The working grid overhangs an image, most of all a thin stack, and repeats its ends.
    margins = rng.integers(shipped(name).stride // 2 + 1, size=(ndim, 2)) * scene.chance(0.5)
    if ndim == 3 and scene.chance(0.06):
        margins[0] = 6, shape[0] - 7 - int(scene.around(0.5, 9))
    places = (np.arange(n).clip(a, n - 1 - b) for n, (a, b) in zip(shape, margins, strict=True))
    repeated = np.ix_(*places)
    signal, labels = signal[repeated], labels[repeated]
    inverted = scene.chance(0.1)
    signal = np.float32(-signal if inverted else signal)
    # The range is a whole image's, and so seldom quite that of a part.
    low, spread = affinities.intensity_range(signal)
    low -= spread * scene.around(0.01, 1) * scene.chance(0.3)
    inputs = affinities.input_planes(signal, low, spread * math.exp(rng.normal(0.1, 0.5)))
    targets, weights = affinities.training_targets(labels, name)
    weights *= (not inverted) * np.clip(2 - np.abs(log_sizes).max() / 0.6, 0, 1)
    sized = (labels > 0)[..., None] * (not inverted)
    targets = np.concatenate([targets, sized * math.exp(-0.5 * (log_size / 0.45) ** 2)], axis=-1)
    return [inputs, targets, np.concatenate([weights, sized], axis=-1), np.float32(log_sizes)]
