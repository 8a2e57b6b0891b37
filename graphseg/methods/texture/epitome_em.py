"""Learn an epitome by expectation-maximisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.limits import MAX_LABELS
from ...core.progress import track
from . import epitome_kernels as kernels
from .epitome import ImageEpitome, check_alike, checked_labels
from .epitome_posterior import Matcher
from .patches import FIRST_LABEL, MISSING, Patches, draw_patches, patch_shape

Shape = tuple[int, ...]

_USUAL_PATCH = {1: 16, 2: 6, 3: 4}
_USUAL_PLACES = 4096
_PATCHES_A_PLACE = 5
_MOST_PLACES = 2**18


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
    """Condense images, and perhaps their labels, into an epitome.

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
    spread = _spread(patches)
    vague = max(0.5, variance_floor) * spread
    epitome = _first_guess(_collage(draw, shape, window), window, n_labels, vague)
    for _ in track(range(rounds), "Learning the epitome"):
        epitome = _improve(epitome, patches, variance_floor * spread, alpha)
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
        known = [checked_labels(a, i, MAX_LABELS) for i, a in zip(checked, labels, strict=True)]
    for image in checked:
        check_alike(image, checked[0].ndim, checked[0].n_channels)
    return checked, known


def _shape(size: int | None, patch: Shape, n_patches: int) -> Shape:
    """Give the epitome's shape. With too few patches for its size, it would learn them by heart."""
    ndim = len(patch)
    places = min(n_patches / _PATCHES_A_PLACE, _USUAL_PLACES)
    size = size or max(round(places ** (1 / ndim)), 2 * max(patch))
    check_count(size, f"In {ndim}D, size", most=round(_MOST_PLACES ** (1 / ndim)))
    check_count(max(patch), f"With an epitome of size {size}, patch", most=size)
    return (size,) * ndim


def _spread(patches: Patches) -> NDArray[np.float64]:
    """Give each channel's variance, kept above zero where a channel is flat."""
    variance = patches.values[patches.symbols != MISSING].var(axis=0, dtype=np.float64)
    return np.maximum(variance, max(1e-4 * variance.max(), 1e-10))


def _collage(draw: Callable[[Shape, int], Patches], shape: Shape, patch: Shape) -> Patches:
    """Fill a shape with pieces of the images, class by class, so that each class has room."""
    tile = tuple(np.minimum(2 * np.array(patch), shape).tolist())
    counts = tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))
    tiles = draw(tile, math.prod(counts))
    by_class = np.argsort(tiles.symbols.max(axis=1), kind="stable")
    order = by_class[np.linspace(0, len(tiles) - 1, math.prod(counts)).round().astype(int)]
    which, where = np.divmod(np.indices(shape), np.reshape(tile, (-1, *[1] * len(shape))))
    return tiles[
        order[np.ravel_multi_index(tuple(which), counts)], np.ravel_multi_index(tuple(where), tile)
    ]


def _first_guess(
    collage: Patches, patch: Shape, n_labels: int, variance: NDArray[np.float64]
) -> ImageEpitome:
    """Make an epitome that is vague about a collage, so that patches can still choose."""
    seen = collage.symbols != MISSING
    typical = collage.values[seen].sum(axis=0) / max(seen.sum(), 1)
    mean = np.where(seen[..., None], collage.values, typical).astype(np.float32)
    votes = 1 + (collage.symbols[..., None] == FIRST_LABEL + np.arange(n_labels))
    return ImageEpitome(
        mean=mean,
        variance=np.broadcast_to(variance, mean.shape).astype(np.float32),
        classes=(votes / votes.sum(axis=-1, keepdims=True)).astype(np.float32),
        patch=patch,
        objective=np.empty(0),
    )


def _improve(
    epitome: ImageEpitome, patches: Patches, floor: NDArray[np.float64], alpha: float
) -> ImageEpitome:
    """Do one round of EM."""
    sums, evidence = _expect(epitome, patches)
    channels = epitome.mean.shape[-1]
    squares, values, symbols = np.split(sums, [channels, 2 * channels], axis=-1)
    landed = symbols.sum(axis=-1, keepdims=True)
    used = landed > 0
    mean = np.divide(values, landed, out=epitome.mean.astype(float), where=used)
    power = np.divide(squares, landed, out=epitome.variance + mean**2, where=used)
    votes = alpha - 1 + symbols[..., FIRST_LABEL:]
    prior = (alpha - 1) * np.log(epitome.classes).sum(dtype=np.float64)
    return replace(
        epitome,
        mean=mean.astype(np.float32),
        variance=np.maximum(power - mean**2, floor).astype(np.float32),
        classes=(votes / votes.sum(axis=-1, keepdims=True)).astype(np.float32),
        objective=np.append(epitome.objective, (evidence + prior) / len(patches)),
    )


def _expect(epitome: ImageEpitome, patches: Patches) -> tuple[NDArray[np.float64], float]:
    """Sum ``[z², z, one-hot symbol]`` over what lands on each pixel. Also give the evidence."""
    matcher = Matcher(epitome, temperature=1.0, labelled=True)
    n_symbols = FIRST_LABEL + epitome.n_labels

    def tally(chunk: slice) -> tuple[NDArray[np.float64], float]:
        some = patches[chunk]
        posterior = matcher.posterior(some)
        sums = kernels.tally_landings(
            *posterior.sparse, some.values, some.symbols, matcher.windows, n_symbols
        )
        return sums, posterior.evidence

    total, evidence = (
        np.zeros((len(matcher.windows), 2 * patches.values.shape[-1] + n_symbols)),
        0.0,
    )
    for sums, part in matcher.in_chunks(tally, len(patches)):
        total += sums
        evidence += part
    return total.reshape(*epitome.shape, -1), evidence
