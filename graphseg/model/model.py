"""The model: potentials, an engine and a learner, kept together for many images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import caching
from ..core.display import markup
from ..core.image import Image, ImageLike
from ..inference.base import Engine
from ..inference.dispatch import infer_with_hints
from ..inference.result import Result
from ..learning.objective import LearningCurve
from ..network.grid import CONNECTIVITIES, Grid
from ..network.network import MarkovNetwork
from ..network.potential import Potential
from ..objects.labelling import ObjectStep
from . import params, running, training
from .scene import Scene
from .segmentation import Segmentation
from .superpixels import Superpixels
from .tiles.arrays import is_chunked, predict_in_tiles


@dataclass(eq=False)
class Model:
    """A recipe for the network of any image, and for solving it.

    Parameters
    ----------
    nodes, edges : mapping of str to Potential
        The potentials, each under the name that its term will have.
    engine : str or Engine
        What finds the labels.
    learner : Learner, optional
        What `fit` finds the weights with. Without one, they stay as given.
    weights : mapping of str to float
        The weights of terms, by name; 1 for any that is left out.
    n_classes : int, optional
        How many classes to find, where neither training labels nor scribbles say.
    connectivity : int or sequence of int, optional
        As for `Grid`. Of several, such as ``(8, 6)``, each image takes the one for its dimension.
    rounds : int
        The most rounds of inference, where potentials follow the labels.
    sketch : int, optional
        Refine on a copy of the image shrunk to about this many pixels, and then redraw only the
        boundaries at full size. What is too small to show in the sketch is lost.
    objects : sequence of ObjectStep
        What is done to the labels after inference, such as splitting them into objects.
    label_kind : {"classes", "instances"}
        What the labels given to `fit` number, unless it is told otherwise.
    superpixels : Superpixels, optional
        If given, inference runs on these regions, and their labels are painted back.
    seed : int
        For anything random.
    description : str
        One line that says what the model does.

    Examples
    --------
    >>> from graphseg import potentials as P
    >>> model = Model({"color": P.ColorGMM()}, {"smooth": P.Potts()}, n_classes=2)
    >>> model.predict([[10, 12, 90, 95]]).tolist()
    [[1, 1, 2, 2]]
    """

    nodes: Mapping[str, Potential] = field(default_factory=dict)
    edges: Mapping[str, Potential] = field(default_factory=dict)
    engine: str | Engine = "auto"
    learner: Any = None
    _: KW_ONLY
    weights: Mapping[str, ArrayLike] = field(default_factory=dict)
    n_classes: int | None = None
    connectivity: int | Sequence[int] | None = None
    rounds: int = 5
    sketch: int | None = None
    objects: Sequence[ObjectStep] = ()
    label_kind: str = "classes"
    superpixels: Superpixels | None = None
    seed: int = 0
    description: str = ""
    fitted_: training.Fitted | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        params.check_params(self)

    def fit(
        self,
        images: Sequence[ImageLike],
        labels: Sequence[ArrayLike],
        *,
        ignore: ArrayLike | None = None,
        masks: Sequence[ArrayLike | None] | None = None,
        label_kind: str | None = None,
        spacing: Sequence[float] | None = None,
        channel_axis: int | None = None,
    ) -> Self:
        """Fit copies of the potentials, and learn the weights on pixels that those have not seen.

        Parameters
        ----------
        images, labels : sequences
            Images of any sizes, and for each an array of whole numbers of any value.
        ignore : int or sequence of int, optional
            The label values that mean unknown.
        masks : sequence of array_like of bool, optional
            For each image, the pixels that count.
        label_kind : {"classes", "instances"}, optional
            What the labels number; by default as the model says.
        spacing, channel_axis : optional
            As for `Image`; an image that was read from a file has its own.
        """
        options = {"masks": masks, "spacing": spacing, "channel_axis": channel_axis}
        kind = label_kind or self.label_kind
        self.fitted_ = training.fit(self, images, labels, label_kind=kind, ignore=ignore, **options)
        return self

    def score(
        self, images: Sequence[ImageLike], labels: Sequence[ArrayLike], **options: Any
    ) -> float:
        """Give the share of labelled pixels that are right; for instances, as object or not.

        ``ignore``, ``masks``, ``spacing`` and ``channel_axis`` are as for `fit`, whose ``ignore``
        is the default.
        """
        return training.score(self, images, labels, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.gseg`` file for `load_model`, whole or not at all."""
        from .storage import save_model

        save_model(self, path)

    @property
    def classes_(self) -> NDArray[Any]:
        """The label values that `fit` saw, in the order of `predict_proba`."""
        return self._learned().classes

    @property
    def weights_(self) -> dict[str, Any]:
        """Each term's weight, or its array of them, after `fit`."""
        return {name: self._learned().weights.get(name, 1.0) for name in self._learned().potentials}

    @property
    def curve_(self) -> LearningCurve | None:
        """The learner's record of the last `fit`."""
        return self._learned().curve

    def _learned(self) -> training.Fitted:
        if self.fitted_ is None:
            raise AttributeError("This model has not been trained. Call fit(images, labels) first.")
        return self.fitted_

    def _repr_html_(self) -> str:
        weights = self.fitted_.weights if self.fitted_ else self.weights
        terms = [
            (name, markup.call_text(potential), markup.weight_text(weights.get(name, 1.0)))
            for name, potential in {**self.nodes, **self.edges}.items()
        ]
        parts = {
            "engine": markup.call_text(self.engine),
            "learner": self.learner and markup.call_text(self.learner),
            "superpixels": self.superpixels and markup.call_text(self.superpixels),
            "objects": ", ".join(map(markup.call_text, self.objects)),
            "classes": markup.shortened(self.classes_.tolist()) if self.fitted_ else self.n_classes,
        }
        return markup.card(
            "Trained model" if self.fitted_ else "Model",
            markup.tag("div", self.description),
            markup.table(terms, ("term", "potential", "weight")),
            markup.table((name, part) for name, part in parts.items() if part),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return self.fitted_ is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def run(
        self,
        image: ImageLike,
        *,
        scribbles: ImageLike | None = None,
        mask: ImageLike | None = None,
        spacing: Sequence[float] | None = None,
        channel_axis: int | None = None,
    ) -> Segmentation:
        """Segment an image, and give all that was found.

        Parameters
        ----------
        image : Image or array_like
            What to segment. A Dask or Zarr array is read whole, if it fits: see `predict`.
        scribbles : array_like of int, optional
            Marks that the answer must keep; 0 is unmarked. Unless the model was trained, each
            other value is a class.
        mask : array_like of bool, optional
            The pixels to segment. The others affect nothing, and get the label 0.
        spacing, channel_axis : optional
            As for `Image`; an image that was read from a file has its own.
        """
        options = {"channel_axis": channel_axis, "spacing": spacing, "mask": mask}
        return running.run(self, running.whole_image(self, image, **options), scribbles)

    def predict(self, image: ImageLike, **options: Any) -> Any:
        """Give an image's labels, or its instances if the model finds objects.

        The options are those of `run`. A Dask or Zarr array, or any image with ``tile=``, is
        worked on in tiles and gives a Dask array; ``output``, ``scheduler`` and ``overwrite``
        then say where.
        """
        if "tile" in options or is_chunked(image):
            return predict_in_tiles(self, image, **options)
        return self.run(image, **options).prediction

    def predict_proba(self, image: ImageLike, **options: Any) -> NDArray[np.float64]:
        """Give each pixel's ``(*shape, K)`` class probabilities. The options are those of `run`."""
        return self.run(image, **options).probabilities

    @caching()
    def network(
        self, image: ImageLike, *, scribbles: ImageLike | None = None, **options: Any
    ) -> MarkovNetwork:
        """Give an image's network, before any refinement. The options are those of `run`."""
        return self.scene(running.whole_image(self, image, **options), scribbles).network()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the parameters; if ``deep``, also those of the parts, as ``part__parameter``."""
        return params.get_params(self, deep)

    def set_params(self, **values: Any) -> Self:
        """Change parameters, named as by `get_params`: ``rounds=1, smooth__weight=3``."""
        params.set_params(self, values)
        return self

    def scene(self, image: Image, scribbles: ImageLike | None = None) -> Scene:
        """Prepare the potentials for one image."""
        return running.scene_of(self, image, scribbles)

    def grid(self, image: Image) -> Grid:
        """Give the grid on which an image's network is built."""
        connectivity = self.connectivity
        if isinstance(connectivity, Sequence):
            connectivity = next((n for n in connectivity if n in CONNECTIVITIES[image.ndim]), None)
        return Grid(image.shape, connectivity, image.spacing, image.mask)

    def solve(self, network: MarkovNetwork, init: NDArray[np.int32] | None = None) -> Result:
        """Run the model's engine on a network."""
        return infer_with_hints(network, self.engine, init=init, seed=self.seed or None)
