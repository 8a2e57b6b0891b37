"""The model: potentials, an engine and a learner, kept together for many images."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.blocks import is_chunked
from ..core.cache import caching
from ..core.checks import as_integer_array, as_real_array, check_count
from ..core.display import markup
from ..core.errors import InputError, require, unknown_name
from ..core.image import Image, ImageLike, as_image
from ..core.limits import MAX_LABELS
from ..core.progress import track
from ..core.state import learned, with_state
from ..inference.base import Engine
from ..inference.dispatch import as_engine
from ..inference.result import Result
from ..learning.objective import LearningCurve
from ..network.grid import CONNECTIVITIES, Grid
from ..network.network import MarkovNetwork
from ..network.potential import Potential
from ..objects.labelling import ObjectStep
from ..objects.step import as_step
from ..potentials.adapter import as_potential
from . import training
from .calibration import Calibration
from .frozen import calibrate
from .geometry import Geometry
from .running import Pipeline
from .scene import Scene
from .segmentation import Segmentation
from .storage import write_model
from .superpixels import Superpixels
from .training_set import TrainingSet, ignored_values, labelled_images


@dataclass(eq=False)
class Model:
    """A segmenter: potentials, weights and an engine, which build and solve an image's network.

    Parameters
    ----------
    nodes, edges : mapping of str to Potential
        The potentials, each under the name that its term will have.
    engine : str or Engine
        The inference algorithm.
    learner : Learner, optional
        Finds the weights in `fit`. Without one, they stay as given.
    weights : mapping of str to float
        The weights of terms, by name; 1 for any that is left out.
    n_classes : int, optional
        How many classes to find, if there are no training labels or scribbles.
    connectivity : int or sequence of int, optional
        As for `Grid`. Of several, such as ``(8, 6)``, each image takes the one for its dimension.
    offsets : sequence of tuples of int, optional
        As for `Grid`, in place of a connectivity: edges of any length.
    rounds : int
        The most rounds of inference. Between rounds, potentials are refitted to the labels.
    sketch : int, optional
        Solve coarse to fine (a banded cut): first on a copy shrunk to about this many pixels, and
        then at full size near the boundaries. Objects too small for the copy are lost.
    objects : sequence of ObjectStep
        What is done to the labels after inference, such as splitting them into objects.
    label_kind : {"classes", "instances"}
        Whether the values of training labels are classes or separate objects.
    ignore : sequence of int
        The label values that mean unknown to `fit`, unless it is told otherwise.
    superpixels : Superpixels, optional
        If given, inference runs on these regions, and their labels are painted back.
    find_padding : bool
        Whether frames, the corners around a field of view and no-data values are left out.
    find_panels : bool
        Whether a montage of equal panels is segmented panel by panel.
    seed : int
        The random seed.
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
    offsets: Sequence[Sequence[int]] | None = None
    rounds: int = 5
    sketch: int | None = None
    objects: Sequence[ObjectStep] = ()
    label_kind: str = "classes"
    ignore: Sequence[int] = ()
    superpixels: Superpixels | None = None
    find_padding: bool = True
    find_panels: bool = False
    seed: int = 0
    description: str = ""
    fitted_: training.Fitted | None = learned()
    calibration_: Calibration | None = learned()

    def __post_init__(self) -> None:
        _check_params(self)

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
        """Train copies of the potentials, and learn their weights on held-out pixels.

        Parameters
        ----------
        images, labels : sequences
            Images of any sizes, and for each an array of whole numbers of any value.
        ignore : int or sequence of int, optional
            The label values that mean unknown; by default as the model says.
        masks : sequence of array_like of bool, optional
            For each image, the pixels that count.
        label_kind : {"classes", "instances"}, optional
            Whether the values are classes or separate objects; by default the model's own.
        spacing, channel_axis : optional
            As for `Image`; an image that was read from a file has its own.
        """
        options: Any = {"masks": masks, "spacing": spacing, "channel_axis": channel_axis}
        kind = label_kind or self.label_kind
        ignored = ignored_values(self.ignore if ignore is None else ignore)
        data = TrainingSet.of(labelled_images(images, labels, ignored, **options), kind)
        potentials, steps = deepcopy(({**self.nodes, **self.edges}, list(self.objects)))
        geometry = Geometry.of(data.images, channel_axis)
        parts = data.classes, potentials, dict(self.weights), steps
        blank = training.Fitted(*parts, kind, ignored, geometry=geometry)
        self.fitted_ = training.fit(self._as_given(), blank, self.learner, data)
        self.calibration_ = None
        return self

    def score(
        self, images: Sequence[ImageLike], labels: Sequence[ArrayLike], **options: Any
    ) -> float:
        """Give the pixel accuracy; for instances, that of foreground against background.

        ``ignore``, ``masks``, ``spacing`` and ``channel_axis`` are as for `fit`, whose ``ignore``
        is the default.
        """
        fitted, ignore = self.fitted_, options.pop("ignore", None)
        ignored = ignored_values((fitted or self).ignore if ignore is None else ignore)
        pairs = labelled_images(images, labels, ignored, **options)
        return training.score(self.pipeline(), pairs, (fitted or self).label_kind)

    def calibrated(self, images: Sequence[ImageLike], **options: Any) -> Self:
        """Give a copy whose estimates are fixed from some images, so that a batch is comparable.

        An untrained model estimates from each image its classes, its scale and the size of its
        objects. The copy takes them from these images together. It still estimates them for an
        image with scribbles, or with another dtype, spacing or number of channels. Changing a
        parameter, or training, undoes the calibration.

        Parameters
        ----------
        images : sequence of Image or array_like
            A sample of the batch. Their centres are used, with about four million pixels in all.
        **options
            ``mask``, ``spacing`` and ``channel_axis``, as for `run`, for all of the images.
        """
        images = [images] if isinstance(images, Image | np.ndarray) else images
        if not (checked := [self._whole(image, **options) for image in images]):
            raise InputError("Give one or more images to calibrate the model on.")
        pipeline = replace(self.pipeline(), calibration=None)
        return with_state(self, calibration_=calibrate(pipeline, checked))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a ``.gseg`` file for `load_model`, whole or not at all."""
        write_model(self, path, overwrite)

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

    def check_fitted_state(self) -> None:
        """Refuse learned state of the wrong kind, as a damaged file's may be."""
        fitted = isinstance(self.fitted_, training.Fitted | None)
        if not (fitted and isinstance(self.calibration_, Calibration | None)):
            raise InputError("It holds no model.")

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
        image: Any,
        *,
        scribbles: Any = None,
        mask: Any = None,
        masks: Any = None,
        spacing: Sequence[float] | None = None,
        channel_axis: int | None = None,
    ) -> Any:
        """Segment an image, and give all that was found.

        Parameters
        ----------
        image : Image or array_like, or a list of them
            What to segment. A trained model reads bare arrays as `fit` read its own. A Dask or
            Zarr array is read whole, if it fits: see `predict`.
        scribbles : array_like of int, optional
            Marks that the answer must keep; 0 is unmarked. Unless the model was trained, each
            other value is a class. For a list of images, a list, or one array for all.
        mask, masks : array_like of bool, optional
            The pixels to segment. The others affect nothing, and get the label 0. For a list of
            images, a list, or one array for all.
        spacing, channel_axis : optional
            As for `Image`; an image that was read from a file has its own.

        Returns
        -------
        Segmentation, or a list of them
        """
        options = {"scribbles": scribbles, "spacing": spacing, "channel_axis": channel_axis}
        return self._for_each(self._run, image, options | {"mask": mask, "masks": masks}, list)

    def predict(self, image: Any, **options: Any) -> Any:
        """Give an image's labels, or its instances if the model finds objects.

        The arguments are those of `run`, and a list gives a list. A Dask or Zarr array, or any
        image with ``tile=``, is worked on in tiles and gives a Dask array; ``output``,
        ``scheduler`` and ``overwrite`` then say where.
        """
        return self._for_each(self._predict, image, options, np.stack)

    def predict_proba(self, image: Any, **options: Any) -> Any:
        """Give each pixel's ``(*shape, K)`` class probabilities. The arguments are `run`'s."""

        def probabilities(one: Any, **own: Any) -> NDArray[np.float64]:
            return self._run(one, **own).probabilities

        return self._for_each(probabilities, image, options, np.stack)

    @caching()
    def network(
        self, image: ImageLike, *, scribbles: ImageLike | None = None, **options: Any
    ) -> MarkovNetwork:
        """Give an image's network, before any refinement. The options are those of `run`."""
        return self.scene(self._whole(image, **options), scribbles).network()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the parameters; if ``deep``, also those of the parts, as ``part__parameter``.

        The parts are the potentials by their names, the object steps by their classes' names, and
        ``engine`` and ``learner``. Each potential also has a ``weight``.
        """
        return _get_params(self, deep)

    def set_params(self, **values: Any) -> Self:
        """Change parameters, named as by `get_params`: ``rounds=1, smooth__weight=3``."""
        _set_params(self, values)
        return self

    def scene(self, image: Image, scribbles: ImageLike | None = None) -> Scene:
        """Prepare the potentials for one image."""
        return self.pipeline().scene(image, scribbles)

    def grid(self, image: Image) -> Grid:
        """Give the grid on which an image's network is built."""
        return self.pipeline().grid(image)

    def solve(self, network: MarkovNetwork, init: NDArray[np.int32] | None = None) -> Result:
        """Run the model's engine on a network."""
        return self.pipeline().solve(network, init)

    def pipeline(self) -> Pipeline:
        """Give the parts that run: the trained ones, if there are any."""
        given = replace(self._as_given(), calibration=self.calibration_)
        return self.fitted_.into(given) if self.fitted_ else given

    def _as_given(self) -> Pipeline:
        return Pipeline(
            potentials={name: as_potential(p) for name, p in {**self.nodes, **self.edges}.items()},
            on_edges=frozenset(self.edges),
            weights=self.weights,
            steps=list(map(as_step, self.objects)),
            engine=self.engine,
            n_classes=self.n_classes,
            connectivity=self.connectivity,
            offsets=self.offsets,
            rounds=self.rounds,
            sketch=self.sketch,
            superpixels=self.superpixels,
            seed=self.seed,
            find_padding=self.find_padding,
            find_panels=self.find_panels,
            needs_training=self.learner is not None,
            notes=(self.description,) if self.description else (),
        )

    def _run(self, image: Any, scribbles: Any = None, **options: Any) -> Segmentation:
        return self.pipeline().run(self._whole(image, **options), scribbles)

    def _predict(self, image: Any, **options: Any) -> Any:
        if "tile" not in options and not is_chunked(image):
            return self._run(image, **options).prediction
        require("dask.array", "large", "Segmenting in tiles")
        from .tiles.run import predict_in_tiles

        options["channel_axis"] = self._channel_axis(image, options.get("channel_axis"))
        return predict_in_tiles(self.pipeline(), image, **options)

    def _whole(self, image: Any, channel_axis: int | None = None, **options: Any) -> Image:
        """Give an image in memory. A Dask or Zarr array is read only once it is known to fit."""
        channel_axis = self._channel_axis(image, channel_axis)
        if is_chunked(image):
            self.pipeline().check_fits(_outline_of(image, channel_axis))
            logging.getLogger("graphseg").warning(
                "The whole array is being read into memory. Model.predict would work in tiles."
            )
        return as_image(image, channel_axis=channel_axis, **options)

    def _channel_axis(self, image: Any, given: int | None) -> int | None:
        """Find a bare array's channels where the training images had theirs, or else last."""
        known = self.fitted_ and self.fitted_.geometry
        if given is not None or not known or isinstance(image, Image):
            return given
        shape = np.shape(as_real_array(image, "The image") if isinstance(image, list) else image)
        axes = [] if known.channel_axis is None else [known.channel_axis, -1]
        fits = (a for a in axes if len(shape) == known.ndim + 1 and shape[a] == known.n_channels)
        return next(fits, None)

    def _is_several(self, given: Any, options: Mapping[str, Any]) -> bool:
        """Tell a list of images, or a bare stack of them as `fit` takes it, from one image."""
        known = self.fitted_ and self.fitted_.geometry
        if isinstance(given, list | tuple):
            if all(isinstance(one, Image) or getattr(one, "ndim", 0) > 1 for one in given):
                return True
        elif not isinstance(given, np.ndarray) or given.ndim < 3 or "tile" in options:
            return False
        if not known or known.ndim < 2 or np.size(options.get("spacing", 1)) > known.ndim:
            return False
        axis = self._channel_axis(given[0], options.get("channel_axis")) if len(given) else None
        if axis is None and (known.n_channels > 1 or np.shape(given[:1])[-1] in (1, 3, 4)):
            return False
        return len(given) > 0 and np.ndim(given[0]) == known.ndim + (axis is not None)

    def _for_each(
        self, work: Callable[..., Any], given: Any, options: dict[str, Any], stack: Any
    ) -> Any:
        """Work on one image, or on each of several. The answers for a bare stack are stacked."""
        if (masks := options.pop("masks", None)) is not None:
            options["mask"] = masks
        given = list(given) if isinstance(given, Iterator) else given
        if not self._is_several(given, options):
            return work(given, **options)
        if options.get("output") is not None:
            raise InputError("output names the store of one image. Call predict for each image.")
        own = {name: _one_each(options.get(name), given, name) for name in ("mask", "scribbles")}
        answers = [
            work(image, **options | {name: arrays[index] for name, arrays in own.items()})
            for index, image in enumerate(track(given, "Images"))
        ]
        return stack(answers) if isinstance(given, np.ndarray) else answers


