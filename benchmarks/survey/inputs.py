"""Inputs of any shape, equally hard at every size. Nothing was tuned on them."""

import math

import numpy as np
from scipy import ndimage, spatial


def regions(shape, n_labels, seed=0, grain=6):
    """Give labels in smooth blobs, about ``4 * grain`` pixels across."""
    rng = np.random.default_rng(seed)
    coarse = rng.random([side // (2 * grain) + 2 for side in shape])
    field = ndimage.zoom(coarse, 2 * grain, order=1, output=np.float32)[tuple(map(slice, shape))]
    steps = np.quantile(field, np.arange(1, n_labels) / n_labels)
    return np.digitize(field, steps)


def threads(shape, n_labels):
    """Give long thin structures: winding stripes, three pixels wide."""
    *others, last = np.indices(shape, sparse=True)
    return ((last + sum(8 * np.sin(axis / 16) for axis in others)) // 3 % n_labels).astype(int)


def image(labels, channels=None, noise=0.4, seed=1):
    """Give a uint8 picture of labels, with noise as a share of the step between two of them."""
    rng, steps = np.random.default_rng(seed), labels.max() + 2
    gray = labels + 1.0
    values = gray if channels is None else gray[..., None] * np.linspace(1, 0.6, channels)
    values = values + noise * rng.standard_normal(values.shape, np.float32)
    return np.clip(255 * values / steps, 0, 255).astype(np.uint8)


def costs(labels, n_labels, signal=1.0, seed=2):
    """Give float32 costs of deviation 0.5, where each true label is cheaper by ``signal``."""
    noise = np.random.default_rng(seed).standard_normal((*labels.shape, n_labels), np.float32)
    return 3 + noise / 2 - np.float32(signal) * (labels[..., None] == np.arange(n_labels))


def ball(shape, radius=0.45):
    """Give a round mask."""
    axes = np.indices(shape, sparse=True)
    return sum((axis / side - 0.5) ** 2 for axis, side in zip(axes, shape, strict=True)) < radius**2


def mesh(shape, n_labels):
    """Give a general graph, the Delaunay triangles of random points, and its nodes' labels."""
    points = np.random.default_rng(3).random((math.prod(shape), 2)) * shape
    points = points[np.lexsort((points[:, 1], points[:, 0] // 8))]
    starts, others = spatial.Delaunay(points).vertex_neighbor_vertices
    edges = np.column_stack([np.repeat(np.arange(len(points)), np.diff(starts)), others])
    return edges[edges[:, 0] < edges[:, 1]], regions(shape, n_labels)[*points.astype(int).T]
