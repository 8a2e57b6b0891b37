"""Parameter estimation for an unlabelled image: its classes, and the bias field on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...core.parallel import chunks, each
from ...imaging.mosaic import as_one_field
from ...imaging.orientation import Orientation
from ...imaging.statistics import subsample
from .bias_field import BiasField, BiasFit
from .blocks import Blocks
from .class_search import ClassEstimate, Valleys, drawn_values, find_classes, nearest
from .color_cast import ColorCast, color_variance
from .isolated import distinct, find_specimen, rare_centres, with_isolated
from .partial_volume import fit_partial_volumes
from .patches import PIECEWISE_CONSTANT, Floats, Patches, Sample
from .quantisation import quantum_of
from .student_mixture import StudentMixture, exact_classes, fit_regions, whitening
from .value_space import ValueSpace

_CHUNK_VALUES = 100_000
_ROUNDS = 4
_EXPLAINED = 0.75
# A colour cast may leave this share of the classes' variance.
_CAST_LEAVES = 0.3
# Two centres within this many deviations of each other are one class's.
_SAME_CLASS = 0.35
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
    cast : ColorCast or None
        It is divided out of an image before all else.
    """

    classes: StudentMixture
    bias_field: BiasField
    space: ValueSpace
    found: ClassEstimate
    bias: bool
    stride: int
    isolated: tuple[Floats, ...] = ()
    surrounded: bool = False
    cast: ColorCast | None = None

    @classmethod
    def of(cls, image: Image, settings: Settings) -> Self:
        """Find an image's classes, less those that only noise or compression sets apart."""
        own = cls._of_image(image, settings)
        if settings.n_classes or (count := own._count_apart(image, settings)) == own.n_classes:
            return own
        return cls._of_image(image, settings._replace(n_classes=count))

    def _count_apart(self, image: Image, settings: Settings) -> int:
        centres = np.vstack([self._linear_centres, *self.isolated]) / self.space.gains
        gaps = abs(centres[:, None] - centres).max(axis=2)
        # A drawing has no errors, however regular its edges.
        has_errors = len(gaps) > 1 and Sample.of(image, settings.seed).fine.resolution
        step = quantum_of(image) if has_errors else 0
        # JPEG errs by half a step, and by three times that where it rings beside a strong edge.
        near = gaps <= np.clip(0.4 * gaps.max(), step / 2, 1.5 * step)
        own = self.classes.centres.astype(np.float32)
        apart = self.classes.standardised(own.T, np.ones(len(own), np.float32))
        near[: len(own), : len(own)] |= np.maximum(apart, apart.T) < _SAME_CLASS
        return len(np.unique(np.linalg.matrix_power(near, len(near)), axis=0))

    @classmethod
    def _of_image(cls, image: Image, settings: Settings) -> Self:
        """Find the classes of its sample or its specimen's, and any rare ones."""
        image = _as_lit(image, settings)
        fields = [Blocks.of(image, field) for field in Orientation.of_fields(image)]
        resolution = Sample.of(image, settings.seed).fine.resolution
        # Soft objects on a lattice recur as shading does, and must not be divided out.
        is_lattice = len(fields) > 1 and fields[0].show_flat_ground()
        is_blank = (blocks.show_only_shading(resolution) for blocks in fields)
        if settings.n_classes is None and not is_lattice and all(is_blank):
            return cls._of_sample(image, settings._replace(n_classes=1))
        own = cls._of_sample(image, settings)
        if is_lattice and own.bias and own.found.n_modes == 1:
            return cls._of_image(as_one_field(image), settings)
        if cast := own._cast_in(image, settings):
            image = cast.removed(image)
            fields = [Blocks.of(image, field) for field in Orientation.of_fields(image)]
            own = cls._of_sample(image, settings._replace(bias_degree=0))
        own = replace(own._of_specimen(image, settings) or own, cast=cast)
        if own.n_classes == 1 and settings.n_classes is None and own._has_shades(image, settings):
            own = replace(cls._of_sample(image, settings._replace(n_classes=2)), cast=cast)
        spare = (settings.n_classes or 2 * settings.valleys.max_classes) - own.n_classes
        if spare <= 0:
            return own
        rare = [centre for blocks in fields for centre in own._rare_centres(blocks, image.shape)]
        rare = distinct(rare, np.vstack([own._linear_centres, *own.isolated]))
        return replace(own, isolated=(*own.isolated, *rare[:spare]))

    @classmethod
    def _of_sample(cls, image: Image, settings: Settings) -> Self:
        """Estimate the bias field, find the classes under it, and fit them."""
        sample = Sample.of(image, settings.seed)
        space = ValueSpace.of(sample.fine, image.rgb)
        starts = {s: _start(p, space, settings) for s, p in sample.by_stride.items()}
        # Wide patches miss what is thin, so they count only if they explain all, and see more.
        trusted = [s for s, at in starts.items() if s == 1 or at.found.noise_share >= _EXPLAINED]
        stride = max(trusted, key=lambda s: starts[s].found.n_modes)
        space, (fit, even, found) = _hazy(sample.by_stride[stride], space, starts[stride], settings)
        labels = nearest(even.denoised(found.noise_share), found.centres)
        classes = _fit(even, fit.factors, labels, found, space, settings.degrees_of_freedom)
        own = cls(classes, fit.field, space, found, fit.is_uneven, stride)
        # Rounds on the sample alone are far cheaper than rounds of inference.
        for _ in range(_ROUNDS if found.noise_share < PIECEWISE_CONSTANT else 0):
            labels = own.classes.likeliest(even.denoised(found.noise_share), fit.factors)
            own, even = own._refitted(fit, labels)
        return own

    def _cast_in(self, image: Image, settings: Settings) -> ColorCast | None:
        """Give a colour cast, if it explains a lit picture's levels far better than the classes."""
        if not self.space.density or self._is_even or not settings.bias_degree:
            return None
        patches = Sample.of(image, settings.seed).fine
        cast, left = ColorCast.fitted(patches, self.space, 2 * settings.bias_degree)
        levels = patches.levels / BiasFit(self.bias_field, patches).factors
        labels = nearest(levels, self._linear_centres)
        in_classes = color_variance(self.space.logs(levels), patches.homogeneity, labels)
        return cast if left < _CAST_LEAVES * in_classes else None

    def _of_specimen(self, image: Image, settings: Settings) -> Self | None:
        """Estimate again without the surround, if there is one and it has hidden classes."""
        wanted = settings.n_classes
        is_settled = wanted and (wanted < 3 or (self._is_even and self.found.n_modes >= wanted))
        if is_settled or not (specimen := find_specimen(image)):
            return None
        inner = self._of_sample(specimen.image, settings._replace(n_classes=wanted and wanted - 1))
        if inner.n_classes == 1 and self.n_classes <= 2 and inner.found.noise_share < _SHADED:
            inner = self._of_sample(specimen.image, settings._replace(n_classes=2))
        if self._is_even:  # Shades in the specimen are then only its blurred edge.
            shows_more = inner._is_even and inner.found.n_modes >= self.found.n_modes
        elif wanted and Sample.of(image, settings.seed).fine.background is not None:
            # Shades were clustered without the background, which gets only a class to spare.
            shows_more = inner._is_even and inner.found.n_modes < wanted
        else:
            shows_more = True
        if not shows_more or inner.n_classes < 2:
            return None
        return replace(inner, isolated=(inner.space.linear(specimen.surround),), surrounded=True)

    def _has_shades(self, image: Image, settings: Settings) -> bool:
        """Say whether one class varies far more between patches than even blurred noise does."""
        within = np.median(self._patches(image, settings.seed).variance)
        scatter = self.space.linear_scatters(self.classes.centres, self.classes.scatters)[0]
        return bool(np.mean(np.diag(scatter) / self.space.gains**2) > _SHADES * within > 0)

    def _rare_centres(self, blocks: Blocks, shape: tuple[int, ...]) -> list[Floats]:
        """Look through a whole field, in an image of this shape, for what no class fits."""
        linear = self.space.linear(blocks.means)
        bias = self.bias_field.within(blocks.box, shape).on_grid(blocks.shape).take(blocks.flat)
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
        image = self._without_cast(image)
        patches = self._patches(
            as_one_field(image) if self.bias_field.field is None else image, seed
        )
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
        if self.cast:
            patches = Sample.of(image, settings.seed).fine
            space, degree = ValueSpace.of(patches, rgb=True), self.cast.fields[0].degree
            return replace(self, cast=ColorCast.fitted(patches, space, degree)[0])
        fit = _levelled(
            self._patches(_as_lit(image, settings), settings.seed), self.space, settings
        )
        return replace(self, bias_field=fit.field)

    def within(self, region: Sequence[slice], shape: Sequence[int]) -> Self:
        """Give this for a part of the image's grid."""
        cast = self.cast and self.cast.within(region, shape)
        return replace(self, bias_field=self.bias_field.within(region, shape), cast=cast)

    def light(self, shape: tuple[int, ...]) -> Floats:
        """Give the bias field on a grid, times the mean of any colour cast."""
        bias = self.bias_field.on_grid(shape)
        return bias * self.cast.on_grid(shape).mean(axis=-1) if self.cast else bias

    def corrected(self, image: Image) -> Floats:
        """Give the ``(*shape, C)`` values as the mixture sees them, without the bias field."""
        linear = self.space.linear(np.moveaxis(self._without_cast(image).values, -1, 0))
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
        values = self._without_cast(image).values.reshape(len(bias), -1)
        inside = None if image.mask is None else image.mask.ravel()
        costs, labels = np.zeros((len(bias), n_labels), np.float32), self.labels

        def fill(part: slice) -> None:
            at: Any = part if inside is None else part.start + np.flatnonzero(inside[part])
            linear = self.space.linear((values[at] if inside is None else values.take(at, 0)).T)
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

    def _without_cast(self, image: Image) -> Image:
        return self.cast.removed(image) if self.cast else image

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

    @property
    def misfit(self) -> float:
        """The mean square by which homogeneous patches differ from their class, as lit."""
        levels, centres = self.even.levels, self.found.centres
        errors = (levels - centres[nearest(levels, centres)].T) * self.fit.factors
        return float(np.average(np.square(errors).mean(axis=0), weights=self.even.homogeneity**2))