def _outline_of(array: Any, channel_axis: int | None) -> Image:
    """Give an image like a Dask or Zarr array, without reading it. An unknown side counts as 1."""
    shape = np.nan_to_num(array.shape, nan=1).astype(int)
    blank = np.broadcast_to(np.zeros((), array.dtype), shape)
    return as_image(Image(blank, channel_axis=channel_axis))


def _one_each(arrays: Any, images: Any, name: str) -> Sequence[Any]:
    """Give a mask, or scribbles, for each image, from a list or a stack of them or from one."""
    if arrays is None or not len(images):
        return [None] * len(images)
    shape = images[0].shape if isinstance(images[0], Image) else np.shape(images[0])
    if not isinstance(arrays, list | tuple) and np.shape(arrays) in (shape, shape[:-1], shape[1:]):
        return [arrays] * len(images)
    if len(arrays) != len(images):
        raise InputError(
            f"There are {len(images)} images, so {name}= must be a list of as many arrays, or "
            "one array of an image's shape."
        )
    return arrays


def parameter_names(part: Any) -> list[str]:
    """Name what a dataclass, or an instance of it, is made with, leaving out what it learns."""
    return [field.name for field in fields(part) if field.init and not field.name.endswith("_")]


def parameters_of(part: Any) -> dict[str, Any]:
    """Give what a dataclass was made with, leaving out what it has learned."""
    if not is_dataclass(part):
        return {}
    return {name: getattr(part, name) for name in parameter_names(part)}


