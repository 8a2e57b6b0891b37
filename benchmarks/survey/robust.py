"""Segmenting without labels, superpixels, the table of classes, and the plots."""

import io
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import measure, segmentation
from sklearn.mixture import GaussianMixture

import graphseg as gs

from ..cuts import strengths
from ..expansion import by_gco
from . import inputs
from .table import VOLUMES, Job, Row

SMALLER = (16, 16), (256, 256), (810, 810)


def picture(shape, n_classes=3, channels=None):
    labels = inputs.regions(shape, n_classes)
    return labels, inputs.image(labels, channels, noise=0.25)


def as_image(array, shape, mask=None):
    """Wrap the array anew for each run, so that nothing is remembered from the last."""
    return gs.Image(array, channel_axis=-1 if array.shape != shape else None, mask=mask)


def gaussian_mixture(array, shape, n_classes):
    """Fit on a sample, and give every pixel's probabilities. It is told the number of classes."""
    points = array.reshape(np.prod(shape), -1).astype(float)
    mixture = GaussianMixture(n_classes, random_state=0).fit(points[:: 1 + len(points) // 25_000])
    return mixture.predict_proba(points).reshape(*shape, -1)


def mixture_and_gco(array, shape, n_classes):
    """The usual way to smooth labels without training. It fits no light, and runs only once."""
    costs = -np.log(gaussian_mixture(array, shape, n_classes) + 1e-4)
    neighbours = 2 * len(shape)
    strength = strengths(costs[..., 0], neighbours, 1.5, False, np.float32)
    return by_gco("expansion", costs, None, strength, neighbours)


def segment(
    shape,
    channels=None,
    masked=False,
    peer=mixture_and_gco,
    **options,
):
    array, mask = picture(shape, 3, channels)[1], inputs.ball(shape)
    return Job(
        lambda: gs.segment(as_image(array, shape, mask if masked else None), **options),
        array,
        partial(peer, array, shape, 3),
    )


def shades(shape):
    array = ndimage.gaussian_filter(picture(shape, 16)[1], 1)
    return Job(
        partial(gs.segment, array, n_classes=3), peer=partial(mixture_and_gco, array, shape, 3)
    )


def on_image(work, peer=None, channels=None):
    """Make a row's jobs from functions of the true labels and the array."""

    def prepare(shape):
        labels, array = picture(shape, channels=channels)
        return Job(
            lambda: work(labels + 1, as_image(array, shape)),
            array,
            peer and partial(peer, labels + 1, array),
        )

    return prepare


def region_properties(labels, array):
    wanted = "area", "centroid", "intensity_mean", "intensity_std", "intensity_median"
    return measure.regionprops_table(labels, array, wanted)


def pooled(shape):
    labels = inputs.regions(shape, 4)
    costs, blocks = inputs.costs(labels, 4), np.indices(shape) // 8
    network, regions = gs.MarkovNetwork.from_arrays(costs), blocks[0] * shape[1] + blocks[1]
    return Job(partial(gs.Regions, network, regions), costs)


def plot(draw):
    """Make a row's jobs that draw a segmentation and save the figure, beside a bare picture."""

    def saved(draw_on):
        figure = Figure()
        draw_on(figure)
        figure.savefig(io.BytesIO(), format="png")

    def prepare(shape):
        array = picture(shape)[1]
        found = gs.load_model("robust").run(array)
        return Job(
            partial(saved, partial(draw, found)),
            peer=partial(saved, lambda figure: figure.subplots().imshow(array)),
        )

    return prepare


GMM, BARE = "mixture and GCO", "a bare mixture"
published = partial(segment, model="robust-published", peer=gaussian_mixture)
ROWS = [
    Row("robust, 3 classes", segment, peer=GMM),
    Row("robust, RGB", partial(segment, channels=3), peer=GMM),
    Row("robust, 16 channels", partial(segment, channels=16), SMALLER, GMM),
    Row("robust, shades parted in 3", shades, peer=GMM),
    Row("robust, volume, masked", partial(segment, masked=True), VOLUMES, GMM),
    Row("robust, on superpixels", partial(segment, superpixels=gs.Superpixels()), peer=GMM),
    Row("robust-published", published, peer=BARE),
    Row(
        "Superpixels.regions",
        on_image(
            lambda _, image: gs.Superpixels().regions(image),
            lambda _, array: segmentation.slic(array, 2000, 20, sigma=0.5),
            3,
        ),
        SMALLER,
        "skimage's slic",
    ),
    Row("Regions, 4 labels", pooled),
    Row("class_table", on_image(gs.class_table, region_properties), peer="regionprops"),
    Row(
        "class_table of regions",
        on_image(
            partial(gs.class_table, regions=True),
            lambda labels, array: region_properties(measure.label(labels, connectivity=1), array),
        ),
        peer="regionprops",
    ),
    Row(
        "plot.overlay",
        plot(lambda found, on: gs.plot.overlay(found, ax=on.subplots())),
        peer="imshow",
    ),
    Row("plot.overview", plot(gs.plot.overview), peer="imshow"),
]
