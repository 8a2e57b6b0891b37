"""Inference on superpixels or supervoxels, in place of pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count, check_number, check_positive
from ..core.image import Image, ImageLike, as_image
from ..inference.result import Result
from ..network.network import MarkovNetwork
from ..network.regions import Regions

Solver: TypeAlias = Callable[[MarkovNetwork, NDArray[np.int32] | None], Result]

# SLIC measures RGB in CIELAB, where white is 100, and anything else with white at 1.
_LAB_WHITE = 100


@dataclass
class Superpixels:
    """SLIC superpixels (Achanta et al. 2012), each of which takes one label.

    Parameters
    ----------
    n_segments : int
        About how many regions to make inside the mask.
    compactness : float
        The difference in colour, as a share of the image's range, that counts as much as a
        region's width. Raise it for squarer regions, or on a noisy image.
    sigma : float
        The smoothing beforehand, in pixels.

    Examples
    --------
    >>> image = np.kron([[1, 3], [7, 9]], np.ones((8, 8)))
    >>> Superpixels(n_segments=4).regions(image)[::8, ::8].tolist()
    [[0, 1], [2, 3]]

    References
    ----------
    .. [1] R. Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods",
       2012.
    """

    n_segments: int = 2000
    compactness: float = 0.2
    sigma: float = 0.5

    def __post_init__(self) -> None:
        check_count(self.n_segments, "n_segments")
        check_positive(self.compactness, "compactness")
        check_number(self.sigma, "sigma", 0, 100)

    def regions(self, image: ImageLike) -> NDArray[np.intp]:
        """Give each pixel the number of its region, which is connected; −1 outside the mask."""
        from skimage.measure import label

        picture = as_image(image)
        inside = np.ones(picture.shape, bool) if picture.mask is None else picture.mask
        found = np.zeros(picture.shape, np.intp)
        if inside.any():
            box = _bounds(inside)
            found[box] = self._slic(picture, box, float(inside[box].mean())) * inside[box]
        return label(found, connectivity=1) - 1

    def solver(self, image: Image, solve: Solver) -> Solver:
        """Wrap a solver, so that it solves each network on this image's superpixels."""
        found = self.regions(image)

        def solve_regions(network: MarkovNetwork, init: NDArray[np.int32] | None) -> Result:
            regions = Regions(network, found)
            result = solve(regions.network, None if init is None else regions.majority(init))
            marginals = result.marginals
            return replace(
                result,
                labels=regions.paint(result.labels),
                marginals=None if marginals is None else regions.paint(marginals, 0),
                edge_marginals=None,
                details={**result.details, "regions": regions.index},
            )

        return solve_regions

    def _slic(self, image: Image, box: tuple[slice, ...], filled: float) -> NDArray[np.intp]:
        # SLIC's own mask takes quadratic time, so it gets the whole box, black outside the mask.
        from skimage.segmentation import slic

        values, missing = image.values[box], 3 - image.ndim
        regions = slic(
            values[(None,) * missing].copy(),
            n_segments=round(self.n_segments / filled),
            compactness=self.compactness * (_LAB_WHITE if image.rgb else 1),
            sigma=self.sigma,
            spacing=(1,) * missing + image.steps,
            convert2lab=image.rgb,
            min_size_factor=0.1,  # A smaller piece joins a neighbour, whatever their colours.
            start_label=1,
            channel_axis=-1,
        )
        return regions.reshape(values.shape[:-1])


def _bounds(inside: NDArray[np.bool_]) -> tuple[slice, ...]:
    from scipy.ndimage import find_objects

    return find_objects(inside.view(np.uint8))[0]
