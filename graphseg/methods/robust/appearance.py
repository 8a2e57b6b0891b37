"""Parameter estimation for an unlabelled image: its classes, and the bias field on them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...core.parallel import chunks, each
from .bias_field import BiasField, BiasFit
from .class_search import ClassEstimate, Valleys, find_classes, nearest
from .partial_volume import fit_partial_volumes
from .patches import PIECEWISE_CONSTANT, Floats, Patches, Sample
from .student_mixture import StudentMixture, fit_regions
from .value_space import ValueSpace

_CHUNK_VALUES = 100_000
_REGION_ROUNDS, _PARTIAL_VOLUME_ROUNDS = 4, 2
_EXPLAINED = 0.75
# What a label costs for which no class was found.
_ABSENT = 30.0


class Settings(NamedTuple):
    """What `Robust` was asked for. With a degree of 0, there is no bias field."""

    n_classes: int | None
    bias_degree: int
    degrees_of_freedom: int
    valleys: Valleys


@dataclass(frozen=True, eq=False)
class Appearance:
    """A few numbers that do not depend on the image's size, from which any pixel's costs follow.

    Attributes
    ----------
    classes : StudentMixture
        From dark to bright, in the units of ``space``.
    light : BiasField
        It is 1 everywhere unless ``bias`` is set.
    found : ClassEstimate
        What the search for classes saw.
    stride : int
        That of the sample's patches from which all this comes.
    """

    classes: StudentMixture
    light: BiasField
    space: ValueSpace
    found: ClassEstimate
    bias: bool
    stride: int

    @classmethod
    def of(cls, sample: Sample, settings: Settings, *, rgb: bool) -> Self:
        """Estimate the light, find the classes under it, and fit them."""
        space = ValueSpace.of(sample.fine, rgb)
        starts = {s: _start(p, space, settings) for s, p in sample.by_stride.items()}
        # Wide patches miss what is thin, so they count only if they explain all, and see more.
        trusted = [
            s for s, start in starts.items() if s == 1 or start.found.noise_share >= _EXPLAINED
        ]
        stride = max(trusted, key=lambda s: starts[s].found.n_modes)
        light, even, found = starts[stride]
        labels = nearest(even.denoised(found.noise_share), found.centres)
        classes = _fit(even, light.factors, labels, found, space, settings.degrees_of_freedom)
        own = cls(classes, light.field, space, found, settings.bias_degree > 0, stride)
        # Rounds on the sample alone are far cheaper than rounds of inference.
        rounds = _REGION_ROUNDS if found.separated else _PARTIAL_VOLUME_ROUNDS
        for _ in range(rounds if found.noise_share < PIECEWISE_CONSTANT else 0):
            labels = own.classes.likeliest(even.denoised(found.noise_share), light.factors)
            own, even = own._refitted(light, labels)
        return own

    def following(self, sample: Sample, labels: NDArray[np.integer]) -> Self:
        """Refit the light and the classes to the labels of the sample's image."""
        patches = sample.by_stride.get(self.stride, sample.fine)
        known = labels.take(patches.sites.flat).clip(0, len(self.classes.centres) - 1)
        return self._refitted(BiasFit(self.light, self.space.linear_patches(patches)), known)[0]

    def corrected(self, image: Image) -> Floats:
        """Give the ``(*shape, C)`` values as the classes see them, under even light."""
        linear = self.space.linear(np.moveaxis(image.values, -1, 0))
        return np.moveaxis(self.space.compared(linear, self.light.on_grid(image.shape)), 0, -1)

    def costs(self, image: Image, n_labels: int) -> Floats:
        """Give the ``(*shape, n_labels)`` costs, made in pieces that stay in the cache."""
        light = self.light.on_grid(image.shape).ravel()
        values = image.values.reshape(len(light), -1)
        inside = None if image.mask is None else image.mask.ravel()
        costs = np.zeros((len(light), n_labels), np.float32)
        step = max(64, _CHUNK_VALUES // max(self.classes.centres.shape))

        def fill(part: slice) -> None:
            at: Any = part if inside is None else part.start + np.flatnonzero(inside[part])
            points = self.space.compared(self.space.linear(values[at].T), light[at])
            for label, row in enumerate(self.classes.costs(points, light[at])):
                costs[at, label] = row

        each(fill, chunks(len(costs), step))
        costs[:, len(self.classes.centres) :] = _ABSENT
        return costs.reshape(*image.shape, n_labels)

    def _refitted(self, light: BiasFit, labels: NDArray[np.integer]) -> tuple[Self, Patches]:
        if self.bias:
            light.follow(labels)
        even = self.space.compared_patches(light.patches, light.factors)
        classes = _fit(
            even,
            light.factors,
            labels,
            replace(self.found, centres=self.classes.centres),
            self.space,
            self.classes.degrees_of_freedom,
        )
        return replace(self, classes=classes, light=light.field), even


class _Start(NamedTuple):
    """The light as it seems without labels, the patches evenly lit, and their classes."""

    light: BiasFit
    even: Patches
    found: ClassEstimate


def _start(patches: Patches, space: ValueSpace, settings: Settings) -> _Start:
    light = BiasFit(
        BiasField.even(patches.sites.places, settings.bias_degree or 1),
        space.linear_patches(patches),
    )
    if settings.bias_degree:
        light.level()
    even = space.compared_patches(light.patches, light.factors)
    return _Start(light, even, find_classes(even, settings.n_classes, settings.valleys))


def _fit(
    even: Patches,
    light: Floats,
    labels: NDArray[np.integer],
    found: ClassEstimate,
    space: ValueSpace,
    degrees_of_freedom: int,
) -> StudentMixture:
    if found.separated:
        classes = fit_regions(even, light, labels, found.centres, found.noise_share)
    else:
        classes = fit_partial_volumes(even, found.centres, found.noise_share)
    classes = replace(classes, degrees_of_freedom=degrees_of_freedom)
    return classes.ordered(space.brightness(classes.centres))
