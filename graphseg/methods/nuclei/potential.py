"""The potentials `Nuclei` and `Cells`: a U-Net's foreground as node costs, and its affinities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.cache import cached
from ...core.checks import check_choice, check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image, bounding_box
from ...core.limits import check_memory
from ...core.state import learned, with_state
from ...features.bank import FeatureChoice, reach_of
from ...imaging.filters import filled_values, gaussian
from ...io.geometry import METRES
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...objects.measuring import ball_volume
from ...potentials.base import BasePotential, Hints, Report, needs_image, training_pairs
from .adaptation import (
    Outlined,
    TypeClassifier,
    fine_tune,
    marked_contrast,
    refuse_strokes,
    shipped_loss,
)
from .affinities import (
    AFFINITIES,
    DISTANCE,
    FOREGROUND,
    OFFSETS,
    WINDOW,
    WorkingGrid,
    input_planes,
    typical_radii,
)
from .convolution import Floats
from .estimation import Parameters, Stain, estimate_parameters, stains_of, z_axis_of, z_first
from .unet import UNet, shipped, sigmoid

# Training fixes the size if the images' radii lie within this factor of one another.
_SAME_SIZE = 1.4
# The channels' sum lets in all that any of them may show later, so it must be clearly better.
_SUM_PENALTY = 1.2
# The log odds of every output where no object was seen.
_NOTHING = -10.0


class Prediction(NamedTuple):
    """The U-Net's log odds on the working grid.

    Attributes
    ----------
    foreground, distance : ndarray
        Of lying in an object, and of the distance transform as a share of that object's greatest.
    affinities : (n_offsets, *shape) ndarray
        Of being in the same object as the pixel at each of ``offsets``.
    radius, size : float
        A typical object's: in pixels of the image's finest axis, and in pixels of the grid.
    name : str or None
        The shipped network that it comes from, or was fine-tuned from; none for a given foreground.
    """

    grid: WorkingGrid
    foreground: Floats
    distance: Floats
    affinities: Floats
    offsets: Sequence[tuple[int, ...]]
    radius: float
    size: float
    name: str | None


@dataclass(frozen=True, eq=False)
class Training:
    """What training fixed and learned. ``radii`` are in the pixels of ``spacing``, z first."""

    ndim: int
    stain: Stain
    radii: tuple[float, ...] | None = None
    spacing: tuple[float, ...] | None = None
    network: UNet | None = None
    types: TypeClassifier | None = None


@dataclass
class ObjectPotential(BasePotential):
    """What `Nuclei` and `Cells` share: all but the network that they start from."""

    kind: ClassVar[str]
    # What `polarity` describes.
    stained: ClassVar[str]

    radius: float | None = None
    polarity: str = "auto"
    channel: int | None = None
    classifier: Any = "auto"
    features: FeatureChoice = ()
    seed: int = 0
    training_steps: int = 250
    training_: Training | None = learned()
    parameters_: Parameters | None = learned()
    # The shape of the image that it was prepared on, and the box that the working grid centres on.
    shape_: tuple[int, ...] | None = learned()
    box_: tuple[tuple[int, int], ...] | None = learned()
    frame_: tuple[tuple[int, int], ...] | None = learned()

    scale_free = True
    geometry_free = True
    background_first = True

    def __post_init__(self) -> None:
        check_choice(self.polarity, "polarity", ("auto", "bright", "dark"))
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        if self.channel is not None:
            check_count(self.channel, "The channel", least=0)
        check_count(self.training_steps, "training_steps", least=0)
        TypeClassifier(self.classifier, self.features, self.seed)

    @property
    def n_labels(self) -> int:
        """The background, and each type of object."""
        return len(self._types.counts_) if self._types else 2

    # Training.

    def check_classes(self, classes: NDArray[Any]) -> None:
        if len(classes) > 2 and 0 in classes:
            raise InputError(
                f"In marks of {self.kind}, 1 is the background and 2 upward are types, but these "
                "hold 0 too. If 0 is unmarked, pass --ignore 0 (ignore=0 in Python); if it is "
                "the background, add 1 to every label."
            )

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn from marks: 0 is the background, ``1..K−1`` are types, and −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        stains = self._training_stains(checked)
        contrasts = {stain: marked_contrast(stain, checked, known) for stain in stains}
        # Marks say which stains show every type. Among those, the network knows best.
        clear = [stain for stain in stains if contrasts[stain] >= 0.5 * max(contrasts.values())]
        stain = self._estimate(
            checked[0], clear if self.stained == self.kind and clear else stains
        ).stain
        self.training_ = Training(checked[0].ndim, stain)
        return self._fit_types(checked, known, n_labels)

    def fit_instances(self, images: Sequence[ImageLike], instances: Sequence[ArrayLike]) -> Self:
        """Learn from outlines: 0 is the background, ``1..N`` are objects, and −1 is unknown."""
        checked, known, _ = training_pairs(images, [np.minimum(array, 1) for array in instances])
        objects = [
            np.moveaxis(np.where(k > 0, a, k), z_axis_of(image), 0).astype(np.int32)
            for image, k, a in zip(checked, known, instances, strict=True)
        ]
        checked, known = list(map(_as_zyx, checked)), [np.minimum(a, 1) for a in objects]
        stains, name = self._training_stains(checked), self._name(checked[0])
        if not any(array.max() > 0 for array in objects):
            raise InputError(
                f"The training labels hold no {self.kind}: all of them are 0 or unknown."
            )
        for image, array in list(zip(checked, objects, strict=True))[:3]:
            ready = self.prepare(image, Hints())
            covered = float(np.mean(ready.prediction(image).foreground > 0))
            refuse_strokes(array, ready.estimate(image).radii, covered, image.name or "an image")
        radii, fixed = self._training_radii(checked, objects)

        def outlined(stain: Stain) -> list[Outlined]:
            rows = zip(checked, objects, radii, strict=True)
            return [Outlined.of(image, a, stain, r) for image, a, r in rows if a.max() >= 0]

        def cost(stain: Stain) -> float:
            is_sum = np.count_nonzero(stain.weights) > 1 and not stain.density
            return shipped_loss(name, outlined(stain)) * (_SUM_PENALTY if is_sum else 1)

        stain = min(stains, key=cost)
        network = fine_tune(name, outlined(stain), self.training_steps, self.seed)
        self.training_ = Training(checked[0].ndim, stain, fixed, _metres(checked[0]), network)
        is_default = isinstance(self.classifier, str) and self.classifier == "auto"
        return self if is_default and not self.features else self._fit_types(checked, known, 2)

    def check_fitted_state(self) -> None:
        if not (training := self.training_):
            return
        sizes = [part for part in (training.radii, training.spacing) if part is not None]
        if training.ndim not in (2, 3) or not all(
            len(part) == training.ndim and all(0 < size < 1e4 for size in part) for part in sizes
        ):
            raise InputError(f"Its record of the size of the {self.kind} is damaged.")
        if training.network:
            training.network.check_like(shipped(f"{self.kind}{training.ndim}d"))

    def _training_stains(self, images: list[Image]) -> list[Stain]:
        """Forget any earlier training, and list the stains to try: here, all channels' sum too."""
        self.training_ = self.parameters_ = None
        if len({(image.ndim, image.n_channels) for image in images}) > 1:
            raise InputError("The training images must all have the same axes and channels.")
        stains, count = self._stains(images[0]), images[0].n_channels
        sums = count > 1 and self.channel is None and self.polarity != "dark"
        return stains + [Stain((1 / count,) * count)] * sums

    def _training_radii(
        self, images: list[Image], objects: list[NDArray[np.int32]]
    ) -> tuple[list[tuple[float, ...]], tuple[float, ...] | None]:
        """Give each image's radii; and if they agree, the common ones in the first one's pixels."""
        scales = np.array([_relative_size(_metres(images[0]), image) for image in images])
        own = np.array([typical_radii(a) if a.max() > 0 else [np.nan] * a.ndim for a in objects])
        if self.radius:
            own *= self.radius / np.array([image.steps[-1:] for image in images]) / own[:, -1:]
        own /= scales
        common = np.nanmedian(own, axis=0)
        agree = np.nanmax(own[:, -1]) < _SAME_SIZE * np.nanmin(own[:, -1])
        radii = np.where(np.isnan(own) | agree, common, own) * scales
        return list(map(tuple, radii.tolist())), tuple(common.tolist()) if agree else None

    def _fit_types(
        self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int
    ) -> Self:
        assert self.training_ is not None
        planes = [self.prepare(image, Hints())._type_features(image) for image in images]
        types = TypeClassifier(self.classifier, self.features, self.seed)
        self.training_ = replace(self.training_, types=types.fit(planes, labels, n_labels))
        return self

    # One image.

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Estimate the parameters. Untrained, learn from scribbles that mark several types."""
        ready = with_state(self, parameters_=None, frame_=None)
        if not self.training_ and hints.scribbles is not None and (hints.n_labels or 0) > 2:
            ready.fit([image], [hints.scribbles])
        state = {"parameters_": ready.estimate(image), "shape_": image.shape, "box_": _box(image)}
        return with_state(ready, **state)

    def estimate(self, image: ImageLike) -> Parameters:
        """Give the stain, size and intensity range: as prepared, or else found in this image."""
        checked = as_image(image)
        return self.parameters_ or self._estimate(checked, self._stains(checked))

    def prediction(self, image: Image) -> Prediction:
        """Run the U-Net: for the node costs, and for the partition that `Split` makes."""
        parameters = self.estimate(image)
        key = self.kind, parameters, self.frame_, self.training_ and self.training_.network
        return cached(image, key, lambda: self._predict(image, parameters))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        if n_labels != self.n_labels:
            raise InputError(
                f"{type(self).__name__} gives {self.n_labels} classes, the background among them, "
                f"not {n_labels}. For types of {self.kind}, train it on marks of each type."
            )
        image = needs_image(self, image)
        ready = self if self.parameters_ else self.prepare(image, Hints())
        predicted = ready.prediction(image)
        costs = np.zeros((*image.shape, n_labels), np.float32)
        costs[..., 1:] = predicted.grid.restore(-predicted.foreground)[..., None]
        if self._types:
            costs[..., 1:] -= self._types.log_odds(ready._type_features(image))
        return NodeTerm(costs)

    def report(self, image: Image) -> Report:
        """Say what was estimated."""
        found = self.estimate(image)
        if not found.found:
            return Report([f"No {self.kind} stand out. If there are some, set {self.kind}.radius."])
        channels = " and ".join(map(str, np.flatnonzero(found.stain.weights)))
        where = f" in channel {channels}" * (image.n_channels > 1 and not found.stain.density)
        size = "×".join(f"{radius:.1f}" for radius in found.radii)
        whose = "with" if self.stained == self.kind else f"around {self.kind} with"
        polarity = found.stain.polarity
        note = f"The {self.stained} are {polarity}{where}, {whose} a radius of about {size} pixels."
        settings = {"radius": round(max(found.radii), 2), "polarity": polarity, "channel": channels}
        return Report([note], settings=settings)  # type: ignore[arg-type]

    # Tiles.

    @property
    def local(self) -> bool:
        return math.isfinite(reach_of(self.features or None))

    @property
    def stationary(self) -> bool:
        return True

    def reach(self, image: Image) -> float:
        zooms = np.array(self.estimate(image).zooms(self._name(image)))
        working = shipped(self._name(image)).reach + 2 * WINDOW[image.ndim]
        return float(max(working / zooms * image.steps)) + reach_of(self.features or None)

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        box = self.box_ if self.box_ and shape == self.shape_ else [(0, side) for side in shape]
        ends = zip(box, region, strict=True)
        return with_state(self, frame_=tuple((a - r.start, b - r.start) for (a, b), r in ends))

    @property
    def _types(self) -> TypeClassifier | None:
        return self.training_.types if self.training_ else None

    def _name(self, image: Image) -> str:
        if image.ndim not in OFFSETS:
            raise InputError(f"{type(self).__name__} needs an image or a volume, not {image!r}.")
        return f"{self.kind}{image.ndim}d"

    def _stains(self, image: Image) -> list[Stain]:
        if self.channel is not None:
            check_count(self.channel, f"The channel of {image!r}", 0, image.n_channels - 1)
        if not (training := self.training_):
            return stains_of(image, self.channel, self.polarity)
        if (image.ndim, image.n_channels) != (training.ndim, len(training.stain.weights)):
            raise InputError(
                f"The model was trained on {training.ndim}D images with "
                f"{len(training.stain.weights)} channel(s), which {image!r} is not. Train it on "
                "images like this one."
            )
        allowed = self.polarity in ("auto", training.stain.polarity)
        if allowed and (self.channel is None or training.stain.weights[self.channel]):
            return [training.stain]
        return stains_of(image, self.channel, self.polarity)

    def _estimate(self, image: Image, stains: Sequence[Stain]) -> Parameters:
        radii: list[float | None] = [None] * image.ndim
        order = z_first(image.ndim, z_axis_of(image))
        if self.radius:
            radii[-2:] = [self.radius / image.steps[axis] for axis in order[-2:]]
        elif self.training_ and self.training_.radii:
            scale = _relative_size(self.training_.spacing, image)
            if self.training_.spacing is None and image.ndim == 2:  # Its pixels were square.
                scale = scale / image.steps
            radii = (self.training_.radii * scale).tolist()
        radii = [radii[at] for at in np.argsort(order)]
        return estimate_parameters(image, self._name(image), stains, radii)

    def _predict(self, image: Image, parameters: Parameters) -> Prediction:
        name, order, back = self._name(image), parameters.order, np.argsort(parameters.order)
        network = (self.training_ and self.training_.network) or shipped(name)
        frame = [slice(*ends) for ends in self.frame_ or _box(image)]
        zooms = parameters.zooms(name)
        grid = WorkingGrid.covering(image.shape, frame, zooms, network.stride)
        grid = grid.flipped(parameters.flipped)
        check_memory(
            80 * math.prod(grid.shape),
            f"Finding {self.kind} of radius {max(parameters.radii):.1f} in {image!r}",
            "Segment it in tiles (predict with tile=, or --tile on the command line), or crop it.",
        )
        logits = np.broadcast_to(np.float32(_NOTHING), (AFFINITIES.stop, *grid.shape))
        if parameters.found:
            signal = grid.sample(parameters.stain.signal(filled_values(image))).transpose(order)
            inputs = input_planes(signal, parameters.low, parameters.spread)
            logits = network.predict(inputs, slice(AFFINITIES.stop)).transpose(0, *(back + 1))
        offsets = [tuple(offset[at] for at in back) for offset in OFFSETS[image.ndim]]
        x_axis = max(order[-2:])
        radius = parameters.radii[x_axis] * image.steps[x_axis]
        size = ball_volume(image.ndim) * math.prod(parameters.radii) * math.prod(zooms)
        grid, logits = grid.cropped(box := grid.over(frame)), logits[:, *box]
        planes = logits[FOREGROUND], logits[DISTANCE], logits[AFFINITIES]
        return Prediction(grid, *planes, offsets, radius, size, name)

    def _type_features(self, image: Image) -> Image:
        """Give an image whose channels are the image's own at two scales, and the prediction."""
        parameters, predicted = self.estimate(image), self.prediction(image)
        centred = filled_values(image) - np.array(parameters.medians, np.float32)
        colors = np.moveaxis(np.arcsinh(centred / np.float32(parameters.brightness)), -1, 0)
        steps = tuple(1 / radius for radius in parameters.radii)
        planes = [gaussian(color, sigma, steps) for color in colors for sigma in (0.1, 0.35)]
        planes += [
            predicted.grid.restore(sigmoid(a)) for a in (predicted.foreground, predicted.distance)
        ]
        return Image(
            np.stack(planes), channel_axis=0, spacing=image.spacing, rgb=False, full_scale=1.0
        )


