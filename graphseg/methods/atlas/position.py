"""Node costs from where each class lay in the training images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_choice, check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.parallel import each
from ...core.state import learned
from ...imaging.resample import enlarge
from ...inference.dispatch import as_engine
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, needs_grid, needs_image, training_pairs
from ...potentials.trained import needs_fit, with_absent_labels
from .label_fusion import Atlas, class_shares, fuse_labels

# Keeps a class possible where training never showed it.
_LEAST_SHARE = 1e-3


@dataclass
class Position(BasePotential):
    """A label costs little where the training images had it. The images may differ in size.

    Parameters
    ----------
    method : {"fuse", "register", "share"}
        ``"register"`` warps training images on to the new one by demons, and blends the signed
        distances to each class's border, trusting each image where it matches best. ``"fuse"``
        warps them by Markov networks over control points, which draw their labels towards one
        another too, and also lets nearby training pixels that look alike vote.
        ``"share"`` costs ``−log`` of the class's share of the training labels near the same
        place in the frame.
    nearest : int
        How many of the training images are warped: those most like the new one.
    radius : float
        How far ``"share"`` looks, as a share of the image's side.
    contrast : float
        Where a mask gives the specimen's outline: how much the image inside it counts in the warp,
        against 1 for the outline. With 0, the labels are interpolated between the training images.
    stiffness : float
        The weight of the edges between control points: the cost of a difference of one pixel in
        their shifts.
    engine : str
        What solves their networks. One that gives no marginals moves them by whole pixels.

    Notes
    -----
    With atlases ``a``, their signed distances ``d`` and votes ``v``, and weights ``u`` that fall
    with the local mismatch and sum to 1, ``"fuse"`` is multi-atlas segmentation with the cost::

        Σ_a u_a · d_a(k) − log Σ_a u_a · v_a(k)

    References
    ----------
    .. [1] T. Rohlfing and C. R. Maurer, "Shape-based averaging", IEEE TIP 16(1), 2007.
    .. [2] P. Coupé et al., "Patch-based segmentation using expert priors", NeuroImage 54(2), 2011.
    .. [3] B. Glocker et al., "Dense image registration through MRFs and efficient linear
           programming", Medical Image Analysis 12(6), 2008.

    Examples
    --------
    Where the images show nothing, a border lies midway between the atlases' borders:

    >>> from graphseg import Grid
    >>> flat, x = Image(np.ones(8)), np.arange(8)
    >>> position = Position().fit([flat, flat], [x >= 2, x >= 6])
    >>> position.term(Grid(8), flat, 2).costs.argmin(axis=-1).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    method: str = "fuse"
    nearest: int = 4
    radius: float = 0.015
    contrast: float = 0.1
    stiffness: float = 0.25
    engine: str = "meanfield"
    atlases_: list[Atlas] | None = learned()
    shares_: NDArray[np.float32] | None = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_choice(self.method, "method", ("fuse", "register", "share"))
        check_count(self.nearest, "nearest")
        check_number(self.radius, "radius", 0, 1)
        check_number(self.contrast, "contrast", 0, 100)
        check_number(self.stiffness, "stiffness", 0, 100)
        as_engine(self.engine)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        if self.atlases_:
            return len(self.atlases_[0].distances)
        return None if self.shares_ is None else len(self.shares_)

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Remember where the labels ``0..K−1`` lie; −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        for image in checked:
            _check_axes(image.ndim, checked[0].ndim)
        self.atlases_, self.shares_ = None, None
        if self.method == "share":
            self.shares_ = class_shares(known, n_labels, checked[0], self.radius)
        else:
            pairs = [pair for pair in zip(checked, known, strict=True) if pair[1].max() >= 0]
            self.atlases_ = each(lambda pair: Atlas.of(*pair, n_labels), pairs)
        return self

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        shape = needs_grid(self, graph).shape
        if self.method == "share":
            planes = -np.log(needs_fit(self, self.shares_) + np.float32(_LEAST_SHARE))
            _check_axes(len(shape), planes.ndim - 1)
        else:
            atlases = needs_fit(self, self.atlases_ or None)
            planes = fuse_labels(
                atlases,
                needs_image(self, image),
                nearest=self.nearest,
                fuse=self.method == "fuse",
                contrast=self.contrast,
                stiffness=self.stiffness,
                engine=self.engine,
            )
        return NodeTerm(with_absent_labels(self, enlarge(planes, shape), n_labels))

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        counts = {len(atlas.distances) for atlas in self.atlases_ or ()}
        if len(counts) > 1 or (self.shares_ is not None and self.shares_.size == 0):
            raise InputError("The arrays of its Position contradict one another.")


def _check_axes(ndim: int, learned: int) -> None:
    if ndim != learned:
        raise InputError(
            f"Position learns from {learned}D images, but this one is {ndim}D. Give images with "
            "as many axes, or name a channel axis with channel_axis."
        )
