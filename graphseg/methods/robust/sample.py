"""An image's sample of patches, which its classes and its smoothing read in every round."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ...core.image import Image
from .patch_sites import PatchSites, draw_centres
from .patches import CRISP, Patches

_STRIDES = 2, 3
# A stride is worth a look if a few of its patches are this white, and whiter by _GAIN than before.
_PROBES, _LEAST_WHITENESS, _GAIN = 512, 0.68, 0.05
_WHITE = 0.95

_known: WeakKeyDictionary[Image, dict[int, "Sample"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Sample:
    """Patches from all over the mask.

    Where neighbours share their noise, as after a blur or an enlargement, it looks like shading in
    a patch of adjacent pixels. Then there are wider patches too, whose pixels lie a stride apart.
    """

    by_stride: dict[int, Patches]

    @classmethod
    def of(cls, image: Image, seed: int) -> "Sample":
        """Draw the sample, or recall it. The mask must not be empty."""
        known = _known.setdefault(image, {})
        if seed not in known:
            known[seed] = cls(_drawn(image, seed))
        return known[seed]

    @property
    def fine(self) -> Patches:
        """The patches of adjacent pixels."""
        return self.by_stride[1]

    @property
    def noise(self) -> float:
        """The share of a patch's variance that is noise, times how far neighbours share it."""
        for stride, patches in self.by_stride.items():
            # About their own levels, the pure patches alone count.
            if stride > 1 and patches.whiteness(patches.levels.T) >= _WHITE:
                return float(stride)
        return self.fine.whiteness()


def _drawn(image: Image, seed: int) -> dict[int, Patches]:
    centres, area = draw_centres(image, seed)

    def patches(stride: int, every: int = 1) -> Patches:
        return Patches.of(image, PatchSites.around(image, centres[::every], area, stride))

    drawn = {1: patches(1)}
    whiteness = drawn[1].whiteness()
    for stride in _STRIDES if whiteness < CRISP else ():
        wider = patches(stride, 1 + len(centres) // _PROBES).whiteness()
        if wider >= max(_LEAST_WHITENESS, whiteness + _GAIN):
            drawn[stride], whiteness = patches(stride), wider
    return drawn
