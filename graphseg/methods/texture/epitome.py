"""The epitome (Jojic, Frey and Kannan 2003): the model, its E-step, and learning it by EM."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, check_count, check_number, check_positive, check_shape
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.limits import MAX_LABELS, check_memory
from ...core.parallel import chunks, each, one_blas_thread
from ...core.progress import track
from . import epitome_kernels as kernels
from .patches import FIRST_LABEL, MISSING, PatchCutter, Patches, draw_patches, patch_shape

Answer = TypeVar("Answer")

_SCORES_AT_ONCE = 2**20
_CHUNKS_AT_ONCE = 32
Shape = tuple[int, ...]

_USUAL_PATCH = {1: 16, 2: 6, 3: 4}
_USUAL_PLACES = 4096
_PATCHES_A_PLACE = 5
_MOST_PLACES = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class ImageEpitome:
    """A small image that wraps round. Each patch of an image is a noisy copy of a window of it.

    `learn_epitome` makes one.

    Attributes
    ----------
    mean, variance : (*shape, C) ndarray
        The Gaussian at each pixel, in the units of `Image.values`.
    classes : (*shape, K) ndarray
        The probability of each label at each pixel. K is 0 if it was learned without labels.
    patch : tuple of int
        The shape of a patch.
    objective : (rounds,) ndarray
        The log posterior of the parameters at the start of each round of EM, for one patch.
    """

    mean: NDArray[np.float32]
    variance: NDArray[np.float32]
    classes: NDArray[np.float32]
    patch: tuple[int, ...]
    objective: NDArray[np.float64]

    def __post_init__(self) -> None:
        if not (
            self.mean.ndim == len(self.patch) + 1
            and self.mean.shape == self.variance.shape
            and self.classes.shape[:-1] == self.shape
            and all(1 <= side <= size for side, size in zip(self.patch, self.shape, strict=True))
            and np.isfinite(self.mean).all()
            and (self.variance > 0).all()
            and (self.classes > 0).all()
        ):
            raise InputError(
                "An epitome needs a finite mean, variances and class probabilities above 0 at the "
                "same pixels, and a patch that fits inside it."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.mean.shape[:-1]

    @property
    def n_labels(self) -> int:
        """The number of classes."""
        return self.classes.shape[-1]

    def reconstruct(self, image: ImageLike, *, stride: int = 2) -> NDArray[np.float32]:
        """Redraw an image from the windows that its patches fit.

        The answer has the image's shape and units, and is 0 outside its mask.
        """
        image = self._checked(image)
        drawn, _ = self._average(self.mean, image, None, 1.0, stride)
        return (drawn * np.float32(image.white)).reshape(image.data.shape)

    def label_costs(
        self,
        image: ImageLike,
        labels: ArrayLike | None = None,
        *,
        temperature: float = 1.0,
        stride: int = 2,
        origin: Sequence[int] | int = 0,
    ) -> tuple[NDArray[np.float32], float]:
        """Bound the texture cost ``−Σ_k τ log Σ_T P(z, Q, T)^(1/τ)`` by a cost for each pixel.

        Parameters
        ----------
        image : Image or array_like
            What to label.
        labels : array_like of int, optional
            The labels ``Q`` at which the bound is to be tight, −1 where unknown. Without them,
            patches are placed by their values alone.
        temperature : float, optional
            ``τ``. Above 1 it flattens each patch's posterior.
        stride : int, optional
            The step between patches. It is cut down to a divisor of the patch's side.
        origin : sequence of int, optional
            Where the image begins in a larger one, whose lattice of patches it then shares.

        Returns
        -------
        costs : (*shape, K) ndarray
            ``−Σ_T q(T) log ρ``, averaged over the patches that cover each pixel.
        constant : float
            Added to the costs of any labelling, it makes the bound, in the same units.
        """
        if not self.n_labels:
            raise InputError("This epitome knows no classes. Learn it with labels.")
        image = self._checked(image)
        known = None if labels is None else _checked_labels(labels, image, self.n_labels)
        costs, log_likelihood = self._average(
            -np.log(self.classes), image, known, temperature, stride, origin
        )
        if known is None:
            return costs, -log_likelihood
        paid = np.take_along_axis(costs, np.maximum(known, 0)[..., None], axis=-1)[known >= 0]
        return costs, -log_likelihood - float(paid.sum(dtype=np.float64))

    def _average(
        self,
        table: NDArray[np.float32],
        image: Image,
        labels: NDArray[np.int32] | None,
        temperature: float,
        stride: int,
        origin: Sequence[int] | int = 0,
    ) -> tuple[NDArray[np.float32], float]:
        """Give each pixel the mean of ``table`` under ``q``, and the log-likelihood."""
        check_positive(temperature, "temperature")
        check_count(stride, "stride")
        e_step = _EStep(self, temperature, labelled=labels is not None)
        cutter = PatchCutter(image, labels, self.patch)
        corners, cover = cutter.lattice(stride, origin)
        depth = table.shape[-1]
        shares = (table / cover).astype(np.float32).reshape(-1, depth)
        windows = shares[e_step.windows].reshape(len(shares), -1)

        def average(chunk: slice) -> tuple[slice, NDArray[np.float32], float]:
            posterior = e_step.posterior(cutter.cut(corners[chunk]))
            return (
                chunk,
                kernels.average_windows(*posterior.sparse, windows),
                posterior.log_likelihood,
            )

        canvas, total = np.zeros((len(cutter.symbols), depth), np.float32), 0.0
        for chunk, rows, log_likelihood in e_step.in_chunks(average, len(corners)):
            kernels.paste(
                canvas, corners[chunk], cutter.offsets, rows.reshape(len(rows), -1, depth)
            )
            total += log_likelihood
        averages = np.ascontiguousarray(canvas.reshape(*cutter.shape, depth)[cutter.interior])
        if image.mask is not None:
            averages[~image.mask] = 0
        return averages, total / cover

    def _checked(self, image: ImageLike) -> Image:
        ndim, channels = len(self.shape), self.mean.shape[-1]
        has_channels = not isinstance(image, Image) and np.ndim(image) == ndim + 1 and channels > 1
        image = as_image(image, channel_axis=-1 if has_channels else None)
        _check_alike(image, ndim, channels)
        return image

    def __repr__(self) -> str:
        shape, patch = ("×".join(map(str, sides)) for sides in (self.shape, self.patch))
        return f"<ImageEpitome {shape}, patches {patch}, {self.n_labels or 'no'} classes>"


def _check_alike(image: Image, ndim: int, channels: int) -> None:
    """Refuse an image whose axes or channels are not those of the epitome."""
    if (image.ndim, image.n_channels) != (ndim, channels):
        raise InputError(
            f"The epitome is of {ndim}D images with {channels} channel(s), but this one is "
            f"{image.ndim}D with {image.n_channels}. Give images of one kind."
        )


def _checked_labels(labels: ArrayLike, image: Image, n_labels: int) -> NDArray[np.int32]:
    """Give labels that lie on the image and are below ``n_labels``, with −1 outside its mask."""
    array = as_integer_array(labels, "The labels").astype(np.int64)
    check_shape(array, image.shape, "The label image", "the image")
    if image.mask is not None:
        array[~image.mask] = -1
    if array.min() < -1 or array.max() >= n_labels:
        raise InputError(
            f"Labels run from 0 to {n_labels - 1}, with -1 for unknown, but these run from "
            f"{array.min()} to {array.max()}."
        )
    return array.astype(np.int32)


class _Posterior(NamedTuple):
    """A sparse ``q`` for each of some patches, and ``Σ_k τ log Σ_T P(z, Q, T)^(1/τ)``."""

    sparse: tuple[NDArray[np.intp], NDArray[np.uint32], NDArray[np.float32]]
    log_likelihood: float


def _window_places(shape: Sequence[int], patch: Sequence[int]) -> NDArray[np.intp]:
    """List the ``(T, P)`` flat pixels under the window at each place of an image that wraps."""
    corners = np.indices(shape).reshape(len(shape), -1, 1)
    offsets = np.indices(patch).reshape(len(shape), 1, -1)
    return np.ravel_multi_index(tuple(corners + offsets), shape, mode="wrap")


class _EStep:
    """An epitome's windows, laid out so that one matrix product scores patches against them all.

    ``log N(z; μ, φ)`` is ``−z²/2φ + zμ/φ`` and a constant. The constant goes with ``log ρ`` into a
    table of symbols, where a missing pixel scores nothing.
    """

    def __init__(self, epitome: ImageEpitome, temperature: float, labelled: bool) -> None:
        self.temperature = temperature
        size = math.prod(epitome.patch) * (epitome.mean.size * 2 + epitome.classes.size)
        check_memory(16 * size, "The epitome", "Use a smaller size or patch.")
        self.windows = _window_places(epitome.shape, epitome.patch)
        mean, variance, classes = (
            array.reshape(len(self.windows), array.shape[-1]).astype(np.float64)
            for array in (epitome.mean, epitome.variance, epitome.classes)
        )
        # Far from zero, the three parts of the square would cancel beyond float32's digits.
        self.centre = mean.mean(axis=0).astype(np.float32)
        mean -= self.centre
        factors = self._by_window(np.stack([-0.5 / variance, mean / variance]).swapaxes(1, 2))
        self.factors = factors.swapaxes(1, 2).reshape(-1, len(self.windows))

        constant = -0.5 * (np.log(2 * np.pi * variance) + mean**2 / variance).sum(axis=1)
        by_symbol = [np.zeros_like(constant), constant]
        if labelled:
            by_symbol.extend(constant + np.log(classes.T))
        self.by_pixel = self._by_window(np.array(by_symbol))
        self.by_window = self.by_pixel.sum(axis=1)

    def _by_window(self, table: NDArray[np.float64]) -> NDArray[np.float32]:
        """Turn the last axis, of the epitome's pixels, into ``(P, T)``, and temper it."""
        return (table / self.temperature).astype(np.float32).take(self.windows.T, axis=-1)

    def posterior(self, patches: Patches) -> _Posterior:
        """Find ``q_k(T) ∝ P(z, Q | T)^(1/τ)`` for one chunk of patches."""
        seen = patches.symbols[..., None] != MISSING
        z = np.where(seen, patches.values - self.centre, 0).reshape(len(patches), -1)
        scores = np.hstack([z * z, z]) @ self.factors
        kernels.add_symbol_scores(scores, patches.symbols, self.by_pixel, self.by_window)
        starts, places, weights, log_likelihood = kernels.sparse_softmax(scores, scores.max(axis=1))
        prior = -len(patches) * np.log(len(self.windows))
        return _Posterior(
            (starts, places, weights), float(self.temperature * log_likelihood + prior)
        )

    def in_chunks(self, work: Callable[[slice], Answer], n_patches: int) -> Iterator[Answer]:
        """Do ``work`` on chunks of patches, on all threads, holding few answers at a time."""
        parts = chunks(n_patches, max(16, _SCORES_AT_ONCE // len(self.windows)))
        for some in chunks(len(parts), _CHUNKS_AT_ONCE):
            with one_blas_thread():
                answers = each(work, parts[some])
            yield from answers


def learn_epitome(
    images: Sequence[ImageLike],
    labels: Sequence[ArrayLike] | None = None,
    *,
    size: int | None = None,
    patch: int | None = None,
    rounds: int = 6,
    n_patches: int = 20_000,
    variance_floor: float = 0.05,
    alpha: float = 1.1,
    seed: int = 0,
) -> ImageEpitome:
    """Condense images, and perhaps their labels, into an epitome, by expectation-maximisation.

    A patch with values ``z`` and labels ``Q`` is drawn from the window at a hidden place ``T``::

        P(z, Q | T) = Π_i N(z_i; μ_T(i), φ_T(i)) · ρ_T(i)(Q_i)

    The E-step finds each patch's posterior ``q(T)``. The M-step sets the mean ``μ``, the variance
    ``φ`` and the class probabilities ``ρ`` to those of the pixels that ``q`` maps there.

    Parameters
    ----------
    images : sequence of Image or array_like
        Images or volumes with the same channels, of any sizes.
    labels : sequence of array_like, optional
        ``0..K−1`` for each image, and −1 where unknown.
    size : int, optional
        The epitome's side. Unless given, it has a pixel for every five patches that it learns from,
        up to 64 × 64, or 16 × 16 × 16.
    patch : int, optional
        A patch's side along the finest axis: 6 in 2D and 4 in 3D unless given.
    rounds : int, optional
        Rounds of EM.
    n_patches : int, optional
        The most patches to learn from, shared equally among the classes. It bounds time and memory.
    variance_floor : float, optional
        The least variance, as a share of the images' own.
    alpha : float, optional
        The Dirichlet prior on each pixel's classes. It is above 1, so that none is impossible.
    seed : int, optional
        Decides which patches are drawn.

    Returns
    -------
    epitome : ImageEpitome

    References
    ----------
    .. [1] N. Jojic, B. J. Frey and A. Kannan, "Epitomic analysis of appearance and shape",
           ICCV 2003.

    Examples
    --------
    >>> stripes = np.tile([0, 0, 9, 9], (16, 4))
    >>> epitome = learn_epitome([stripes], size=8, patch=4)
    >>> epitome.reconstruct(stripes).round()[0, :8]
    array([0., 0., 9., 9., 0., 0., 9., 9.], dtype=float32)
    """
    check_options(size, patch, rounds, n_patches, variance_floor, alpha, seed)
    checked, known = _checked_examples(images, labels)
    usual = _USUAL_PATCH[checked[0].ndim]
    window = patch_shape(checked[0], patch or min(usual, size or usual))
    draw = partial(draw_patches, checked, known, rng=np.random.default_rng(seed))
    patches = draw(window, n_patches)
    if not len(patches):
        raise InputError("The epitome has nothing to learn from: no pixel in the mask is known.")
    shape = _shape(size, window, len(patches))
    n_labels = max(int(patches.symbols.max()) + 1 - FIRST_LABEL, 0)
    variances = _variances(patches)
    broad = max(0.5, variance_floor) * variances
    epitome = _initial_epitome(_collage(draw, shape, window), window, n_labels, broad)
    for _ in track(range(rounds), "Learning the epitome"):
        epitome = _em_step(epitome, patches, variance_floor * variances, alpha)
    return epitome


def check_options(
    size: int | None,
    patch: int | None,
    rounds: int,
    n_patches: int,
    variance_floor: float,
    alpha: float,
    seed: int,
) -> None:
    """Refuse options that `learn_epitome` could use on no image."""
    if size is not None:
        check_count(size, "size")
    if patch is not None:
        check_count(patch, "patch", most=32)
    check_count(rounds, "rounds")
    check_count(n_patches, "n_patches")
    check_count(seed, "The seed", least=0)
    check_number(variance_floor, "variance_floor", 1e-4, 1e4)
    check_number(alpha, "alpha", 1.000001, 1e6)


def _checked_examples(
    images: Sequence[ImageLike], labels: Sequence[ArrayLike] | None
) -> tuple[list[Image], list[NDArray[np.int32]] | None]:
    if not isinstance(images, list | tuple) or not images:
        raise InputError("An epitome learns from a list of images. For one image, pass [image].")
    if labels is None:
        checked, known = [as_image(image) for image in images], None
    elif len(labels) != len(images):
        raise InputError(f"There are {len(images)} images, but {len(labels)} arrays of labels.")
    else:
        checked = [as_image(i, shape=np.shape(a)) for i, a in zip(images, labels, strict=True)]
        known = [_checked_labels(a, i, MAX_LABELS) for i, a in zip(checked, labels, strict=True)]
    for image in checked:
        _check_alike(image, checked[0].ndim, checked[0].n_channels)
    return checked, known


def _shape(size: int | None, patch: Shape, n_patches: int) -> Shape:
    """Give the epitome's shape. With too few patches for its size, it would learn them by heart."""
    ndim = len(patch)
    places = min(n_patches / _PATCHES_A_PLACE, _USUAL_PLACES)
    size = size or max(round(places ** (1 / ndim)), 2 * max(patch))
    check_count(size, f"In {ndim}D, size", most=round(_MOST_PLACES ** (1 / ndim)))
    check_count(max(patch), f"With an epitome of size {size}, patch", most=size)
    return (size,) * ndim


def _variances(patches: Patches) -> NDArray[np.float64]:
    """Give each channel's variance, kept above zero where a channel is flat."""
    variance = patches.values[patches.symbols != MISSING].var(axis=0, dtype=np.float64)
    return np.maximum(variance, max(1e-4 * variance.max(), 1e-10))


def _collage(draw: Callable[[Shape, int], Patches], shape: Shape, patch: Shape) -> Patches:
    """Fill a shape with pieces of the images, class by class, so that each class has its share."""
    tile = tuple(np.minimum(2 * np.array(patch), shape).tolist())
    counts = tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))
    tiles = draw(tile, math.prod(counts))
    by_class = np.argsort(tiles.symbols.max(axis=1), kind="stable")
    order = by_class[np.linspace(0, len(tiles) - 1, math.prod(counts)).round().astype(int)]
    which, where = np.divmod(np.indices(shape), np.reshape(tile, (-1, *[1] * len(shape))))
    return tiles[
        order[np.ravel_multi_index(tuple(which), counts)], np.ravel_multi_index(tuple(where), tile)
    ]


