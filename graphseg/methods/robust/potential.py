"""The potentials of the model ``robust``: classes found in the image, and adaptive smoothing."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.cache import cached, caching
from ...core.checks import check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.parallel import one_blas_thread
from ...core.state import learned, with_state
from ...network.terms import EdgeTerm, NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Intensities, Report, needs_image
from ...potentials.trained import check_enough_labels
from .appearance import Appearance, Settings
from .class_search import Valleys
from .patches import Sample
from .published import grow

_MOST_CLASSES = 256


@dataclass
class Robust(BasePotential):
    """A label costs ``−log`` of its probability among Student's t-distributions.

    With ``b`` the bias field and ``ε`` the share of outliers, class ``k`` of ``K`` costs::

        −log((1 − ε) · p_k / Σ p + ε / K),    p_k = π_k · t(x / b; μ_k, Σ_k, ν)

    All of these come from the image, with no labels: ``K`` too, unless the model or the network
    sets it. The classes are ordered from dark to bright, and follow the labels in refinement. RGB
    images without much black in them, such as stained sections, are modelled in optical density.

    Parameters
    ----------
    bias : bool
        Whether to estimate uneven light, or an MRI's bias field, and divide it out.
    grow : bool
        Whether a `Model` starts its engine from `regions`. Local engines such as ICM gain by it.
    bias_degree : int
        The degree of the polynomial that is the logarithm of the bias field.
    degrees_of_freedom : int
        ``ν``. The fewer, the heavier the tails.
    valley_depth : float
        Two classes are told apart where the density between them falls to this share of the lower
        peak. Raise it to find more classes.
    significance : float
        By how many standard errors that valley must lie below the peak.
    max_classes : int
        The most classes that are told apart by valleys.

    References
    ----------
    .. [1] D. Peel and G. J. McLachlan, "Robust mixture modelling using the t distribution", 2000.
    .. [2] K. Van Leemput et al., "Automated model-based bias field correction of MR images of the
       brain", 1999.
    .. [3] P. Santago and H. D. Gage, "Quantification of MR brain images by mixture density and
       partial volume modeling", 1993.

    Examples
    --------
    >>> steps = np.repeat([50, 100, 150], 20) + np.random.default_rng(0).normal(0, 5, (60, 60))
    >>> Robust().prepare(Image(steps), Hints()).n_labels
    3
    """

    finds_n_labels = True
    learns = False
    array_names = ("bias",)

    bias: bool = True
    grow: bool = False
    _: KW_ONLY
    bias_degree: int = 4
    degrees_of_freedom: int = 8
    valley_depth: float = 0.5
    significance: float = 1.5
    max_classes: int = 12
    appearance_: Appearance | None = learned()
    n_labels_: int | None = learned()
    seed_: int = learned(0)
    is_shared_: bool = learned(False)

    def __post_init__(self) -> None:
        check_count(self.bias_degree, "bias_degree", most=8)
        check_count(self.degrees_of_freedom, "degrees_of_freedom", most=1000)
        check_number(self.valley_depth, "valley_depth", 0, 1)
        check_number(self.significance, "significance", 0.1)
        check_count(self.max_classes, "max_classes", most=_MOST_CLASSES // 2)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is prepared for an image."""
        return self.n_labels_

    def fit(self, images: object, labels: object) -> Self:
        """Refuse, since the classes that it finds would not be those of the labels."""
        raise InputError(
            "Robust finds its classes in each image, and learns nothing from labels. Segment with "
            "it as it is, or train 'mixture' or 'texture'."
        )

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has found this image's classes and bias field."""
        if hints.n_labels is not None:
            check_count(hints.n_labels, "The number of classes of Robust", most=_MOST_CLASSES)
        if image.mask is not None and not image.mask.any():
            return with_state(self, appearance_=None, n_labels_=hints.n_labels or 1)
        with one_blas_thread(), caching():
            found = Appearance.of(image, self._settings(hints))
        n_labels = hints.n_labels or found.n_classes
        return with_state(self, appearance_=found, n_labels_=n_labels, seed_=hints.seed)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy whose classes and bias field are refitted to the current labels."""
        if self.n_labels_ is None:
            return self.prepare(image, Hints(int(labels.max(initial=0)) + 1)).update(image, labels)
        if self.appearance_ is None or self.is_shared_:
            return self
        with one_blas_thread(), caching():
            refitted = self.appearance_.following(image, labels, self.seed_)
        return with_state(self, appearance_=refitted)

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        image = needs_image(self, image)
        if self.n_labels_ is None:
            return self.prepare(image, Hints(n_labels)).term(graph, image, n_labels)
        check_enough_labels(self, self.n_labels_, n_labels)
        if (found := self._found_in(image)) is None:
            return NodeTerm(np.zeros((*image.shape, n_labels), np.float32))
        with one_blas_thread():
            return NodeTerm(found.costs(image, n_labels))

    def regions(self, image: ImageLike) -> NDArray[np.int32]:
        """Label an image by region growing from the classes: an ``init`` for any engine."""
        image = as_image(image)
        found = self._found_in(image) or self.prepare(image, Hints()).appearance_
        if found is None:
            return np.full(image.shape, -1, np.int32)
        return grow(found.distances(image), image.mask)

    def start(self, image: Image) -> NDArray[np.int32] | None:
        """Give `regions` if ``grow`` is set."""
        return self.regions(image) if self.grow else None

    def shared(self) -> Self:
        """Give a copy that keeps its classes for every image, and finds each one's bias field."""
        return with_state(self, is_shared_=True)

    def frozen(self, graph: Topology, image: Image) -> Self:
        """Give a copy whose bias field is this image's."""
        return with_state(self, appearance_=self._found_in(image), is_shared_=False)

    def within(self, region: Sequence[slice], shape: Sequence[int]) -> Self:
        """Give a copy for one tile of the image that it was prepared for."""
        found = self.appearance_
        if found is None:
            return self
        return with_state(self, appearance_=found.within(region, shape))

    def report(self, image: Image) -> Report:
        """Say what was found, and give the bias field as the array ``"bias"``."""
        found = self._found_in(image)
        if found is None:
            return Report(arrays={"bias": np.ones(image.shape, np.float32)})
        bias = found.light(image.shape)
        notes = ["Colours are compared in optical density."] if found.space.density else []
        if found.surrounded:
            notes.append(f"Class {found.labels[len(found.classes.centres)] + 1} is the surround.")
        least, most = image.inside(bias).min(initial=1), image.inside(bias).max(initial=1)
        if most - least > 0.1:
            notes.append(f"Uneven light, from {least:.2f} to {most:.2f}, was divided out.")
        return Report(notes, {"bias": bias}, {"classes": found.n_classes})

    def intensities(self, image: Image) -> Intensities | None:
        """Give the values with the bias field divided out, and each class's t-distribution."""
        if (found := self._found_in(image)) is None:
            return None
        name, factor, origin = "intensity", image.white, found.space.black.mean()
        if found.space.density:
            name, factor, origin = "optical density", -1 / np.log(10), 0.0

        def density(label: int, values: NDArray[np.float64]) -> NDArray[np.float64]:
            return found.classes.brightness_density(label, values / factor - origin) / abs(factor)

        values = (found.corrected(image).mean(axis=-1) + origin) * factor
        curves = [partial(density, number) for number in range(len(found.classes.centres))]
        by_label = dict(zip(found.labels.tolist(), curves, strict=False))
        return Intensities(values, name, list(map(by_label.get, range(found.n_classes))))

    def _found_in(self, image: Image) -> Appearance | None:
        found, settings = self.appearance_, self._settings(Hints(seed=self.seed_))
        if found is None or not self.is_shared_:
            return found
        with one_blas_thread(), caching():
            return cached(image, found, lambda: found.with_bias_of(image, settings))

    def _settings(self, hints: Hints) -> Settings:
        valleys = Valleys(self.valley_depth, self.significance, self.max_classes)
        degree = self.bias_degree if self.bias else 0
        return Settings(hints.n_labels, degree, self.degrees_of_freedom, valleys, hints.seed)