def _check_params(model: Model) -> None:
    """Refuse parameters that no model can have."""
    _check_potentials(model.nodes, model.edges)
    for name, weight in model.weights.items():
        as_real_array(weight, f"The weight of {name!r}")
        if name not in {**model.nodes, **model.edges}:
            raise unknown_name("term in weights:", name, [*model.nodes, *model.edges])
    for step in model.objects:
        as_step(step)
    ignored_values(model.ignore)
    as_engine(model.engine)
    if not isinstance(model.superpixels, Superpixels | None):
        raise InputError(
            f"superpixels must be like gs.Superpixels(n_segments=500), not {model.superpixels}."
        )
    _check_connectivity(model.connectivity)
    if model.offsets is not None:
        if model.connectivity is not None:
            raise InputError("Give a model its connectivity or its offsets, not both.")
        steps = as_integer_array(model.offsets, "The offsets")
        Grid((1,) * (steps.shape[-1] if steps.ndim else 1), offsets=steps)
    check_count(model.rounds, "rounds", most=1000)
    check_count(model.seed, "The seed", least=0)
    if model.sketch is not None:
        check_count(model.sketch, "sketch")
    if model.n_classes is not None:
        check_count(model.n_classes, "The number of classes", most=MAX_LABELS)


def _get_params(model: Model, deep: bool) -> dict[str, Any]:
    """Give the model's parameters, and if ``deep`` those of its parts."""
    params = parameters_of(model)
    if deep:
        for name, part in _parts(model).items():
            params |= {f"{name}__{key}": value for key, value in parameters_of(part).items()}
        weights = model.fitted_.weights if model.fitted_ else model.weights
        params |= {
            f"{name}__weight": weights.get(name, 1.0) for name in [*model.nodes, *model.edges]
        }
    return params