def _initial_epitome(
    collage: Patches, patch: Shape, n_labels: int, variance: NDArray[np.float64]
) -> ImageEpitome:
    """Centre broad Gaussians on a collage, so that the first posteriors are not yet sharp."""
    seen = collage.symbols != MISSING
    typical = collage.values[seen].sum(axis=0) / max(seen.sum(), 1)
    mean = np.where(seen[..., None], collage.values, typical).astype(np.float32)
    counts_by_label = 1 + (collage.symbols[..., None] == FIRST_LABEL + np.arange(n_labels))
    return ImageEpitome(
        mean=mean,
        variance=np.broadcast_to(variance, mean.shape).astype(np.float32),
        classes=(counts_by_label / counts_by_label.sum(axis=-1, keepdims=True)).astype(np.float32),
        patch=patch,
        objective=np.empty(0),
    )


def _em_step(
    epitome: ImageEpitome, patches: Patches, floor: NDArray[np.float64], alpha: float
) -> ImageEpitome:
    """Do one round of EM."""
    sums, log_likelihood = _sufficient_statistics(epitome, patches)
    channels = epitome.mean.shape[-1]
    squares, values, symbols = np.split(sums, [channels, 2 * channels], axis=-1)
    counts = symbols.sum(axis=-1, keepdims=True)
    used = counts > 0
    mean = np.divide(values, counts, out=epitome.mean.astype(float), where=used)
    power = np.divide(squares, counts, out=epitome.variance + mean**2, where=used)
    counts_by_label = alpha - 1 + symbols[..., FIRST_LABEL:]
    prior = (alpha - 1) * np.log(epitome.classes).sum(dtype=np.float64)
    return replace(
        epitome,
        mean=mean.astype(np.float32),
        variance=np.maximum(power - mean**2, floor).astype(np.float32),
        classes=(counts_by_label / counts_by_label.sum(axis=-1, keepdims=True)).astype(np.float32),
        objective=np.append(epitome.objective, (log_likelihood + prior) / len(patches)),
    )


def _sufficient_statistics(
    epitome: ImageEpitome, patches: Patches
) -> tuple[NDArray[np.float64], float]:
    """Give the expected sums of ``[z², z, one-hot symbol]``, and the log-likelihood."""
    e_step = _EStep(epitome, temperature=1.0, labelled=True)
    n_symbols = FIRST_LABEL + epitome.n_labels

    def accumulate(chunk: slice) -> tuple[NDArray[np.float64], float]:
        some = patches[chunk]
        posterior = e_step.posterior(some)
        sums = kernels.sufficient_statistics(
            *posterior.sparse, some.values, some.symbols, e_step.windows, n_symbols
        )
        return sums, posterior.log_likelihood

    total = np.zeros((len(e_step.windows), 2 * patches.values.shape[-1] + n_symbols))
    log_likelihood = 0.0
    for sums, part in e_step.in_chunks(accumulate, len(patches)):
        total += sums
        log_likelihood += part
    return total.reshape(*epitome.shape, -1), log_likelihood
