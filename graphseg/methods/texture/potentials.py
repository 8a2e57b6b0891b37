"""The potentials of `texture`: an epitome, mixtures of small patches, and texture energies."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product, zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.cache import cached
from ...core.checks import as_real_array, check_count, check_number, check_positive
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.parallel import chunks, each
from ...core.state import learned, with_state
from ...imaging.filters import TRUNCATE, filled_values, gaussian
from ...imaging.mixture import Mixture, fit_mixture, log_sum_exp, mixture_costs
from ...imaging.normalisation import IntensityScale
from ...imaging.resample import coverage
from ...imaging.statistics import stratified_sample
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Report, needs_image, training_pairs
from ...potentials.classifier import like_training
from ...potentials.trained import needs_fit, with_absent_labels
from .epitome import ImageEpitome, check_options, learn_epitome
from .patches import FIRST_LABEL, MISSING, PatchCutter, draw_patches, patch_shape
from .reorientation import Symmetry, TrainingOrientation, symmetries

_PATCHES_A_CLASS = 6000
_MOST_DIMENSIONS = 16
# A Gaussian gets at least this many patches for each of its dimensions.
_PATCHES_A_DIMENSION = 20
# In units of the pixels' variance.
_VARIANCE_FLOOR = 2e-3
# Training patches are varied in contrast by up to this factor, as new images will be.
_CONTRAST_RANGE = 1.35
_PIXELS_AT_ONCE = 2**15
# Energy that is mere noise, in an image with a variance of 1.
_LEAST_ENERGY = 1e-3


@dataclass
class _TexturePotential(BasePotential):
    """Node costs that are learned at one intensity scale and orientation.

    A subclass writes `_learn` and `_costs`, which see each image at both.
    """

    reorient: bool = field(default=False, kw_only=True)
    intensity_scale_: IntensityScale | None = learned()
    orientation_: TrainingOrientation | None = learned()
    symmetry_: int | None = learned()

    @property
    @abstractmethod
    def _ndim(self) -> int:
        """The number of axes of the training images."""

    @abstractmethod
    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        """Fit to images that are on one scale."""

    @abstractmethod
    def _costs(self, image: Image, symmetry: Symmetry) -> NDArray[np.float32]:
        """Give the ``(*shape, K)`` costs of an image that has been turned by this symmetry."""

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn each class's texture from labels ``0..K−1``; −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        scale = IntensityScale.of(checked)
        matched = [like_training(image, scale, checked[0].ndim) for image in checked]
        self._learn(matched, known, n_labels)
        self.intensity_scale_, self.symmetry_ = scale, None
        self.orientation_ = TrainingOrientation.of(matched, known) if self.reorient else None
        return self

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        needs_fit(self, self.intensity_scale_)
        image = needs_image(self, image)
        matched, symmetry = (
            like_training(image, self.intensity_scale_, self._ndim),
            self._symmetry(image),
        )
        costs = symmetry.undo(self._costs(symmetry.turned(matched), symmetry))
        return NodeTerm(with_absent_labels(self, np.ascontiguousarray(costs), n_labels))

    def frozen(self, graph: Topology, image: Image) -> Self:
        return with_state(self, symmetry_=symmetries(image.ndim).index(self._symmetry(image)))

    def report(self, image: Image) -> Report:
        order, flips = symmetry = self._symmetry(image)
        if symmetry == symmetries(image.ndim)[0]:
            return Report()
        axes = (f"{'-' * (i in flips)}{'zyx'[axis - image.ndim]}" for i, axis in enumerate(order))
        return Report(settings={"orientation": " ".join(axes)})

    def _symmetry(self, image: Image) -> Symmetry:
        orientation = self.orientation_
        if not self.reorient or orientation is None or self.symmetry_ is not None:
            return symmetries(image.ndim)[self.symmetry_ or 0]
        # The potentials of one model learn the same orientation, and so share the answer.
        key = "orientation", *(mixture.means.tobytes() for mixture in orientation.mixtures)
        return cached(
            image,
            key,
            lambda: orientation.find(like_training(image, self.intensity_scale_, self._ndim)),
        )


@dataclass
class Epitome(_TexturePotential):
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
    reorient : bool
        Flip and transpose each new image to the orientation under which its texture is likeliest.
        A turn that would make one class look like another is not tried.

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
    epitome_: ImageEpitome | None = learned()
    labels_: NDArray[np.int32] | None = learned()
    beyond_: tuple[int, ...] = learned(())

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

    @property
    def _ndim(self) -> int:
        return len(needs_fit(self, self.epitome_).shape)

    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        self.epitome_, self.labels_ = learn_epitome(images, labels, **self._options()), None

    def _costs(self, image: Image, symmetry: Symmetry) -> NDArray[np.float32]:
        labels = None if self.labels_ is None else symmetry.apply(self.labels_)
        # The lattice of patches starts at a corner of the whole image, which may be a far one.
        beyond = np.take(self.beyond_ or (0,) * image.ndim, symmetry.order)
        origin = [int(n) * (axis in symmetry.flips) for axis, n in enumerate(beyond)]
        costs, constant = needs_fit(self, self.epitome_).label_costs(
            image, labels, temperature=self.temperature, stride=self.stride, origin=origin
        )
        costs += np.float32(constant / max(len(image.inside(costs)), 1))
        return costs

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that places patches by these labels as well as by their values."""
        known = labels < needs_fit(self, self.epitome_).n_labels
        return with_state(self, labels_=np.where(known, labels, -1))

    def reach(self, image: Image) -> int:
        return max(needs_fit(self, self.epitome_).patch)

    def strides(self, image: Image) -> Sequence[int]:
        return (self.stride,) * image.ndim

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy for one tile, where the labels of another image mean nothing."""
        beyond = tuple(size - at.indices(size)[1] for at, size in zip(region, shape, strict=True))
        return with_state(self, labels_=None, beyond_=beyond)


@dataclass
class PatchGMM(_TexturePotential):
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
    reorient : bool
        As for `Epitome`.

    References
    ----------
    .. [1] M. Varma and A. Zisserman, "A statistical approach to material classification using
           image patch exemplars", IEEE TPAMI 31(11), 2009.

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
    mixtures_: list[Mixture | None] | None = learned()
    window_: tuple[int, ...] = learned(())
    centre_: NDArray[np.float32] | None = learned()
    axes_: NDArray[np.float32] | None = learned()

    def __post_init__(self) -> None:
        check_count(self.patch, "patch", most=9)
        check_count(self.components, "components", most=256)
        check_positive(self.clip, "clip")
        check_count(self.seed, "The seed", least=0)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return len(self.mixtures_) if self.mixtures_ else None

    @property
    def _ndim(self) -> int:
        return len(self.window_)

    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        self.window_, rng = patch_shape(images[0], self.patch), np.random.default_rng(self.seed)
        patches = draw_patches(images, labels, self.window_, n_labels * _PATCHES_A_CLASS, rng)
        self._set_axes(patches.values.reshape(len(patches), -1))
        patches = patches[(patches.symbols != MISSING).all(axis=1)]
        middle = np.ravel_multi_index([side // 2 for side in self.window_], self.window_)
        classes, points = patches.symbols[:, middle] - FIRST_LABEL, self._project(patches.values)
        self.mixtures_ = each(lambda k: self._fit_class(points[:, classes == k]), range(n_labels))

    def reach(self, image: Image) -> int:
        return self.patch // 2

    def _costs(self, image: Image, symmetry: Symmetry) -> NDArray[np.float32]:
        mixtures = needs_fit(self, self.mixtures_)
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
        return costs.reshape(*image.shape, -1)

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if self.intensity_scale_ is None:
            return
        size = math.prod(self.window_) * self.intensity_scale_.n_channels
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


@dataclass
class TextureEnergy(_TexturePotential):
    """A label costs ``−log`` of its probability, given the local energies of a bank of filters.

    At each level of a Gaussian pyramid, the filters are second differences along the axes and
    diagonals, and the bright and dark parts of a difference of Gaussians. Each response is
    rectified and pooled, and linear discriminant analysis classifies the logarithms::

        x_f = log(G_pool ∗ |filter_f ∗ image|),    cost(k) = −log softmax(W x + b)_k

    It sees much further than `PatchGMM`, so it tells coarse textures apart, but blurs borders.

    Parameters
    ----------
    scales : sequence of float
        The deviations of the pyramid's Gaussians, rising, in pixels of the finest axis.
    pool : float
        The deviation of the Gaussian that pools the responses.
    shrinkage : float
        How far the classes' common covariance is drawn towards a multiple of the identity.
    clip : float
        The most that a label can cost.
    seed : int
        Picks the training pixels.
    reorient : bool
        As for `Epitome`.

    References
    ----------
    .. [1] K. I. Laws, "Textured image segmentation", PhD thesis, USC, 1980.
    .. [2] T. Randen and J. H. Husøy, "Filtering for texture classification: a comparative study",
           IEEE TPAMI 21(4), 1999.

    Examples
    --------
    >>> from graphseg import Grid
    >>> stripes = np.tile([1, 1, 9, 9], (16, 4))
    >>> energy = TextureEnergy().fit([stripes, stripes.T], [0 * stripes, stripes > 0])
    >>> int(energy.term(Grid((16, 16)), Image(stripes.T), 2).costs[8, 8].argmin())
    1
    """

    scales: Sequence[float] = (0.7, 1.4, 2.8, 5.6)
    pool: float = 4.0
    shrinkage: float = 0.02
    clip: float = 5.0
    seed: int = 0
    coefficients_: NDArray[np.float32] | None = learned()
    intercepts_: NDArray[np.float32] | None = learned()
    deviation_: float = learned(1.0)
    ndim_: int = learned(0)

    def __post_init__(self) -> None:
        check_count(as_real_array(self.scales, "The scales").size, "The number of scales")
        for scale in np.ravel(self.scales).tolist():
            check_number(scale, "Each scale", 0.1, 100)
        check_number(self.pool, "pool", 0, 100)
        check_number(self.shrinkage, "shrinkage", 1e-6, 1)
        check_positive(self.clip, "clip")
        check_count(self.seed, "The seed", least=0)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return None if self.intercepts_ is None else len(self.intercepts_)

    @property
    def _ndim(self) -> int:
        return self.ndim_

    def reach(self, image: Image) -> float:
        return TRUNCATE * (float(np.max(self.scales)) + self.pool) + 4 * max(image.steps)

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if self.coefficients_ is not None and self.coefficients_.shape[1:] != (self.n_labels,):
            raise InputError("The arrays of its TextureEnergy contradict one another.")

    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        rng = np.random.default_rng(self.seed)
        picks = list(
            zip(images, stratified_sample(labels, n_labels * _PATCHES_A_CLASS, rng), strict=True)
        )
        values = np.concatenate([i.values.reshape(-1, i.n_channels)[at] for i, at in picks])
        self.deviation_, self.ndim_ = max(float(values.std(axis=0).mean()), 1e-5), images[0].ndim
        rows = np.hstack([[e.ravel()[at] for e in self._energies(i)] for i, at in picks]).T
        classes = np.concatenate([a.ravel()[at] for a, (_, at) in zip(labels, picks, strict=True)])
        self.coefficients_, self.intercepts_ = _discriminant(
            rows, classes, n_labels, self.shrinkage
        )

    def _costs(self, image: Image, symmetry: Symmetry) -> NDArray[np.float32]:
        coefficients, energies = needs_fit(self, self.coefficients_), self._energies(image)
        scores = np.add.outer(needs_fit(self, self.intercepts_), np.zeros(image.shape, np.float32))
        for row, energy in zip_longest(coefficients, energies):
            if row is None or energy is None:
                raise InputError("TextureEnergy's scales have changed. Fit it again.")
            for score, coefficient in zip(scores, row, strict=True):
                score += coefficient * energy
        return np.moveaxis(np.minimum(log_sum_exp(scores) - scores, self.clip), 0, -1)

    def _energies(self, image: Image) -> Iterator[NDArray[np.float32]]:
        """Give the pooled log energies one by one, so that only one is held at a time."""
        steps, inside = image.steps, coverage(image)[0]
        share = gaussian(inside, self.pool, steps) + np.float32(1e-6)
        for plane in np.moveaxis(filled_values(image), -1, 0) / np.float32(self.deviation_):
            for response in _responses(plane, np.ravel(self.scales).tolist(), steps):
                yield np.log(gaussian(response * inside, self.pool, steps) / share + _LEAST_ENERGY)


def _responses(
    plane: NDArray[np.float32], scales: Sequence[float], steps: tuple[float, ...]
) -> Iterator[NDArray[np.float32]]:
    """Give the rectified response of each filter."""
    lines = product((1, 0, -1), repeat=plane.ndim)
    directions = [d for d in lines if d > (0,) * plane.ndim and np.count_nonzero(d) <= 2]
    finer = plane
    for scale in scales:
        gaps = np.maximum(np.round(scale / np.array(steps)), 1).astype(int)
        padded = np.pad(finer, np.column_stack([gaps, gaps]), mode="reflect")
        for direction in directions:
            before, after = (
                padded[tuple(map(slice, start, start + plane.shape))]
                for start in (gaps - gaps * direction, gaps + gaps * direction)
            )
            yield np.abs(before + after - 2 * finer)
        coarser = gaussian(plane, scale, steps)
        band, finer = finer - coarser, coarser
        yield from (np.square(band.clip(min=0)), np.square(band.clip(max=0)), np.abs(band) ** 0.5)


def _discriminant(
    rows: NDArray[np.float32], classes: NDArray[np.int32], n_labels: int, shrinkage: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Fit linear discriminant analysis with equal priors: ``(F, K)`` weights, and ``K`` biases."""
    present = np.unique(classes)
    means = np.zeros((n_labels, rows.shape[1]))
    means[present] = [rows[classes == label].mean(axis=0, dtype=np.float64) for label in present]
    residuals = rows - means[classes]
    covariance = (1 - shrinkage) * residuals.T @ residuals / len(rows)
    covariance += shrinkage * max(np.square(residuals).mean(), 1e-2) * np.eye(len(covariance))
    centre = means[present].mean(axis=0)
    weights = np.linalg.solve(covariance, (means - centre).T) * np.isin(range(n_labels), present)
    biases = np.full(n_labels, -1e4)
    biases[present] = -((means + centre) * weights.T).sum(axis=1)[present] / 2
    return weights.astype(np.float32), biases.astype(np.float32)
