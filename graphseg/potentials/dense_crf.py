"""The Gaussian kernels of a fully connected CRF (Krähenbühl and Koltun 2011)."""

from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_positive
from ..core.image import Image
from ..network.dense import DenseTerm
from ..network.grid import Grid
from ..network.topology import Topology
from .base import BasePotential, needs_grid, needs_image


@dataclass
class DenseCRF(BasePotential):
    """Every two pixels pay for differing, by how near and alike they are::

        g(i, j) = exp(−|p_i − p_j|² / 2·sigma² − |I_i − I_j|² / 2·sigma_color²)

    The kernel is normalised symmetrically (see `gs.DenseTerm`), so a weight is about what a pixel
    pays if all that are like it disagree. Weights and widths mean what pydensecrf's do.

    Parameters
    ----------
    sigma : float
        The width in space, in pixels of the finest axis.
    sigma_color : float, optional
        The width over all channels of `Image.values`, in which white is 1. Without it, the kernel
        is in space alone.
    table : (K, K) array_like, optional
        A symmetric cost for each pair of labels. The default is Potts, ``1 − I``.

    Examples
    --------
    >>> import graphseg as gs
    >>> image, costs = [1, 1, 1, 9, 9, 9], [[0, 2], [1, 0], [0, 2], [2, 0], [2, 0], [0, 1]]
    >>> net = gs.MarkovNetwork.from_arrays(costs, strength=0)
    >>> net = net.add("dense", DenseCRF(sigma=10, sigma_color=0.1), image, weight=5)
    >>> gs.infer(net, "meanfield").labels.tolist()
    [0, 0, 0, 1, 1, 1]

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Efficient inference in fully connected CRFs with Gaussian
           edge potentials", NIPS 2011.
    """

    sigma: float = 3.0
    sigma_color: float | None = None
    table: ArrayLike | None = None

    def __post_init__(self) -> None:
        check_positive(self.sigma, "sigma")
        if self.sigma_color is not None:
            check_positive(self.sigma_color, "sigma_color")

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> DenseTerm:
        # The features take more memory than the lattice that is made of them.
        return DenseTerm(partial(copy(self)._features, needs_grid(self, graph), image), self.table)

    def _features(self, grid: Grid, image: Image | None) -> NDArray[np.float32]:
        ndim = len(grid.shape)
        n_channels = 0 if self.sigma_color is None else needs_image(self, image).n_channels
        planes = np.empty((ndim + n_channels, *grid.shape), np.float32)
        steps = np.divide(grid.spacing, min(grid.spacing))
        for axis, places in enumerate(np.indices(grid.shape, sparse=True)):
            planes[ndim - 1 - axis] = places * (steps[axis] / self.sigma)
        if image is not None and self.sigma_color is not None:
            np.divide(np.moveaxis(image.values, -1, 0), self.sigma_color, out=planes[ndim:])
        return np.moveaxis(planes, 0, -1)