@dataclass
class Nuclei(ObjectPotential):
    """Nuclei against their background, by a small U-Net. Labels from 1 are types of nuclei.

    A pixel of a nucleus costs ``−log(p / (1 − p))``, where p is the network's probability of the
    foreground. The network also gives the affinities by which `Split` parts the foreground. It
    finds the channel, polarity and size itself, and works on a grid that is zoomed to suit.
    `fit_instances` fine-tunes it on outlines, and `fit` adds a classifier of marked types.

    Parameters
    ----------
    radius : float, optional
        A typical nucleus's radius, in pixels of the finest axis.
    polarity : {"auto", "bright", "dark"}
        How the nuclei stand against the background.
    channel : int, optional
        The channel that stains the nuclei, from 0.
    classifier : str or classifier
        The classifier of marks, as for `Classifier`; ``"auto"`` is logistic regression. Any other
        is trained on outlines too, and its log odds are added to the network's.
    features : str, callable, or a sequence of them
        Features to add to that classifier's own, such as ``"invariants"`` and ``"curvature"``.
    seed : int
        Picks the training patches and pixels, and seeds the classifier.
    training_steps : int
        The steps of fine-tuning.

    References
    ----------
    .. [1] O. Ronneberger, P. Fischer and T. Brox, "U-Net: convolutional networks for biomedical
           image segmentation", MICCAI 2015.
    .. [2] K. Lee, J. Zung, P. Li, V. Jain and H. S. Seung, "Superhuman accuracy on the SNEMI3D
           connectomics challenge", arXiv:1706.00120, 2017.

    Examples
    --------
    >>> from graphseg.testing import synthetic_nuclei
    >>> image, _ = synthetic_nuclei((100, 100), 8, radius=10)
    >>> found = Nuclei().estimate(1 - image.data)
    >>> found.stain.polarity, 8 < found.radii[0] < 12
    ('dark', True)
    """

    kind = stained = "nuclei"


