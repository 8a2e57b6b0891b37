"""An image's sample of patches, which its classes and its smoothing read in every round."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ...core.image import Image
from .patch_sites import PatchSites, draw_centres
from .patches import CRISP, Patches

_PROBES = 512
_STRIDES = 2, 3
# Noise that is this white at a wider stride is worth a second look there.
_NEARLY_CRISP = 0.75

_known: WeakKeyDictionary[Image, dict[int, "Sample"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Sample:
    """Patches from all over the mask.

    Attributes
    ----------
    fine : Patches
        Of adjacent pixels.
    wide : Patches or None
        Where neighbours share their noise, as after a blur or an enlargement: of pixels that lie
        far enough apart not to. In a fine patch, such noise looks like shading.
    stride : int
        How far apart that is.
    """

    fine: Patches
    wide: Patches | None = None
    stride: int = 1

    @property
    def noise(self) -> float:
        """The share of a patch's variance that is noise, times how far neighbours share it."""
        shared = self.wide.whiteness() if self.wide else 0
        return self.stride * shared if shared >= CRISP else self.fine.whiteness()

    @classmethod
    def of(cls, image: Image, seed: int) -> "Sample":
        """Draw the sample, or recall it. The mask must not be empty."""
        known = _known.setdefault(image, {})
        if seed not in known:
            known[seed] = cls._drawn(image, seed)
        return known[seed]

    @classmethod
    def _drawn(cls, image: Image, seed: int) -> "Sample":
        centres, area = draw_centres(image, seed)

        def patches(stride: int, every: int = 1) -> Patches:
            return Patches.of(image, PatchSites.around(image, centres[::every], area, stride))

        fine = patches(1)
        if fine.whiteness() >= CRISP:
            return cls(fine)
        probes = {stride: patches(stride, 1 + len(centres) // _PROBES) for stride in _STRIDES}
        whiteness = {stride: min(probe.whiteness(), CRISP) for stride, probe in probes.items()}
        best = max(whiteness, key=whiteness.__getitem__)
        helps = whiteness[best] >= max(_NEARLY_CRISP, fine.whiteness() + 0.02)
        return cls(fine, patches(best), best) if helps else cls(fine)