@dataclass
class AdaptivePotts(BasePotential):
    """`Potts`, stronger the noisier the image and the larger its regions.

    For node costs in nats, the strength is::

        scale · sqrt(noise) · log((1 − boundary) / boundary)

    ``noise`` is the share of a small patch's variance that no slope or curve explains, times the
    distance in pixels over which neighbours share it. ``boundary`` is the share of neighbours whose
    labels differ: judged from the patches until there are labels. So noisy blobs are smoothed hard,
    while print and folded tissue keep their detail.

    Parameters
    ----------
    scale : float
        The strength for each nat of the odds against a boundary, under white noise.
    min_boundary : float
        The least value of ``boundary``, which limits the strength.
    min_noise : float
        The least value of ``noise``. In a clean image, a class's texture misleads as noise does.

    References
    ----------
    .. [1] J. Besag, "On the statistical analysis of dirty pictures", 1986.

    Examples
    --------
    >>> noise = Image(np.random.default_rng(0).normal(size=(60, 60)))
    >>> round(AdaptivePotts().prepare(noise, Hints()).strength)
    2
    """

    scale_free = True

    scale: float = 0.45
    min_boundary: float = 0.01
    min_noise: float = 0.3
    noise_: float | None = learned()
    boundary_: float = learned(0.1)
    seed_: int = learned(0)

    def __post_init__(self) -> None:
        check_number(self.scale, "scale", 0)
        check_number(self.min_boundary, "min_boundary", 1e-9, 0.5)
        check_number(self.min_noise, "min_noise", 0, 1)

    @property
    def strength(self) -> float:
        """What neighbours with different labels cost."""
        noise = 1.0 if self.noise_ is None else max(self.noise_, self.min_noise)
        boundary = np.clip(self.boundary_, self.min_boundary, 0.5)
        return float(self.scale * noise**0.5 * np.log(1 / boundary - 1))

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has measured this image's noise."""
        if image.mask is not None and not image.mask.any():
            return with_state(self, noise_=1.0)
        sample = Sample.of(image, hints.seed)
        return with_state(
            self, noise_=sample.noise, boundary_=sample.fine.boundary(), seed_=hints.seed
        )

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that has measured how much boundary these labels have."""
        if image.mask is not None and not image.mask.any():
            return self
        patches = Sample.of(image, self.seed_).fine
        return with_state(self, boundary_=patches.boundary(labels.take(patches.sites.flat)))

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        own = self if self.noise_ is not None else self.prepare(needs_image(self, image), Hints())
        return EdgeTerm(strength=tuple(own.strength * part for part in graph.boundary_weights))

    def report(self, image: Image) -> Report:
        """Say how strong the smoothing is."""
        return Report(
            [f"Smoothing was set to {self.strength:.2f}."], settings={"smoothing": self.strength}
        )
