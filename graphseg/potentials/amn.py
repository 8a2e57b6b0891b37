"""The potentials of an associative Markov network (Taskar, Chatalbashev and Koller 2004).

Their terms own a weight for each label and feature, which a learner finds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..classifiers.base import standardize
from ..core.checks import as_real_array, check_positive
from ..core.errors import InputError
from ..core.image import Image, ImageLike
from ..core.state import learned, with_state
from ..features.bank import FeatureChoice, as_features, reach_of, stack_features
from ..imaging.color import color_planes
from ..imaging.normalisation import IntensityScale
from ..network.feature_terms import EdgeFeatureTerm, NodeFeatureTerm
from ..network.table_features import TableFeatureTerm
from ..network.terms import Term
from ..network.topology import EdgeArrays, Topology
from .base import BasePotential, needs_image, training_pairs
from .classifier import like_training
from .contrast_potts import mean_over_edges, squared_differences

_PIXELS_AN_IMAGE = 20_000


@dataclass
class AMN(BasePotential):
    """Label ``k`` costs ``−w[k] · x``, where ``x`` is 1 and then the pixel's features.

    Parameters
    ----------
    features : str, callable, a sequence of them, or None
        As for `Classifier`. `fit` standardises them. With ``None`` each label has just a bias.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork
    >>> len(MarkovNetwork(Grid((4,)), 3).add("nodes", AMN(), [1, 2, 8, 9]).weights)
    6

    References
    ----------
    .. [1] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks", 2004.
    """

    features: FeatureChoice | None = "intensity"
    mean_: NDArray[np.float32] | None = learned()
    deviation_: NDArray[np.float32] = learned()
    intensity_scale_: IntensityScale | None = learned()
    ndim_: int = learned()

    # It learns nothing from the labels, and its weights mean the same only under one fit.
    overfits = False
    needs_weights = True

    def __post_init__(self) -> None:
        if self.features is not None:
            as_features(self.features)

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn the features' means and deviations, and nothing of the labels."""
        checked, _, _ = training_pairs(images, labels)
        if self.features is not None:
            self.intensity_scale_, self.ndim_ = IntensityScale.of(checked), checked[0].ndim
            rng, samples = np.random.default_rng(0), []
            for image in checked:
                rows = image.inside(self._stack(self.features, image, keep=True))
                samples.append(rows[rng.permutation(len(rows))[:_PIXELS_AN_IMAGE]])
            _, self.mean_, self.deviation_ = standardize(np.concatenate(samples))
        return self

    @property
    def geometry_free(self) -> bool:
        return reach_of(self.features) == 0

    @property
    def local(self) -> bool:
        return reach_of(self.features) < np.inf

    def reach(self, image: Image) -> float:
        return reach_of(self.features)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeFeatureTerm:
        ones = np.ones((*graph.shape, 1), np.float32)
        if self.features is None:
            return NodeFeatureTerm(ones)
        values = self._stack(self.features, needs_image(self, image))
        if self.mean_ is not None:
            if values.shape[-1:] != self.mean_.shape:
                raise InputError("AMN's features have changed since it was fitted. Fit it again.")
            values = (values - self.mean_) / self.deviation_
        return NodeFeatureTerm(np.concatenate([ones, values], axis=-1))

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if self.mean_ is not None and self.mean_.shape != self.deviation_.shape:
            raise InputError("The means and deviations of its AMN contradict one another.")

    def _stack(
        self, choice: FeatureChoice, image: Image, keep: bool = False
    ) -> NDArray[np.float32]:
        return stack_features(
            choice, like_training(image, self.intensity_scale_, self.ndim_), keep=keep
        )


@dataclass
class AMNEdges(BasePotential):
    """Label ``k`` at both ends of an edge costs ``−w[k] · x``: each class has its own smoothing.

    ``x`` is 1, and then ``exp(−d² / 2σ²)`` at each scale, with ``d`` and ``σ`` as for
    `ContrastPotts`. A learner keeps ``w`` at or above zero.

    Parameters
    ----------
    scales : sequence of float
        The scales of the contrast. With none, the edges do not look at the image.
    features : str, callable, or a sequence of them, optional
        What ``d`` is the difference of, as for `Classifier`; the colours by default.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork
    >>> MarkovNetwork(Grid((3,)), 2).add("edges", AMNEdges(scales=())).energy([0, 0, 1])
    -1.0

    References
    ----------
    .. [1] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks", 2004.
    """

    scales: Sequence[float] = (1.0,)
    features: FeatureChoice | None = None
    mean_square_: float | None = learned()

    def __post_init__(self) -> None:
        for scale in as_real_array(self.scales, "The scales").ravel().tolist():
            check_positive(scale, "Each scale")
        if self.features is not None:
            as_features(self.features)

    @property
    def local(self) -> bool:
        return reach_of(self.features) < np.inf

    def reach(self, image: Image) -> float:
        return reach_of(self.features)

    def frozen(self, graph: Topology, image: Image) -> Self:
        if not len(np.ravel(self.scales)):
            return self
        squares = squared_differences(graph, self._planes(image))
        return with_state(self, mean_square_=mean_over_edges(graph, squares))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        return EdgeFeatureTerm(self._edge_features(graph, image))

    def _edge_features(self, graph: Topology, image: Image | None) -> EdgeArrays:
        scales = np.ravel(self.scales)
        blocks = [np.ones((*shape, 1 + len(scales)), np.float32) for shape in graph.block_shapes]
        if len(scales):
            squares = squared_differences(graph, self._planes(needs_image(self, image)))
            mean_square = self.mean_square_ or mean_over_edges(graph, squares)
            rates = (-0.5 / (scales**2 * mean_square)).astype(np.float32)
            for block, square in zip(blocks, squares, strict=True):
                block[..., 1:] = np.exp(np.maximum(square[..., None] * rates, -30))
        for block, geometry in zip(blocks, graph.boundary_weights, strict=True):
            block *= geometry[..., None]
        return tuple(blocks)

    def _planes(self, image: Image) -> NDArray[np.float32]:
        if self.features is None:
            return color_planes(image)
        return np.moveaxis(stack_features(self.features, image), -1, 0)


@dataclass
class TableEdges(AMNEdges):
    """Labels ``a`` and ``b`` at the ends of an edge cost ``w[a, b] · x``, of any sign.

    So a learner finds which classes touch, and on which side. Such tables need not suit a cut, so
    leave the model's engine at ``"auto"``.

    Parameters
    ----------
    scales, features
        Make ``x``, as for `AMNEdges`. By default it is just 1.
    symmetric : bool
        Tie ``w[a, b]`` to ``w[b, a]``.
    per_offset : bool
        Give each direction of the grid its own weights.

    References
    ----------
    .. [1] A. C. Müller and S. Behnke, "PyStruct: learning structured prediction in Python",
           JMLR 15, 2014.

    Examples
    --------
    >>> import graphseg as gs
    >>> board = np.indices((8, 8)).sum(axis=0) % 2
    >>> model = gs.Model({"nodes": AMN()}, {"edges": TableEdges()}, learner=gs.MaxMargin())
    >>> noisy = board + np.random.default_rng(0).normal(0, 1, (3, 8, 8))
    >>> model.fit(noisy[:2], [board] * 2).score(noisy[2:], [board])
    1.0
    """

    scales: Sequence[float] = ()
    symmetric: bool = False
    per_offset: bool = False

    needs_weights = True
    nonnegative = False

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        features = self._edge_features(graph, image)
        return TableFeatureTerm(features, symmetric=self.symmetric, per_offset=self.per_offset)