@dataclass
class Cells(ObjectPotential):
    """Whole cells between bright or dark membranes. It is `Nuclei` with another network.

    Parameters
    ----------
    radius : float, optional
        A typical cell's radius, in pixels of the finest axis.
    polarity : {"auto", "bright", "dark"}
        How the membranes stand against the cells.
    channel : int, optional
        The channel that stains the membranes, from 0.
    classifier, features, seed, training_steps
        As for `Nuclei`.

    Examples
    --------
    >>> y, x = np.indices((96, 96))
    >>> Cells().estimate(np.float32((y % 24 > 1) & (x % 24 > 1))).stain.polarity
    'dark'
    """

    kind, stained = "cells", "membranes"


def _box(image: Image) -> tuple[tuple[int, int], ...]:
    if image.mask is None:
        return tuple((0, side) for side in image.shape)
    return tuple((side.start, side.stop) for side in bounding_box(image.mask))


def _as_zyx(image: Image) -> Image:
    """Give the same pixels with z first."""
    if not (z := z_axis_of(image)):
        return image
    return replace(
        image,
        data=np.moveaxis(image.data, z, 0),
        mask=None if image.mask is None else np.moveaxis(image.mask, z, 0),
        spacing=image.spacing and tuple(image.spacing[axis] for axis in z_first(image.ndim, z)),
    )


def _metres(image: Image) -> tuple[float, ...] | None:
    """Give the spacing with z first, in metres if its unit is known."""
    unit, order = METRES.get(image.unit or "", 1.0), z_first(image.ndim, z_axis_of(image))
    return image.spacing and tuple(unit * image.spacing[axis] for axis in order)


def _relative_size(spacing: tuple[float, ...] | None, image: Image) -> NDArray[np.float64]:
    """Give how many of an image's pixels make one of this spacing; 1 if they cannot be compared."""
    own = _metres(image)
    ratios = np.divide(spacing, own) if spacing and own else np.ones(image.ndim)
    return ratios if abs(np.log(ratios)).max() < math.log(20) else np.ones(image.ndim)
