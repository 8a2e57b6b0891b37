"""Node costs from a kernel density estimate of each class's colours, for cutting out objects."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.cache import cached
from ..core.checks import check_number
from ..core.image import Image
from ..core.state import learned, with_state
from ..imaging.color import color_planes
from ..imaging.filters import gaussian
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints, needs_image
from .scribbles import MarkDistances, needs_scribbles

# For 1, 2 and 3 principal components: the bins in a bandwidth, and the most on either side of 0.
_BINS_A_BANDWIDTH, _MOST_BINS = (3.0, 2.0, 0.8), (2048, 160, 28)
# Whitening stops short of making a faint component as important as the first: at this power.
_WHITENING = 0.75
# Shares of the colours' whole variance: the least of a component, and of the most even class.
_VARIANCE_FLOOR, _MOST_EVEN = 3e-4, 1e-3
# In the background's first density: its marks, the pixels far from all objects, and the border.
_FIRST_WEIGHTS = 1.0, 0.5, 0.3


class _Binning(NamedTuple):
    """A colour ``x`` lies in the bin ``round(axes @ (x − centre))``, from ``−reach`` to ``reach``.

    ``side`` is that of a bin, where the colours have a variance of 1.
    """

    centre: NDArray[np.float32]
    axes: NDArray[np.float32]
    reach: NDArray[np.float32]
    side: float

    @classmethod
    def of(cls, image: Image, marks: NDArray[np.int32], bandwidth: float) -> Self:
        colors = np.moveaxis(color_planes(image), 0, -1)
        points = image.inside(colors).astype(np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
        total = max(variances.sum(), 1e-12)
        count = np.count_nonzero(variances > 1e-6 * total).clip(1, 3)
        variances = variances[-count:].clip(0) ** _WHITENING * total ** (1 - _WHITENING)
        marked, classes = colors[marks >= 0].astype(np.float64), marks[marks >= 0]
        evenest = min(marked[classes == k].var(axis=0).sum() for k in np.unique(classes))
        side = bandwidth * np.clip(evenest / total, _MOST_EVEN, 1) ** 0.25
        side /= _BINS_A_BANDWIDTH[count - 1]
        axes = (axes[:, -count:] / np.sqrt(variances + _VARIANCE_FLOOR * total) / side).T
        centre = marked.mean(axis=0)
        farthest = np.abs(axes @ (points - centre).T).max(axis=1)
        reach = np.minimum(np.ceil(farthest) + 3, _MOST_BINS[count - 1])
        centre, axes, reach = (array.astype(np.float32) for array in (centre, axes, reach))
        return cls(centre, axes, reach, float(side))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 * int(reach) + 1 for reach in self.reach)

    def bins(self, image: Image) -> NDArray[np.intp]:
        """Give the number of each pixel's bin."""

        def compute() -> NDArray[np.intp]:
            planes, reach = color_planes(image).reshape(len(self.centre), -1), self.reach[:, None]
            places = np.rint(self.axes @ (planes - self.centre[:, None])).clip(-reach, reach)
            strides = np.cumprod([1, *self.shape[:0:-1]], dtype=np.float32)[::-1]
            return (strides @ (places + reach)).astype(np.intp).reshape(image.shape)

        return cached(image, ("bins", self.centre.tobytes(), self.axes.tobytes()), compute)

    def density(self, bins: NDArray[np.intp]) -> NDArray[np.float32]:
        """Give the density of some pixels in each bin, where a unit Gaussian's peak is 1."""
        counts = np.bincount(bins, minlength=math.prod(self.shape)).reshape(self.shape)
        volume = (self.side / math.sqrt(2 * math.pi)) ** counts.ndim
        smoothed = gaussian(counts, _BINS_A_BANDWIDTH[counts.ndim - 1])
        return smoothed.ravel() / np.float32(max(len(bins), 1) * volume)


