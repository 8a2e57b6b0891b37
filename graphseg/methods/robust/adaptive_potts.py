"""Smoothing that sets its own strength."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...network.terms import EdgeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image
from .sample import Sample

_PER_LOG_ODDS = 0.45
_RAREST_BOUNDARY = 0.01


@dataclass
class AdaptivePotts(BasePotential):
    """`Potts`, stronger the noisier the image and the larger its regions.

    The strength is ``0.45 · sqrt(noise) · log((1 − boundary) / boundary)``, for node costs in nats.
    ``noise`` is the share of a small patch's variance that no slope or curve explains, times the
    distance in pixels over which neighbours share it. ``boundary`` is the share of neighbours whose
    labels differ: judged from the patches until there are labels. So noisy blobs are smoothed hard,
    while print and folded tissue keep their detail.
    """

    noise_: float | None = field(default=None, repr=False)
    boundary_: float = field(default=0.1, repr=False)
    seed_: int = field(default=0, repr=False)

    scale_free = True

    @property
    def strength(self) -> float:
        """What neighbours with different labels cost."""
        noise = 1.0 if self.noise_ is None else self.noise_
        boundary = np.clip(self.boundary_, _RAREST_BOUNDARY, 0.5)
        return float(_PER_LOG_ODDS * noise**0.5 * np.log(1 / boundary - 1))

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has measured this image's noise."""
        if image.mask is not None and not image.mask.any():
            return type(self)(noise_=1.0)
        sample = Sample.of(image, hints.seed)
        return type(self)(noise_=sample.noise, boundary_=sample.fine.boundary(), seed_=hints.seed)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that has measured how much boundary these labels have."""
        if image.mask is not None and not image.mask.any():
            return self
        patches = Sample.of(image, self.seed_).fine
        return replace(self, boundary_=patches.boundary(labels.take(patches.sites.flat)))

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        own = self if self.noise_ is not None else self.prepare(needs_image(self, image), Hints())
        return EdgeTerm(strength=tuple(own.strength * part for part in graph.boundary_weights))

    def report(self, image: Image) -> Report:
        """Say how strong the smoothing is."""
        return Report([f"Smoothing was set to {self.strength:.2f}."])
