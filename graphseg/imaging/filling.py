"""Keep the edge of a mask from looking like an edge in the image."""

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image


def filled_values(image: Image) -> NDArray[np.float32]:
    """Give an image's values, continued past the edge of its mask by the nearest pixel inside."""
    if image.mask is None or image.mask.all() or not image.mask.any():
        return image.values
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(~image.mask, image.steps, False, return_indices=True)
    return image.values[tuple(nearest)]
