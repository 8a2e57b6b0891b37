"""The model `nuclei`, its features and object steps, and the metrics, beside scikit-image."""

import math
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage
from skimage import feature, filters, measure, metrics, segmentation
from sklearn.metrics import confusion_matrix
from tifffile import imwrite

import graphseg as gs
from graphseg.imaging.distance import distance_transform
from graphseg.imaging.filters import gaussian
from graphseg.imaging.hessian import gradient_and_hessian
from graphseg.testing import synthetic_nuclei

from .memory import command
from .table import IMAGES, VOLUMES, Job, Row

RADIUS = 7
FIELDS = (32, 32), (512, 512), (1620, 1620)
STACKS = (16, 24, 24), (32, 96, 96), (32, 304, 304)
SMALL_FIELDS = (32, 32), (256, 256), (810, 810)
SMALL_STACKS = (16, 24, 24), (24, 48, 48), (24, 152, 152)

_folder = TemporaryDirectory()


@cache
def nuclei(shape, radius=RADIUS):
    """Give a picture in which nuclei cover about a fifth, and their labels."""
    block = tuple(min(side, 70 * radius if len(shape) == 2 else 100) for side in shape)
    count = max(1, math.prod(block) // (16 if len(shape) == 2 else 25) // radius ** len(shape))
    image, truth = synthetic_nuclei(block, count, radius, seed=5, noise=0)
    copies = np.ravel_multi_index(
        np.indices(shape) // np.reshape(block, (-1,) + (1,) * len(shape)), shape
    )
    pixels, truth = (
        np.pad(a, [(0, n - b) for n, b in zip(shape, block, strict=True)], "wrap")
        for a in (image.data, truth)
    )
    pixels = 1000 * np.random.default_rng(6).normal(pixels + 0.5, 0.08)
    return pixels.astype(np.uint16), np.unique(
        (truth + count * copies) * (truth > 0), return_inverse=True
    )[1].astype(np.int32)


def watershed(inside):
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1)
    seeds = ndimage.label(inside & (depth == ndimage.maximum_filter(depth, RADIUS)))[0]
    return segmentation.watershed(-depth, seeds, mask=inside)


def otsu_watershed(pixels):
    smooth = filters.gaussian(pixels, 1)
    return watershed(smooth > filters.threshold_otsu(smooth))


def marks_on(truth):
    chosen = np.random.default_rng(0).random(truth.shape) < 1500 / truth.size
    return (1 + (truth > 0)) * chosen


@cache
def trained(name, ndim):
    pixels, truth = nuclei((SMALL_FIELDS, SMALL_STACKS)[ndim - 2][1])
    return gs.load_model(name).fit([pixels], [marks_on(truth)], ignore=0)


def untrained(shape):
    pixels = nuclei(shape)[0]
    work = partial(gs.load_model("nuclei").predict, pixels)
    return Job(work, pixels, partial(otsu_watershed, pixels))


def predicting(name, shape):
    pixels = nuclei(shape)[0]
    return Job(partial(trained(name, len(shape)).predict, pixels), pixels)


def training(shape):
    pixels, truth = nuclei(shape)
    options = {"label_kind": "classes", "ignore": 0}
    labels = [marks_on(truth)]
    return Job(partial(gs.load_model("nuclei").fit, [pixels], labels, **options), pixels)


def in_a_shell(verb, shape):
    image, truth, out = (Path(_folder.name, f"{name}{shape}") for name in ("image", "truth", "out"))
    for path, array in zip((image, truth), nuclei(shape), strict=True):
        imwrite(f"{path}.tif", array)
    written = "--overwrite", "-o"
    arguments = {
        "segment": [
            f"{image}.tif",
            "-m",
            "nuclei",
            "--table",
            f"{out}.csv",
            *written,
            f"{out}.tif",
        ],
        "evaluate": [f"{truth}.tif", f"{truth}.tif", "--instances"],
    }
    return Job(partial(command, verb, *arguments[verb]), nuclei(shape)[0])


def on(kind, work, peer=None):
    """Make the job of a function of an ``image``, of its ``objects``, or of their ``union``."""

    def prepare(shape):
        pixels, truth = nuclei(shape)
        data = {"image": pixels.astype(np.float32), "objects": truth, "union": truth > 0}[kind]
        return Job(partial(work, data), data, peer and partial(peer, data))

    return prepare


