"""The contract between a model and its potentials, and the checks that potentials share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array
from ..core.errors import InputError
from ..core.image import Image, ImageLike, as_image
from ..core.limits import MAX_LABELS
from ..network.grid import Grid
from ..network.terms import Term
from ..network.topology import Topology


@dataclass(frozen=True, eq=False)
class Hints:
    """What a model knows of an image before inference. A potential's ``prepare`` is given it.

    Attributes
    ----------
    n_labels : int or None
        The number of labels, if the user, the training labels or the scribbles have settled it.
    scribbles : ndarray of int32, or None
        The marked label, ``0..K−1``, at each pixel; −1 where there is no mark.
    seed : int
        The random seed.
    """

    n_labels: int | None = None
    scribbles: NDArray[np.int32] | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Report:
    """What a potential found in one image.

    Attributes
    ----------
    notes : sequence of str
        Lines for the summary.
    arrays : mapping of str to ndarray
        Arrays of the image's shape, such as a bias field.
    settings : mapping of str to number or str
        What it estimated, such as a radius, for a table with a row for each image.
    """

    notes: Sequence[str] = ()
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    settings: Mapping[str, float | str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Intensities:
    """The brightness of each pixel as a potential models it, for `plot.histogram`.

    Attributes
    ----------
    values : ndarray
        Of the image's shape, after any correction that the potential made.
    name : str
        What they are, for the axis.
    densities : sequence of callables
        For each label, its fitted probability density over such values.
    """

    values: NDArray[Any]
    name: str = "intensity"
    densities: Sequence[Callable[[NDArray[np.float64]], NDArray[np.float64]] | None] = ()


class BasePotential(ABC):
    """All that a `Model` asks of a potential. Only `term` must be written; each default is safe.

    Training changes a potential in place. Every other method leaves it as it is, and gives a copy
    if something changes. An object that does not inherit from this class gets the same defaults.

    Attributes
    ----------
    n_labels : int or None
        The number of labels, if it has learned or found that.
    overfits : bool
        Whether it fits its training pixels better than new ones. If so, a model learns the weights
        on held-out pixels.
    scale_free : bool
        Whether its term is the same at any scale of `Image.values`. Unless all of its potentials
        say so, a trained model puts each image on the scale of the training images.
    geometry_free : bool
        Whether what it learns holds in any orientation and at any pixel size. If not, a trained
        model shows it each image turned and resampled to match the training images.
    needs_raw_image : bool
        Whether the image must reach it unchanged, as when it holds probabilities. A model then
        masks no padding, and clips no outliers.
    needs_weights : bool
        Whether its term tells labels apart by its weights alone, so that a learner is needed.
    nonnegative : bool
        Whether a learner must keep the weight of its node costs at or above zero.
    finds_n_labels : bool
        Whether `prepare` can find the number of labels when the hints lack it.
    holds_scribbles : bool
        Whether its term holds the marked pixels at their labels, so that a model need add none.
    background_first : bool
        Whether label 0 must be the background.
    array_names : tuple of str
        The names of the arrays that `report` gives.

    Examples
    --------
    >>> import graphseg as gs
    >>> class Threshold(BasePotential):
    ...     def term(self, graph, image, n_labels):
    ...         return gs.NodeTerm((image.values - 0.5) * [1, -1])
    ...
    ...     def reach(self, image):
    ...         return 0
    >>> gs.Model({"bright": Threshold()}, n_classes=2).predict([[1, 2, 9]]).tolist()
    [[1, 1, 2]]
    """

    n_labels: Any = None
    overfits = True
    scale_free = False
    geometry_free: Any = False
    needs_raw_image = False
    needs_weights = False
    nonnegative = True
    finds_n_labels = False
    holds_scribbles = False
    background_first = False
    array_names: tuple[str, ...] = ()

    @abstractmethod
    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        """Make the term for one image."""

    # Training.

    @property
    def learns(self) -> bool:
        """Whether training changes it: by default, if it has a `fit` or `fit_instances`."""
        return self._overrides("fit", "fit_instances")

    def check_classes(self, classes: NDArray[Any]) -> None:
        """Raise an error before `fit` if the user's label values would be misread."""
        return

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn from labels ``0..K−1``; −1 is unknown."""
        return self

    def fit_instances(self, images: Sequence[ImageLike], instances: Sequence[ArrayLike]) -> Self:
        """Learn from objects ``1..N`` on a background of 0: by default, as two classes."""
        return self.fit(images, [np.minimum(array, 1) for array in instances])

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        return

    # One image.

    def given_scribbles(self) -> ArrayLike | None:
        """Give any scribbles that it was made with, for a run that is given none."""
        return None

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that is adapted to one image."""
        return self

    def start(self, image: Image) -> NDArray[np.int32] | None:
        """Give labels for the engine to start from."""
        return None

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy refitted to the labels, for another round; ``self`` if nothing changes."""
        return self

    def report(self, image: Image) -> Report:
        """Say what it found in the image."""
        return Report()

    def intensities(self, image: Image) -> Intensities | None:
        """Give its model of the image's brightness, if it has one."""
        return None

    # Tiles. It is prepared and refined on a sample, frozen, and then asked for each tile's term.

    @property
    def local(self) -> bool:
        """Whether it can run in tiles: by default, if it has a `reach`."""
        return self._overrides("reach")

    @property
    def stationary(self) -> bool:
        """Whether its parameters are the same everywhere: by default, if it has no `within`."""
        return not self._overrides("within")

    def reach(self, image: Image) -> float:
        """Give how far from a pixel or edge its cost looks, in pixels of the finest axis."""
        return np.inf

    def strides(self, image: Image) -> Sequence[int]:
        """Give the cell of any coarse grid that it works on. Every region starts on that grid."""
        return (1,) * image.ndim

    def sampled(self, gather: Callable[[Any], NDArray[Any]]) -> Self:
        """Give a copy for the sample, which ``gather`` takes from any array on the image's grid."""
        return self

    def frozen(self, graph: Topology, image: Image) -> Self:
        """Give a copy in which all that `term` would estimate is fixed from this sample."""
        return self

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy for one region of an image of this shape."""
        return self

    # A batch. It is prepared, refined and frozen on a sample of the images.

    def shared(self) -> Self | None:
        """Give a copy that holds for every image like the sample, and is prepared no further.

        ``None`` says that it must be prepared for each. By default it is shared if it is `local`
        and `stationary`.
        """
        return self if self.local and self.stationary else None

    def _overrides(self, *names: str) -> bool:
        return any(getattr(type(self), name) is not vars(BasePotential)[name] for name in names)


def needs_image(potential: object, image: Image | None) -> Image:
    """Give the image, or say that this potential cannot do without one."""
    if image is None:
        name = type(potential).__name__
        raise InputError(f"{name} needs the image: call net.add(name, P.{name}(), image).")
    return image


def needs_grid(potential: object, graph: Topology) -> Grid:
    """Give the graph as a grid, or say that this potential works on no other kind."""
    if not isinstance(graph, Grid):
        raise InputError(f"{type(potential).__name__} needs a gs.Grid, not a general graph.")
    return graph


def training_pairs(
    images: Sequence[ImageLike], labels: Sequence[ArrayLike]
) -> tuple[list[Image], list[NDArray[np.int32]], int]:
    """Check what a potential's ``fit`` was given.

    Give the images, their labels with −1 wherever unknown or outside the mask, and their number K.
    """
    if isinstance(images, Image) or len(images) != len(labels) or len(images) == 0:
        raise InputError("fit takes a list of images, and a list with the labels of each.")
    arrays = [as_integer_array(array, "The training labels") for array in labels]
    checked = [
        as_image(image, shape=a.shape, with_time=True)
        for image, a in zip(images, arrays, strict=True)
    ]
    known = [
        array if image.mask is None else np.where(image.mask, array.astype(np.int64), -1)
        for image, array in zip(checked, arrays, strict=True)
    ]
    lowest, highest = min(int(a.min()) for a in known), max(int(a.max()) for a in known)
    if lowest < -1 or not 0 <= highest < MAX_LABELS:
        raise InputError(
            f"A potential's training labels run from 0 to K-1, with -1 for unknown, but these run "
            f"from {lowest} to {highest}. gs.Model takes labels of any value."
        )
    return checked, [array.astype(np.int32) for array in known], highest + 1
