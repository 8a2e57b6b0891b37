"""Label consistency within superpixels, and a price for each label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_number, check_positive
from ..core.image import Image
from ..imaging.filters import filled_values
from ..network.label_costs import LabelCostTerm
from ..network.pn_potts import RegionTerm
from ..network.topology import Topology
from .base import BasePotential, needs_grid, needs_image


@dataclass
class RegionPotts(BasePotential):
    """The pixels of a superpixel should mostly share one label: the robust Pⁿ Potts model [1]_.

    It makes SLIC superpixels [2]_, and a `gs.RegionTerm` on them. One of ``n`` pixels pays at most
    ``n · exp(−v / 2·mean v)``, where ``v`` is the variance of its colours, since a superpixel that
    is not uniform may well hold two classes. Add it at several sizes to use several partitions.

    Parameters
    ----------
    size : float
        The side of a superpixel, in pixels of the finest axis.
    compactness : float
        How much a distance of ``size`` counts beside a difference in colour of the image's whole
        range. Higher values give squarer superpixels.
    truncate : float
        The share of dissenting pixels at which a superpixel pays in full, from 0 to 0.5.

    Examples
    --------
    >>> import graphseg as gs
    >>> image = np.repeat([[1, 9]] * 6, 6, axis=1)
    >>> costs = np.stack([image > 5, image < 5], axis=-1).astype(float)
    >>> costs[2, 2] = 1, 0
    >>> net = gs.MarkovNetwork.from_arrays(costs, strength=0)
    >>> gs.infer(net.add("segments", RegionPotts(size=6), image)).labels[2].tolist()
    [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]

    References
    ----------
    .. [1] P. Kohli, L. Ladický and P. Torr, "Robust higher order potentials for enforcing label
       consistency", IJCV 82(3), 2009.
    .. [2] R. Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods",
       IEEE TPAMI 34(11), 2012.
    """

    size: float = 16.0
    compactness: float = 0.1
    truncate: float = 0.3

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.size, "size", least=2)
        check_positive(self.compactness, "compactness")
        check_number(self.truncate, "truncate", least=0, most=0.5)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> RegionTerm:
        grid, values = needs_grid(self, graph), filled_values(needs_image(self, image))
        regions = self._superpixels(values, np.divide(grid.spacing, min(grid.spacing)))
        members, colors = grid.pack(regions), grid.pack(values).T.astype(np.float64)
        sizes = np.bincount(members, minlength=1)
        means = np.array([np.bincount(members, plane, 1) for plane in colors]) / sizes.clip(1)
        spread = np.bincount(members, np.square(colors - means[:, members]).sum(axis=0), 1)
        usual = spread.sum() / max(len(members), 1) or 1.0
        return RegionTerm(
            regions, sizes * np.exp(-spread / sizes.clip(1) / (2 * usual)), self.truncate
        )

    def _superpixels(
        self, values: NDArray[np.float32], steps: NDArray[np.float64]
    ) -> NDArray[np.intp]:
        from skimage.segmentation import slic

        *shape, n_channels = values.shape
        if len(shape) > 3:  # Each frame of a movie has its own.
            frames = np.array([self._superpixels(frame, steps[1:]) for frame in values])
            return frames + np.arange(len(frames))[:, None, None, None] * (frames.max() + 1)
        # SLIC seeds a lattice that is square in pixels, whatever their spacing.
        count = np.maximum(shape * steps / self.size, 1).prod()
        volume = values.reshape((1,) * (3 - len(shape)) + values.shape)
        regions = slic(
            volume,
            round(count),
            self.compactness * np.sqrt(n_channels),
            max_num_iter=5,
            spacing=np.append(np.ones(3 - len(shape)), steps),
            convert2lab=False,
            start_label=0,
        )
        return np.asarray(regions, np.intp).reshape(shape)


@dataclass
class LabelCost(BasePotential):
    """Each label that occurs is paid for once, so classes with little support are dropped [1]_.

    Parameters
    ----------
    costs : float or (K,) array_like
        What each label costs. See `gs.LabelCostTerm`.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 9, 9], [1, 0, 9], [9, 9, 0]], strength=0)
    >>> gs.infer(net.add("used", LabelCost(2))).labels.tolist()
    [0, 0, 2]

    References
    ----------
    .. [1] A. Delong, A. Osokin, H. Isack and Y. Boykov, "Fast approximate energy minimization with
       label costs", IJCV 96(1), 2012.
    """

    costs: ArrayLike = 1.0

    scale_free = True

    def __post_init__(self) -> None:
        LabelCostTerm(self.costs)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> LabelCostTerm:
        return LabelCostTerm(self.costs)