def _set_params(model: Model, values: Mapping[str, Any]) -> None:
    """Change parameters, all or none. The objects that the model was made with stay unchanged."""
    own = {key: value for key, value in values.items() if key in parameters_of(model)}
    changed = replace(model, **own)
    if not own.keys() & {"nodes", "edges", "objects", "weights"}:
        changed.fitted_ = model.fitted_
    for key, value in values.items():
        if key not in own:
            part, _, parameter = key.rpartition("__")
            if key not in (known := _get_params(changed, deep=True)):
                of_part = [name for name in known if name.rpartition("__")[0] == part]
                raise unknown_name("parameter", key, of_part or known)
            _set_in_part(changed, part, parameter, value)
    _check_params(changed)
    vars(model).update(vars(changed))


def _parts(model: Model) -> dict[str, Any]:
    steps = {type(step).__name__: step for step in model.objects}
    others = {name: getattr(model, name) for name in parameters_of(model)}
    others |= {"engine": as_engine(model.engine), "superpixels": model.superpixels or Superpixels()}
    return {**others, **steps, **model.nodes, **model.edges}


def _set_in_part(model: Model, name: str, key: str, value: Any) -> None:
    is_term = name in model.nodes or name in model.edges
    is_step = any(type(step).__name__ == name for step in model.objects)

    def in_terms(potentials: Mapping[str, Any]) -> dict[str, Any]:
        return {n: _with(p, key, value) if n == name else p for n, p in potentials.items()}

    def in_steps(steps: Any) -> list[Any]:
        return [_with(s, key, value) if type(s).__name__ == name else s for s in steps]

    fitted = model.fitted_
    if is_term and key == "weight":
        model.weights = {**model.weights, name: value}
        model.fitted_ = fitted and replace(fitted, weights={**fitted.weights, name: value})
    elif is_term:
        model.nodes, model.edges = in_terms(model.nodes), in_terms(model.edges)
        model.fitted_ = fitted and replace(fitted, potentials=in_terms(fitted.potentials))
    elif is_step:
        model.objects = in_steps(model.objects)
        model.fitted_ = fitted and replace(fitted, objects=in_steps(fitted.objects))
    else:
        setattr(model, name, _with(_parts(model)[name], key, value))


def _with(part: Any, key: str, value: Any) -> Any:
    """Give a copy with one parameter changed and checked, which keeps what the part has learned."""
    changed = replace(part, **{key: value})
    vars(changed).update({f.name: getattr(part, f.name) for f in fields(part) if not f.init})
    return changed


def _check_potentials(nodes: Mapping[str, Potential], edges: Mapping[str, Potential]) -> None:
    for group in (nodes, edges):
        if not isinstance(group, Mapping):
            raise InputError('nodes and edges are dicts of potentials: {"color": P.ColorGMM()}.')
        for name, potential in group.items():
            as_potential(potential, repr(name))
    if shared := nodes.keys() & edges.keys():
        raise InputError(f"{min(shared)!r} names both a node and an edge potential. Rename one.")


def _check_connectivity(connectivity: Any) -> None:
    known = sorted(count for counts in CONNECTIVITIES.values() for count in counts)
    given = connectivity if isinstance(connectivity, list | tuple) else [connectivity]
    if connectivity is not None and any(count not in known for count in given):
        raise InputError(f"The connectivity must be one of {known}, not {connectivity!r}.")
