"""Segmenting without labels, superpixels, the table of classes, and the plots."""

import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import feature, measure, segmentation
from sklearn.mixture import GaussianMixture

import graphseg as gs
from graphseg import features as F
from graphseg import potentials as P

from ..cuts import strengths
from ..expansion import by_gco
from . import inputs, memory
from .table import VOLUMES, Job, Row

SMALLER = (16, 16), (256, 256), (810, 810)


def picture(shape, n_classes=3, channels=None, pattern=inputs.regions):
    labels = pattern(shape, n_classes)
    return labels, inputs.image(labels, channels, noise=0.25)


def as_image(array, shape, mask=None):
    """Wrap the array anew for each run, so that nothing is remembered from the last."""
    return gs.Image(array, channel_axis=-1 if array.shape != shape else None, mask=mask)


def gaussian_mixture(array, shape, n_classes):
    """Fit on a sample, and give every pixel's probabilities. It is told the number of classes."""
    points = array.reshape(np.prod(shape), -1).astype(float)
    mixture = GaussianMixture(n_classes, random_state=0).fit(points[:: 1 + len(points) // 25_000])
    return mixture.predict_proba(points).reshape(*shape, -1)


def mixture_and_gco(array, shape, n_classes, neighbours=None):
    """The usual way to smooth labels without training. It fits no light, and runs only once."""
    costs = -np.log(gaussian_mixture(array, shape, n_classes) + 1e-4)
    neighbours = neighbours or 2 * len(shape)
    strength = strengths(costs[..., 0], neighbours, 1.5, False, np.float32)
    return by_gco("expansion", costs, None, strength, neighbours)


def segment(
    shape,
    classes=3,
    channels=None,
    pattern=inputs.regions,
    masked=False,
    peer=mixture_and_gco,
    **options,
):
    array, mask = picture(shape, classes, channels, pattern)[1], inputs.ball(shape)
    return Job(
        lambda: gs.segment(as_image(array, shape, mask if masked else None), **options),
        array,
        partial(peer, array, shape, classes),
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


def gray_cooccurrence(labels, array):
    return feature.graycomatrix(array, [1], np.arange(4) * np.pi / 4, symmetric=True).sum(axis=3)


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
        found, plane = gs.load_model("robust").run(array), array[len(array) // 2]
        bare = plane if len(shape) == 3 else array
        return Job(
            partial(saved, partial(draw, found)),
            peer=partial(saved, lambda figure: figure.subplots().imshow(bare)),
        )

    return prepare


def on_axes(name, *arguments):
    return plot(
        lambda found, figure: getattr(gs.plot, name)(found, *arguments, ax=figure.subplots())
    )


def command(shape, table=False):
    array = picture(shape, channels=3)[1]

    def work():
        with TemporaryDirectory() as folder:
            tifffile.imwrite(source := Path(folder, "in.tif"), array)
            more = ["--table", Path(folder, "out.csv")] if table else []
            memory.command("segment", source, "-o", Path(folder, "out.tif"), *more)

    return Job(work, array)


GMM, BARE = "mixture and GCO", "a bare mixture"
published = partial(segment, model="robust-published", peer=gaussian_mixture)
ROWS = [
    Row("robust, 3 classes", segment, peer=GMM),
    Row("robust, 3 classes again", partial(segment, peer=gaussian_mixture), peer=BARE),
    Row("robust, RGB", partial(segment, channels=3), peer=GMM),
    Row("robust, 16 channels", partial(segment, channels=16), SMALLER, GMM),
    Row(
        "robust, 8 neighbours, masked",
        partial(segment, connectivity=8, masked=True, peer=partial(mixture_and_gco, neighbours=8)),
        peer=GMM,
    ),
    Row("robust, thin stripes", partial(segment, classes=2, pattern=inputs.threads), peer=GMM),
    Row("robust, shades parted in 3", shades, peer=GMM),
    Row("robust, 16 classes given", partial(segment, classes=16, n_classes=16), SMALLER, GMM),
    Row("robust, volume", segment, VOLUMES, GMM),
    Row("robust, volume, masked", partial(segment, masked=True), VOLUMES, GMM),
    Row("robust, on superpixels", partial(segment, superpixels=gs.Superpixels()), peer=GMM),
    Row("robust, command", command),
    Row("robust, command with --table", partial(command, table=True)),
    Row("Robust.regions", on_image(lambda _, image: P.Robust().regions(image))),
    Row("robust-published", published, peer=BARE),
    Row("robust-published, volume", published, VOLUMES, BARE),
    Row("find_modes", on_image(lambda _, image: F.find_modes(image))),
    Row(
        "cooccurrence",
        on_image(lambda _, image: F.cooccurrence(image.data), gray_cooccurrence),
        peer="skimage",
    ),
    Row(
        "least_median_of_squares", on_image(lambda _, image: F.least_median_of_squares(image.data))
    ),
    Row(
        "segment_class_again",
        on_image(lambda labels, image: F.segment_class_again(image, labels, 2)),
    ),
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
    Row("class_table, RGB", on_image(gs.class_table, region_properties, 3), peer="regionprops"),
    Row("class_table, volume", on_image(gs.class_table, region_properties), VOLUMES, "regionprops"),
    Row(
        "class_table of regions",
        on_image(
            partial(gs.class_table, regions=True),
            lambda labels, array: region_properties(measure.label(labels, connectivity=1), array),
        ),
        peer="regionprops",
    ),
    Row("plot.overlay", on_axes("overlay"), peer="imshow"),
    Row("plot.labels", on_axes("labels"), peer="imshow"),
    Row("plot.slices", on_axes("slices"), VOLUMES, "imshow"),
    Row("plot.costs", on_axes("costs", "classes"), peer="imshow"),
    Row("plot.entropy", on_axes("entropy"), SMALLER, "imshow"),
    Row("plot.overview", plot(gs.plot.overview), peer="imshow"),
]