def _as_lit(image: Image, settings: Settings) -> Image:
    """Give the image as one field, if it seemed a mosaic and yet has one light over all."""
    patches = Sample.of(image, settings.seed).fine
    if patches.sites.field is None or not settings.bias_degree:
        return image
    linear = ValueSpace.of(patches, image.rgb).linear_patches(patches)
    return as_one_field(image) if BiasFit.spans_the_fields(linear, settings.bias_degree) else image


def _levelled(patches: Patches, space: ValueSpace, settings: Settings) -> BiasFit:
    is_drawn = drawn_values(patches) is not None
    return BiasFit.levelled(space.linear_patches(patches), 0 if is_drawn else settings.bias_degree)


def _start(patches: Patches, space: ValueSpace, settings: Settings) -> _Start:
    fit = _levelled(patches, space, settings)
    even = space.compared_patches(fit.patches, fit.factors)
    bias = fit.factors
    linear = (
        fit.patches.mapped(lambda values: values / bias, np.reciprocal(bias))
        if space.density
        else even
    )
    return _Start(fit, even, find_classes(even, linear, settings.n_classes, settings.valleys))


def _hazy(
    patches: Patches, space: ValueSpace, start: _Start, settings: Settings
) -> tuple[ValueSpace, _Start]:
    """Let the light add instead, if the classes then fit far more closely, or fewer as closely."""
    if start.fit.is_uneven and not space.density:
        hazy = space.with_haze(patches.span)
        other = _start(patches, hazy, settings)
        are_fewer = 1 < len(other.found.centres) < len(start.found.centres)
        # Where regions shade into each other, so free a field would fit their anatomy.
        is_even = other.found.noise_share > 0.5
        if is_even and other.misfit < (1.1 if are_fewer else 0.5) * start.misfit:
            return hazy, other
    return space, start


def _fit(
    even: Patches,
    bias: Floats,
    labels: NDArray[np.integer],
    found: ClassEstimate,
    space: ValueSpace,
    degrees_of_freedom: int,
) -> StudentMixture:
    if (drawn := drawn_values(even)) and len(drawn[0]) == len(found.centres):
        classes = exact_classes(even, found.centres)
    elif found.separated:
        classes = fit_regions(even, bias, labels, found.centres, found.noise_share)
    else:
        classes = fit_partial_volumes(even, found.centres, found.noise_share)
    classes = replace(classes, degrees_of_freedom=degrees_of_freedom)
    return classes.ordered(space.brightness(classes.centres))
