"""Parameter estimation for an unlabelled image: its classes, and the bias field on them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...core.parallel import chunks, each
from ...imaging.statistics import subsample
from .bias_field import BiasField, BiasFit
from .blocks import Blocks
from .class_search import ClassEstimate, Valleys, find_classes, nearest
from .isolated import find_specimen, rare_centres, with_isolated
from .partial_volume import fit_partial_volumes
from .patches import PIECEWISE_CONSTANT, Floats, Patches, Sample
from .student_mixture import StudentMixture, fit_regions, whitening
from .value_space import ValueSpace

_CHUNK_VALUES = 100_000
_REGION_ROUNDS, _PARTIAL_VOLUME_ROUNDS = 4, 2
_EXPLAINED = 0.75
# A specimen whose spread is less than this share noise has two classes, even with no valley.
_SHADED = 0.2
# So has any image whose variance is this many times that within a patch: more than in noise that
# was blurred by three pixels.
_SHADES = 10
# A rare class reaches this many deviations from the others: among even regions, and among shades.
_RARE_IF_EVEN, _RARE_IF_SHADED = 6.0, 10.0
# What a label costs for which no class was found.
_ABSENT = 30.0


class Settings(NamedTuple):
    """What `Robust` was asked for. With a degree of 0, there is no bias field."""

    n_classes: int | None
    bias_degree: int
    degrees_of_freedom: int
    valleys: Valleys
    seed: int


@dataclass(frozen=True, eq=False)
class Appearance:
    """A few numbers that do not depend on the image's size, from which any pixel's costs follow.

    Attributes
    ----------
    classes : StudentMixture
        From dark to bright, in the units of ``space``.
    bias_field : BiasField
        It is 1 everywhere unless ``bias`` is set.
    found : ClassEstimate
        What the search for classes saw.
    stride : int
        That of the sample's patches from which all this comes.
    isolated : tuple of (C,) ndarray
        The centres of the classes that are kept out of the mixture, in linear units.
    surrounded : bool
        Whether the first of those is a surround, so that the mixture is the specimen's.
    """

    classes: StudentMixture
    bias_field: BiasField
    space: ValueSpace
    found: ClassEstimate
    bias: bool
    stride: int
    isolated: tuple[Floats, ...] = ()
    surrounded: bool = False

    @classmethod
    def of(cls, image: Image, settings: Settings) -> Self:
        """Find an image's classes: those of its sample or its specimen's, and any rare ones."""
        own, blocks = cls._of_sample(image, settings), Blocks.of(image)
        resolution = Sample.of(image, settings.seed).fine.resolution
        if settings.n_classes is None and blocks.show_only_shading(resolution):
            return cls._of_sample(image, settings._replace(n_classes=1))
        own = own._of_specimen(image, settings) or own
        if own.n_classes == 1 and settings.n_classes is None and own._has_shades(image, settings):
            own = cls._of_sample(image, settings._replace(n_classes=2))
        spare = (settings.n_classes or 2 * settings.valleys.max_classes) - own.n_classes
        rare = own._rare_centres(blocks)[:spare] if spare > 0 else []
        return replace(own, isolated=(*own.isolated, *rare))

    @classmethod
    def _of_sample(cls, image: Image, settings: Settings) -> Self:
        """Estimate the bias field, find the classes under it, and fit them."""
        sample = Sample.of(image, settings.seed)
        space = ValueSpace.of(sample.fine, image.rgb)
        starts = {s: _start(p, space, settings) for s, p in sample.by_stride.items()}
        # Wide patches miss what is thin, so they count only if they explain all, and see more.
        trusted = [s for s, at in starts.items() if s == 1 or at.found.noise_share >= _EXPLAINED]
        stride = max(trusted, key=lambda s: starts[s].found.n_modes)
        fit, even, found = starts[stride]
        labels = nearest(even.denoised(found.noise_share), found.centres)
        classes = _fit(even, fit.factors, labels, found, space, settings.degrees_of_freedom)
        own = cls(classes, fit.field, space, found, fit.is_uneven, stride)
        # Rounds on the sample alone are far cheaper than rounds of inference.
        rounds = _REGION_ROUNDS if found.separated else _PARTIAL_VOLUME_ROUNDS
        for _ in range(rounds if found.noise_share < PIECEWISE_CONSTANT else 0):
            labels = own.classes.likeliest(even.denoised(found.noise_share), fit.factors)
            own, even = own._refitted(fit, labels)
        return own

    def _of_specimen(self, image: Image, settings: Settings) -> Self | None:
        """Estimate again without the surround, if there is one and it has hidden classes."""
        wanted = settings.n_classes
        if self._is_even:
            is_settled = self.n_classes == wanted
        else:  # A clipped background is left out of a given number of classes already.
            is_settled = Sample.of(image, settings.seed).fine.background is not None
        if (wanted and (wanted < 3 or is_settled)) or not (specimen := find_specimen(image)):
            return None
        inner = self._of_sample(specimen.image, settings._replace(n_classes=wanted and wanted - 1))
        if inner.n_classes == 1 and self.n_classes <= 2 and inner.found.noise_share < _SHADED:
            inner = self._of_sample(specimen.image, settings._replace(n_classes=2))
        # Where the regions were even, shades in the specimen are only its blurred edge.
        if (
            inner.n_classes < (self.n_classes if self._is_even else 2)
            or self._is_even > inner._is_even
        ):
            return None
        return replace(inner, isolated=(inner.space.linear(specimen.surround),), surrounded=True)

    def _has_shades(self, image: Image, settings: Settings) -> bool:
        """Say whether one class varies far more between patches than even blurred noise does."""
        within = np.median(self._patches(image, settings.seed).variance)
        scatter = self.space.linear_scatters(self.classes.centres, self.classes.scatters)[0]
        return bool(np.mean(np.diag(scatter) / self.space.gains**2) > _SHADES * within > 0)

    def _rare_centres(self, blocks: Blocks) -> list[Floats]:
        """Look through the whole image for what no class fits."""
        linear, bias = (
            self.space.linear(blocks.means),
            self.bias_field.on_grid(blocks.shape).take(blocks.flat),
        )
        distances = self.classes.standardised(self.space.compared(linear, bias), bias)
        distances *= np.minimum(bias, 1)  # Dividing out a dim field has amplified the noise.
        is_even = self._is_even
        least = _RARE_IF_EVEN if is_even else _RARE_IF_SHADED
        far = subsample(np.flatnonzero(distances.min(axis=0) > least / 2), 4096)
        if not far.size:
            return []
        whiten = whitening(
            self.space.linear_scatters(self.classes.centres, self.classes.scatters).mean(axis=0)
        )
        points = (whiten @ linear[:, far] / bias[far]).T
        known = np.vstack([self._linear_centres, *self.isolated]) @ whiten.T
        away = np.linalg.norm(points - known[distances[:, far].argmin(axis=0)], axis=1)
        deviations = away / distances[:, far].min(axis=0) + 1e-30
        is_flat = is_even & (blocks.ranges[far] < 2 * np.median(subsample(blocks.ranges)) + 1e-6)
        # In a fine pattern every block is alike, and yet a partial volume.
        gaps = abs(linear[:, far, None] - self._linear_centres.T[:, None]).max(axis=0).min(axis=1)
        is_flat &= blocks.ranges[far] < gaps
        found = rare_centres(points, deviations, is_flat, known, least)
        return [np.linalg.solve(whiten, centre).astype(np.float32) for centre in found]

    @property
    def n_classes(self) -> int:
        """The number of classes, with the isolated ones."""
        return len(self.classes.centres) + len(self.isolated)

    @property
    def labels(self) -> NDArray[np.intp]:
        """The label of each class of the mixture, and then of each isolated one."""
        centres = np.vstack([self._linear_centres, *self.isolated])
        return np.argsort(np.argsort((centres / self.space.gains).mean(axis=1), kind="stable"))

    def following(self, image: Image, labels: NDArray[np.integer], seed: int) -> Self:
        """Refit the bias field and the mixture to an image's labels."""
        patches = self._patches(image, seed)
        known = np.argsort(self.labels).take(labels.take(patches.sites.flat), mode="clip")
        fit = BiasFit(self.bias_field, self.space.linear_patches(patches))
        if self.isolated:
            # Such pixels go to the nearest class, whose fit then leaves them out as outliers.
            even = self.space.compared(fit.patches.pixels, fit.factors)
            others = nearest(even, self.classes.centres)
            known = np.where(known < len(self.classes.centres), known, others)
        return self._refitted(fit, known)[0]

    def with_bias_of(self, image: Image, settings: Settings) -> Self:
        """Keep the classes, and estimate the bias field of another image."""
        if image.mask is not None and not image.mask.any():
            return self
        fit = _levelled(self._patches(image, settings.seed), self.space, settings)
        return replace(self, bias_field=fit.field)

    def corrected(self, image: Image) -> Floats:
        """Give the ``(*shape, C)`` values as the mixture sees them, without the bias field."""
        linear = self.space.linear(np.moveaxis(image.values, -1, 0))
        return np.moveaxis(self.space.compared(linear, self.bias_field.on_grid(image.shape)), 0, -1)

    def distances(self, image: Image) -> Floats:
        """Give each pixel's ``(*shape, K)`` distance from each class, in deviations a channel."""
        points = self.corrected(image).reshape(-1, image.n_channels).T
        rows = self.classes.standardised(points, self.bias_field.on_grid(image.shape).ravel())
        distances = self.costs(image, self.n_classes)  # An isolated class has no deviation.
        distances[..., self.labels[: len(rows)]] = rows.T.reshape(*image.shape, -1)
        return distances

    def costs(self, image: Image, n_labels: int) -> Floats:
        """Give the ``(*shape, n_labels)`` costs, made in pieces that stay in the cache."""
        bias = self.bias_field.on_grid(image.shape).ravel()
        values = image.values.reshape(len(bias), -1)
        inside = None if image.mask is None else image.mask.ravel()
        costs, labels = np.zeros((len(bias), n_labels), np.float32), self.labels

        def fill(part: slice) -> None:
            at: Any = part if inside is None else part.start + np.flatnonzero(inside[part])
            linear = self.space.linear(values[at].T)
            rows = self.classes.costs(self.space.compared(linear, bias[at]), bias[at])
            if self.isolated:
                centres = self._linear_centres, np.array(self.isolated)
                rows = with_isolated(rows, linear, bias[at], *centres)
            for label, row in zip(labels, rows, strict=True):
                costs[at, label] = row

        each(fill, chunks(len(costs), max(64, _CHUNK_VALUES // max(self.classes.centres.shape))))
        costs[:, self.n_classes :] = _ABSENT
        return costs.reshape(*image.shape, n_labels)

    @property
    def _is_even(self) -> bool:
        return self.found.noise_share >= PIECEWISE_CONSTANT

    @property
    def _linear_centres(self) -> Floats:
        return self.space.uncompared(self.classes.centres).astype(np.float32)

    def _patches(self, image: Image, seed: int) -> Patches:
        specimen = find_specimen(image) if self.surrounded else None
        sample = Sample.of(specimen.image if specimen else image, seed)
        return sample.by_stride.get(self.stride, sample.fine)

    def _refitted(self, fit: BiasFit, labels: NDArray[np.integer]) -> tuple[Self, Patches]:
        if self.bias:
            fit.follow(labels)
        even = self.space.compared_patches(fit.patches, fit.factors)
        found, freedom = (
            replace(self.found, centres=self.classes.centres),
            self.classes.degrees_of_freedom,
        )
        classes = _fit(even, fit.factors, labels, found, self.space, freedom)
        return replace(self, classes=classes, bias_field=fit.field), even


class _Start(NamedTuple):
    """The bias field as it seems without labels, the patches without it, and their classes."""

    fit: BiasFit
    even: Patches
    found: ClassEstimate


def _levelled(patches: Patches, space: ValueSpace, settings: Settings) -> BiasFit:
    flat = BiasField.even(patches.sites.places, settings.bias_degree or 1)
    fit = BiasFit(flat, space.linear_patches(patches))
    if settings.bias_degree:
        fit.level()
    return fit


def _start(patches: Patches, space: ValueSpace, settings: Settings) -> _Start:
    fit = _levelled(patches, space, settings)
    even = space.compared_patches(fit.patches, fit.factors)
    return _Start(fit, even, find_classes(even, settings.n_classes, settings.valleys))


def _fit(
    even: Patches,
    bias: Floats,
    labels: NDArray[np.integer],
    found: ClassEstimate,
    space: ValueSpace,
    degrees_of_freedom: int,
) -> StudentMixture:
    if found.separated:
        classes = fit_regions(even, bias, labels, found.centres, found.noise_share)
    else:
        classes = fit_partial_volumes(even, found.centres, found.noise_share)
    classes = replace(classes, degrees_of_freedom=degrees_of_freedom)
    return classes.ordered(space.brightness(classes.centres))