@dataclass
class ColorHistogram(BasePotential):
    """A label costs ``−log(p_k(x) + ε_k)``, where ``p_k`` is its class's density of colours.

    ``p_k`` is a smoothed histogram over up to three principal components of the colours, in CIELAB
    for RGB. It is first that of the class's scribbles, and then follows the labels.

    The background is the class whose marks lie furthest out, towards the border. Pixels far
    from every object, and that border, are examples of it too, so it is better known than an object
    is. Its ``ε`` is therefore smaller, and a colour that no example shows leans to the object.
    Pixels near an object are no examples of the background, lest a head or a limb that the last
    round missed should vote for itself.

    Parameters
    ----------
    bandwidth : float
        The kernel's deviation, as a share of the geometric mean of two others: that of the image's
        colours, and that along the marks of the most even class.
    doubt, background_doubt : float
        ``ε`` for an object and for the background, where a Gaussian fitted to the whole image has
        a density of 1 at its peak.
    far : float
        How far from the objects' marks the background's first examples begin, in multiples of the
        median distance of its own marks from them. On the border they begin at half of that.
    margin : float
        How far from the objects its later examples begin, as a share of the side of a square or
        cube of their size.

    References
    ----------
    .. [1] Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region
       segmentation of objects in N-D images", 2001.

    Examples
    --------
    >>> from graphseg import Grid
    >>> image, marks = Image([1, 1, 5, 9, 1, 1]), np.array([0, -1, -1, 1, -1, 0])
    >>> term = ColorHistogram().prepare(image, Hints(2, marks)).term(Grid((6,)), image, 2)
    >>> term.costs.argmin(axis=1).tolist()
    [0, 0, 1, 1, 0, 0]
    """

    bandwidth: float = 0.18
    doubt: float = 0.03
    background_doubt: float = 0.008
    far: float = 2.0
    margin: float = 0.25
    binning_: _Binning | None = learned()
    marks_: NDArray[np.int32] = learned()
    background_: int = learned(0)
    costs_: NDArray[np.float32] = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.bandwidth, "bandwidth", 0.01, 10)
        check_number(self.doubt, "doubt", 1e-12, 1)
        check_number(self.background_doubt, "background_doubt", 1e-12, 1)
        check_number(self.far, "far", least=0)
        check_number(self.margin, "margin", least=0)

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has learned the colours of the marks, and of what is far from them."""
        if (marks := hints.scribbles) is None or hints.n_labels is None or marks.max() < 0:
            return self
        key = "binning", self.bandwidth, marks.tobytes()
        binning = cached(image, key, lambda: _Binning.of(image, marks, self.bandwidth))
        bins, around = binning.bins(image), MarkDistances.of(image, marks)
        densities = [binning.density(bins[marks == label]) for label in range(hints.n_labels)]
        first = [marks == around.background, *around.likely_background(image, self.far)]
        densities[around.background] = np.average(
            [binning.density(bins[examples]) for examples in first],
            axis=0,
            weights=[w * examples.any() for w, examples in zip(_FIRST_WEIGHTS, first, strict=True)],
        ).astype(np.float32)
        own = with_state(self, binning_=binning, marks_=marks, background_=around.background)
        return own._with(densities)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that has learned the colours of the labels."""
        binning = needs_scribbles(self, self.binning_)
        bins = binning.bins(image)
        if labels.shape == self.marks_.shape:  # After a sketch, only the boundaries are redrawn.
            key = "examples", self.margin, labels.tobytes()
            labels = cached(image, key, lambda: self._examples(labels, image.steps))
        densities = [binning.density(bins[labels == k]) for k in range(self.costs_.shape[1])]
        return self._with(densities)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        bins = needs_scribbles(self, self.binning_).bins(needs_image(self, image))
        return NodeTerm(self.costs_.take(bins, axis=0))

    def _with(self, densities: list[NDArray[np.float32]]) -> Self:
        doubts = np.full((len(densities), 1), self.doubt, np.float32)
        doubts[self.background_] = self.background_doubt
        costs = -np.log(np.maximum(densities, 0) + doubts)
        return with_state(self, costs_=np.ascontiguousarray((costs - costs.min(axis=0)).T))

    def _examples(self, labels: NDArray[np.int32], steps: tuple[float, ...]) -> NDArray[np.int32]:
        """Keep the marks, the objects that hold a mark, and the background far from those."""
        from scipy.ndimage import maximum_filter
        from skimage.measure import label

        pieces = label(np.where(labels == self.background_, -1, labels), background=-1)
        marked = np.bincount(pieces[self.marks_ >= 0], minlength=pieces.max() + 1) > 0
        marked[0] = False
        objects = marked[pieces]
        long_axes = [step for step, size in zip(steps, labels.shape, strict=True) if size > 1]
        side = (objects.sum() * math.prod(long_axes)) ** (1 / max(len(long_axes), 1))
        window = [2 * int(min(self.margin * side / s, max(labels.shape))) + 1 for s in steps]
        away = ~maximum_filter(objects, window) & (labels >= 0)
        examples = np.where(objects, labels, self.marks_)
        examples[away & (self.marks_ < 0)] = self.background_
        return examples
