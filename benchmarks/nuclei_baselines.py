"""The classical pipelines that score best on each set of nuclei or cells, to be timed.

They are told the polarity, the radius and the settings that were tuned for the set.
"""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage import color, feature, filters, morphology, segmentation
from sklearn.ensemble import RandomForestClassifier


def split(inside, radius):
    """Flood the distance transform from its maxima."""
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1)
    peaks = depth == ndimage.maximum_filter(depth, 2 * round(0.4 * radius) + 1)
    return segmentation.watershed(-depth, ndimage.label(inside & peaks)[0], mask=inside)


def flood(walls, depth):
    """Flood the walls from the minima of some depth."""
    return segmentation.watershed(walls, ndimage.label(morphology.h_minima(walls, depth))[0])


def top_hat_otsu(pixels, radius=22):
    smooth = np.log(filters.gaussian(pixels, 0.06 * radius) + 0.01)
    even = ndimage.white_tophat(smooth, 5 * radius)
    return split(even > 0.85 * filters.threshold_otsu(even), radius)


def haematoxylin_otsu(pixels, radius=12):
    smooth = filters.gaussian(color.rgb2hed(pixels)[..., 0], 0.25 * radius)
    return split(smooth > filters.threshold_otsu(smooth), radius)


def blurred_walls(pixels):
    walls = filters.gaussian(pixels, 1) - filters.gaussian(pixels, 30)
    return flood(walls / np.ptp(walls), 0.05)


def forest(image, labels, of_cells):
    """Train 30 trees on a part of an image, and give the pipeline that they are part of."""
    channel_axis = -1 if image.n_channels > 1 else None
    options = {"sigma_min": 1, "sigma_max": (16, 8)[image.ndim - 2], "channel_axis": channel_axis}
    features = partial(feature.multiscale_basic_features, **options)
    side = (256, 40)[image.ndim - 2]
    starts = (np.median(np.nonzero(labels), axis=1).astype(int) - side // 2).clip(0)
    box = tuple(map(slice, starts, starts + side))
    rows, inside = features(image.values[box].squeeze()), labels[box] > 0
    trees = RandomForestClassifier(30, max_depth=14, max_samples=2000, random_state=0, n_jobs=-1)
    trees.fit(rows.reshape(inside.size, -1), inside.ravel())

    def pipeline(pixels):
        rows = features(pixels)
        outside = trees.predict_proba(rows.reshape(-1, rows.shape[-1]))[:, 0]
        outside = outside.reshape(rows.shape[:-1])
        return flood(filters.gaussian(outside, 2), 0.2) if of_cells else split(outside < 0.5, 10)

    return pipeline


_WITHOUT_TRAINING = {
    "nuclei_nih3t3": ("top-hat, Otsu", top_hat_otsu),
    "nuclei_monuseg": ("haematoxylin, Otsu", haematoxylin_otsu),
    "cells3d_plantseg": ("blur", blurred_walls),
}


def best_baseline(name, image, labels):
    """Give what precedes the watershed, and the pipeline from pixels to objects."""
    return _WITHOUT_TRAINING.get(name) or ("forest", forest(image, labels, "cells" in name))