def step(object_step):
    def work(inside):
        image, network = gs.Image(inside), gs.MarkovNetwork(gs.Grid(inside.shape), 2)
        labels, classes = inside.astype(np.int32), np.arange(2)
        marks = np.where(np.indices(inside.shape, sparse=True)[-1] % 50 == 0, labels, -1)
        given = gs.objects.Labelling(
            image, labels, classes=classes, network=network, scribbles=marks
        )
        return object_step.apply(given)

    return work


def bank(features):
    return on("image", lambda pixels: features(gs.Image(pixels)))


def curvature_term(inside):
    return gs.potentials.Curvature(foreground=inside).term(gs.Grid(inside.shape), None, 2)


def hessian_by_skimage(pixels):
    hessian = feature.hessian_matrix(pixels, 2, use_gaussian_derivatives=False)
    return feature.hessian_matrix_eigvals(hessian)


def regionprops(objects):
    names = ["label", "area", "centroid", "intensity_mean", "intensity_std"]
    return measure.regionprops_table(objects, objects, names + ["perimeter"] * (objects.ndim == 2))


def against_itself(score):
    return lambda labels: score(labels, np.roll(labels, 2, -1))


def in_2d_and_3d(name, prepare, peer=None, shapes=(FIELDS, STACKS)):
    return [Row(f"{name}, {len(sizes[0])}D", prepare, sizes, peer) for sizes in shapes]


SMALL = SMALL_FIELDS, SMALL_STACKS
F = gs.features
ROWS = [
    *in_2d_and_3d("`nuclei`", untrained, "Otsu and watershed"),
    Row("training on marks", training, SMALL_FIELDS),
    Row("`nuclei-published`", partial(predicting, "nuclei-published"), SMALL_FIELDS),
    Row("`graphseg segment --table`", partial(in_a_shell, "segment"), STACKS),
    Row("`graphseg evaluate`", partial(in_a_shell, "evaluate"), STACKS),
    *in_2d_and_3d(
        "Gaussian, σ = 3",
        on(
            "image",
            partial(gaussian, sigma=3),
            partial(ndimage.gaussian_filter, sigma=3, truncate=3.5),
        ),
        "scipy",
        (IMAGES, VOLUMES),
    ),
    *in_2d_and_3d(
        "Hessian's eigenvalues",
        on(
            "image",
            lambda a: gradient_and_hessian(gaussian(a, 2), (1,) * a.ndim),
            hessian_by_skimage,
        ),
        "scikit-image",
    ),
    *in_2d_and_3d(
        "distance transform",
        on(
            "union",
            lambda a: distance_transform(a, (1,) * a.ndim, 200),
            ndimage.distance_transform_edt,
        ),
        "scipy",
    ),
    *in_2d_and_3d("`two_point_invariant`", on("image", partial(F.two_point_invariant, radius=4))),
    *in_2d_and_3d(
        "`three_point_invariant`",
        on("image", partial(F.three_point_invariant, radii=(3, 5), angle=1)),
        shapes=SMALL,
    ),
    *in_2d_and_3d("`Invariants`", bank(F.Invariants()), shapes=SMALL),
    *in_2d_and_3d("`CurvatureFeatures`", bank(F.CurvatureFeatures()), shapes=SMALL),
    *in_2d_and_3d("`integral_curvature`", on("union", F.integral_curvature), shapes=SMALL),
    *in_2d_and_3d("`convexity`", on("union", F.convexity), shapes=SMALL),
    *in_2d_and_3d("`neck_cuts`, `CutNecks`", on("union", F.neck_cuts), shapes=SMALL),
    Row("`Curvature`", on("union", curvature_term), SMALL_FIELDS),
    Row("`split_touching`", on("union", gs.objects.split_touching, watershed), FIELDS, "watershed"),
    Row("`Smooth`", on("union", step(gs.objects.Smooth())), STACKS),
    Row("`Components`", on("union", step(gs.objects.Components())), STACKS),
    Row("`KeepMarked`", on("union", step(gs.objects.KeepMarked())), FIELDS),
    *in_2d_and_3d(
        "`measure`",
        on("objects", lambda a: gs.measure(a, gs.Image(a)), regionprops),
        "regionprops_table",
    ),
    Row(
        "`instance_scores`",
        on(
            "objects",
            against_itself(gs.metrics.instance_scores),
            against_itself(metrics.contingency_table),
        ),
        STACKS,
        "contingency_table",
    ),
    Row(
        "`class_scores`",
        on(
            "union",
            against_itself(gs.metrics.class_scores),
            against_itself(lambda a, b: confusion_matrix(a.ravel(), b.ravel())),
        ),
        FIELDS,
        "scikit-learn",
    ),
]
