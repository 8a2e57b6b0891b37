"""The potentials of `texture`: an epitome, and Gaussian mixtures of small patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_count, check_number, check_positive
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.parallel import chunks, each
from ...imaging.mixture import Mixture, fit_mixture, mixture_costs
from ...imaging.normalisation import IntensityScale
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, needs_image, training_pairs
from ...potentials.classifier import like_training
from ...potentials.trained import needs_fit, with_absent_labels
from .epitome import ImageEpitome, check_options, learn_epitome
from .patches import FIRST_LABEL, MISSING, PatchCutter, draw_patches, patch_shape

_PATCHES_A_CLASS = 6000
_MOST_DIMENSIONS = 16
# A Gaussian gets at least this many patches for each of its dimensions.
_PATCHES_A_DIMENSION = 20
# In units of the pixels' variance.
_VARIANCE_FLOOR = 2e-3
# Training patches are varied in contrast by up to this factor, as new images will be.
_CONTRAST_RANGE = 1.35
_PIXELS_AT_ONCE = 2**15


@dataclass
class Epitome(BasePotential):
    """A label costs ``−log`` of its probability where the pixel's patches fit the epitome.

    With ``q_k`` the posterior over places ``T`` of patch ``k``, and ``ρ`` the epitome's classes::

        cost_i(l) = −mean_{k ∋ i} Σ_T q_k(T) · log ρ_T(i)(l)

    At first patches are placed by their values alone. In each later round of a model's refinement
    they are placed by the current labels too. The costs sum to Jensen's bound on the texture cost,
    constant included, so the energy never rises from one round to the next.

    Parameters
    ----------
    size, patch, rounds, n_patches, variance_floor, alpha, seed
        As for `graphseg.features.learn_epitome`.
    temperature : float
        Above 1, each patch of a new image is spread over more places.
    stride : int
        The step between the patches of a new image.

    Attributes
    ----------
    epitome_ : ImageEpitome
        What `fit` learned.

    References
    ----------
    .. [1] N. Jojic, B. J. Frey and A. Kannan, "Epitomic analysis of appearance and shape",
           ICCV 2003.

    Examples
    --------
    >>> from graphseg import Grid
    >>> stripes = np.tile([1, 9], (16, 8))
    >>> epitome = Epitome(size=8, patch=4).fit([stripes, stripes.T], [0 * stripes, stripes > 0])
    >>> int(epitome.term(Grid((16, 16)), Image(stripes.T), 2).costs[8, 8].argmin())
    1
    """

    size: int | None = None
    patch: int | None = None
    rounds: int = 6
    n_patches: int = 20_000
    variance_floor: float = 0.05
    alpha: float = 1.1
    temperature: float = 2.0
    stride: int = 2
    seed: int = 0
    epitome_: ImageEpitome | None = field(default=None, repr=False)
    exposure_: IntensityScale | None = field(default=None, repr=False)
    labels_: NDArray[np.int32] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_options(**self._options())
        check_number(self.temperature, "temperature", 0.01, 1e4)
        check_count(self.stride, "stride")

    def _options(self) -> dict[str, Any]:
        names = "size", "patch", "rounds", "n_patches", "variance_floor", "alpha", "seed"
        return {name: getattr(self, name) for name in names}

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return self.epitome_.n_labels if self.epitome_ else None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn the epitome from labels ``0..K−1``; −1 is unknown."""
        checked, known, _ = training_pairs(images, labels)
        exposure = IntensityScale.of(checked)
        matched = [exposure.match(image) for image in checked]
        self.epitome_ = learn_epitome(matched, known, **self._options())
        self.exposure_, self.labels_ = exposure, None
        return self

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that places patches by these labels as well as by their values."""
        learned = labels < needs_fit(self, self.epitome_).n_labels
        return replace(self, labels_=np.where(learned, labels, -1))

    def reach(self, image: Image) -> int:
        """Say how far a pixel's cost looks."""
        return max(needs_fit(self, self.epitome_).patch)

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy for one tile, where the labels of another image mean nothing."""
        return replace(self, labels_=None)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        matched = needs_fit(self, self.exposure_).match(needs_image(self, image))
        costs, constant = needs_fit(self, self.epitome_).label_costs(
            matched, self.labels_, temperature=self.temperature, stride=self.stride
        )
        costs += np.float32(constant / max(graph.n_nodes, 1))
        return NodeTerm(with_absent_labels(self, costs, n_labels))


@dataclass
class PatchGMM(BasePotential):
    """A label costs ``−log`` of the density of the pixel's patch under that class's mixture.

    That is ``−log Σ_c π_c N(patch; μ_c, Σ_c)``, or `ColorGMM` for a pixel and its neighbours
    together. The full covariances hold a texture's grain, and the patch is so small that borders
    stay sharp. Costs are relative to the pixel's best label, and are 0 where the patch leaves the
    image or its mask.

    Parameters
    ----------
    patch : int
        The patch's side along the finest axis. Of many values, the 16 principal ones are kept.
    components : int
        The most Gaussians in a class.
    clip : float
        The most that a label can cost.
    seed : int
        Picks the training patches.

    Examples
    --------
    >>> from graphseg import Grid
    >>> stripes = np.tile([1, 9], (16, 8))
    >>> grain = PatchGMM().fit([stripes, stripes.T], [0 * stripes, stripes > 0])
    >>> grain.term(Grid((16, 16)), Image(stripes.T), 2).costs[8, 8].tolist()
    [6.0, 0.0]
    """

    patch: int = 3
    components: int = 12
    clip: float = 6.0
    seed: int = 0
    mixtures_: list[Mixture | None] | None = field(default=None, repr=False)
    window_: tuple[int, ...] = field(default=(), repr=False)
    centre_: NDArray[np.float32] | None = field(default=None, repr=False)
    axes_: NDArray[np.float32] | None = field(default=None, repr=False)
    exposure_: IntensityScale | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_count(self.patch, "patch", most=9)
        check_count(self.components, "components", most=256)
        check_positive(self.clip, "clip")
        check_count(self.seed, "The seed", least=0)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return len(self.mixtures_) if self.mixtures_ else None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn each class's patches from labels ``0..K−1``; −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        self.exposure_, self.window_ = (
            IntensityScale.of(checked),
            patch_shape(checked[0], self.patch),
        )
        matched = [like_training(image, self.exposure_, len(self.window_)) for image in checked]
        rng = np.random.default_rng(self.seed)
        patches = draw_patches(matched, known, self.window_, n_labels * _PATCHES_A_CLASS, rng)
        self._set_axes(patches.values.reshape(len(patches), -1))
        patches = patches[(patches.symbols != MISSING).all(axis=1)]
        middle = np.ravel_multi_index([side // 2 for side in self.window_], self.window_)
        classes, points = patches.symbols[:, middle] - FIRST_LABEL, self._project(patches.values)
        self.mixtures_ = each(lambda k: self._fit_class(points[:, classes == k]), range(n_labels))
        return self

    def reach(self, image: Image) -> int:
        """Say how far a pixel's cost looks."""
        return self.patch // 2

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        mixtures = needs_fit(self, self.mixtures_)
        image = like_training(needs_image(self, image), self.exposure_, len(self.window_))
        cutter = PatchCutter(image, None, self.window_)
        present = {label: mixture for label, mixture in enumerate(mixtures) if mixture}
        costs = np.zeros((math.prod(image.shape), len(mixtures)), np.float32)
        for chunk in chunks(len(costs) if present else 0, _PIXELS_AT_ONCE):
            pixels = np.arange(chunk.start, chunk.stop)
            patches = cutter.cut(cutter.around(pixels))
            whole = (patches.symbols != MISSING).all(axis=1)
            found = mixture_costs(list(present.values()), self._project(patches.values[whole]))
            rows = np.full((len(mixtures), found.shape[1]), self.clip, np.float32)
            rows[list(present)] = np.minimum(found - found.min(axis=0), self.clip)
            costs[pixels[whole]] = rows.T
        return NodeTerm(with_absent_labels(self, costs.reshape(*image.shape, -1), n_labels))

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if self.exposure_ is None:
            return
        size = math.prod(self.window_) * self.exposure_.n_channels
        if (
            not needs_fit(self, self.centre_).shape
            == needs_fit(self, self.axes_).shape[1:]
            == (size,)
        ):
            raise InputError("The arrays of its PatchGMM contradict one another.")

    def _set_axes(self, rows: NDArray[np.float32]) -> None:
        """Find the patches' principal axes, scaled so that a pixel's variance is about 1."""
        self.centre_ = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = (rows - self.centre_).astype(np.float64)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
        deviation = math.sqrt(max(variances.mean(), 1e-10))
        self.axes_ = (axes.T[-_MOST_DIMENSIONS:] / deviation).astype(np.float32)

    def _project(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        axes, centre = needs_fit(self, self.axes_), needs_fit(self, self.centre_)
        return axes @ (values.reshape(-1, len(centre)) - centre).T

    def _fit_class(self, points: NDArray[np.float32]) -> Mixture | None:
        if points.size == 0:
            return None
        count = min(self.components, 1 + points.shape[1] // (_PATCHES_A_DIMENSION * len(points)))
        centre = points.mean(axis=1, keepdims=True)
        gains = _CONTRAST_RANGE ** np.random.default_rng(self.seed).uniform(-1, 1, points.shape[1])
        return fit_mixture(
            centre + gains * (points - centre), count, floor=_VARIANCE_FLOOR, seed=self.seed
        )
