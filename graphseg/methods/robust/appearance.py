"""All that is learned of an unlabelled image: its classes, and the light on them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...core.parallel import each
from .bias_field import BiasField
from .class_search import Found, find_classes, nearest
from .light_fit import LightFit
from .partial_volume import fit_blends
from .patches import CRISP, Floats, Patches
from .region_classes import fit_regions
from .sample import Sample
from .student_mixture import TClasses
from .value_space import ValueSpace

_CHUNK_VALUES = 100_000
_REGION_REHEARSALS, _BLEND_REHEARSALS = 4, 2
_EXPLAINED = 0.75
# What a label costs for which no class was found.
_ABSENT = 30.0


@dataclass(frozen=True, eq=False)
class Appearance:
    """A few numbers that do not depend on the image's size, from which any pixel's costs follow.

    Attributes
    ----------
    classes : TClasses
        From dark to bright, in the units of ``space``.
    light : BiasField
        It is 1 everywhere unless ``bias`` is set.
    found : Found
        What the search for classes saw.
    stride : int
        That of the sample's patches from which all this comes.
    """

    classes: TClasses
    light: BiasField
    space: ValueSpace
    found: Found
    bias: bool
    stride: int

    @classmethod
    def of(cls, sample: Sample, n_classes: int | None, *, rgb: bool, bias: bool) -> Self:
        """Estimate the light, find the classes under it, and fit them."""
        space = ValueSpace.of(sample.fine, rgb)
        looks = {s: _first_look(p, space, n_classes, bias) for s, p in sample.by_stride.items()}
        # Wide patches miss what is thin, so they count only if they explain all, and see more.
        trusted = [s for s, look in looks.items() if s == 1 or look.found.whiteness >= _EXPLAINED]
        stride = max(trusted, key=lambda s: looks[s].found.n_seen)
        light, even, found = looks[stride]
        labels = nearest(even.denoised(found.whiteness), found.centres)
        classes = _fit(even, light.factors, labels, found, space)
        own = cls(classes, light.field, space, found, bias, stride)
        # Rounds on the sample alone are far cheaper than rounds of inference.
        rounds = _REGION_REHEARSALS if found.evident else _BLEND_REHEARSALS
        for _ in range(rounds if found.whiteness < CRISP else 0):
            labels = own.classes.likeliest(even.denoised(found.whiteness), light.factors)
            own, even = own._refitted(light, labels)
        return own

    def following(self, sample: Sample, labels: NDArray[np.integer]) -> Self:
        """Refit the light and the classes to the labels of the sample's image."""
        patches = sample.by_stride.get(self.stride, sample.fine)
        known = labels.take(patches.sites.flat).clip(0, len(self.classes.centres) - 1)
        return self._refitted(LightFit(self.light, self.space.linear_patches(patches)), known)[0]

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

        def fill(start: int) -> None:
            at: Any = slice(start, start + step)
            at = at if inside is None else start + np.flatnonzero(inside[at])
            points = self.space.compared(self.space.linear(values[at].T), light[at])
            for label, row in enumerate(self.classes.costs(points, light[at])):
                costs[at, label] = row

        each(fill, range(0, len(costs), step))
        costs[:, len(self.classes.centres) :] = _ABSENT
        return costs.reshape(*image.shape, n_labels)

    def _refitted(self, light: LightFit, labels: NDArray[np.integer]) -> tuple[Self, Patches]:
        if self.bias:
            light.follow(labels)
        even = self.space.compared_patches(light.patches, light.factors)
        classes = _fit(
            even,
            light.factors,
            labels,
            replace(self.found, centres=self.classes.centres),
            self.space,
        )
        return replace(self, classes=classes, light=light.field), even


class _Look(NamedTuple):
    """The light as it seems without labels, the patches evenly lit, and their classes."""

    light: LightFit
    even: Patches
    found: Found


def _first_look(patches: Patches, space: ValueSpace, n_classes: int | None, bias: bool) -> _Look:
    light = LightFit(BiasField.even(patches.sites.places), space.linear_patches(patches))
    if bias:
        light.level()
    even = space.compared_patches(light.patches, light.factors)
    return _Look(light, even, find_classes(even, n_classes))


def _fit(
    even: Patches, light: Floats, labels: NDArray[np.integer], found: Found, space: ValueSpace
) -> TClasses:
    if found.evident:
        classes = fit_regions(even, light, labels, found.centres, found.whiteness)
    else:
        classes = fit_blends(even, found.centres, found.whiteness)
    return classes.ordered(space.brightness(classes.centres))
