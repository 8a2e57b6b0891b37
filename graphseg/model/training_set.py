"""Labelled images as users give them, as potentials train on them, and parted into folds."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import checkerboard
from ..core.checks import as_integer_array, check_choice, from_tensors
from ..core.errors import InputError, TooLargeError
from ..core.image import Image, as_image
from ..core.labels import count_labels
from ..core.limits import MAX_LABELS
from ..imaging.padding import Padding
from ..potentials.base import BasePotential
from .geometry import Geometry

LABEL_KINDS = ("classes", "instances")
# Outlined objects have a few stray pixels each at most.
_MOST_PARTS = 10


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image, the user's own label values, and where those are known."""

    image: Image
    values: NDArray[np.integer]
    known: NDArray[np.bool_]


def ignored_values(ignore: Any) -> tuple[int, ...]:
    """Give ``None``, a label value or a collection of them as a tuple."""
    listed = () if ignore is None else sorted(ignore) if isinstance(ignore, Set) else ignore
    return tuple(as_integer_array(listed, "The values to ignore").ravel().tolist())


def labelled_images(
    images: Any,
    labels: Any,
    ignore: tuple[int, ...],
    masks: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> list[LabelledImage]:
    """Check and pair what `Model.fit` and `Model.score` were given: lists, or one of each."""
    labels, masks, spacing = map(from_tensors, (labels, masks, spacing))
    one_volume = np.size(np.asarray(spacing)) == 3 and _axes(labels) == 3
    if isinstance(images, Image) or _axes(labels) in (0, 1, 2) or one_volume:
        images, labels, masks = [images], [labels], [masks]
    if not all(isinstance(given, Iterable) for given in (images, labels)):
        raise InputError("Give a list of images, and a list with the labels of each.")
    images, labels = list(images), list(labels)
    one_mask = labels and _axes(masks) == np.ndim(labels[0])
    masks = [masks] * len(images) if masks is None or one_mask else list(masks)
    if not len(images) == len(labels) == len(masks) or not images:
        raise InputError(
            f"There are {len(images)} images, {len(labels)} arrays of labels and {len(masks)} "
            "masks. Give one or more images, with labels, and any masks, for each."
        )
    pairs = []
    for number, (image, array, mask) in enumerate(zip(images, labels, masks, strict=True), 1):
        try:
            values = as_integer_array(np.ma.filled(array, 0), "The labels")
            options: Any = {"spacing": spacing, "channel_axis": channel_axis, "mask": mask}
            checked = as_image(image, shape=values.shape, **options)
        except InputError as error:
            raise InputError(
                f"{getattr(image, 'name', '') or f'Image {number}'}: {error}"
            ) from None
        # Beside signed labels in another image, uint64 would turn the classes into floats.
        values = _as_signed(values) if values.dtype == np.uint64 else values
        known = ~(np.isin(values, ignore) | np.ma.getmask(array))
        pairs.append(LabelledImage(checked, values, known & _inside(checked)))
    if not any(pair.known.any() for pair in pairs):
        raise InputError("No pixel is labelled: all are ignored, or outside the masks.")
    return pairs


def _axes(given: Any) -> int | None:
    """Count the axes of an array of any library; ``None`` for a list."""
    return getattr(given, "ndim", None)


def _inside(image: Image) -> NDArray[np.bool_] | bool:
    return True if image.mask is None else image.mask


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Images whose labels are ``0..K−1``, and −1 where unknown.

    Attributes
    ----------
    classes : ndarray
        The user's value for each of the K labels, in rising order.
    instances : list of ndarray, or None
        Where the labels were instances: 0 for the background, −1 for unknown, and ``1..N``.
    """

    images: list[Image]
    labels: list[NDArray[np.int32]]
    classes: NDArray[Any]
    instances: list[NDArray[np.int32]] | None = None

    @classmethod
    def of(cls, pairs: Sequence[LabelledImage], label_kind: str) -> Self:
        """Number the classes. Images with no label at all are left out."""
        check_choice(label_kind, "kind of labels", LABEL_KINDS)
        pairs = [pair for pair in pairs if pair.known.any()]
        images = [pair.image for pair in pairs]
        if label_kind == "instances":
            instances = [_number_instances(pair) for pair in pairs]
            labels = [np.minimum(array, 1) for array in instances]
            made = cls(images, labels, np.array([0, 1], np.uint8), instances)
        else:
            classes = np.unique(np.concatenate([np.unique(p.values[p.known]) for p in pairs]))
            if len(classes) > MAX_LABELS:
                raise TooLargeError(
                    f"The labels hold {len(classes):,} classes, and the limit is {MAX_LABELS:,}. "
                    "If they number objects, use label_kind='instances' (--label-kind)."
                )
            made = cls(images, [_number(pair, classes) for pair in pairs], classes)
        if len(present := made.classes[made.counts.any(axis=0)]) < 2:
            raise InputError(
                f"Training needs two classes or more, but every labelled pixel is of class "
                f"{present[0]}. Label the background too, and do not ignore it."
            )
        return made

    @property
    def counts(self) -> NDArray[np.intp]:
        """The number of pixels in each image and class."""
        return count_labels(self.labels, len(self.classes))

    def only(self, shown: Sequence[NDArray[np.bool_] | bool]) -> Self:
        """Hide each image's labels where ``shown`` is false. Images left with none are dropped."""
        hidden = [np.where(s, a, -1) for s, a in zip(shown, self.labels, strict=True)]
        kept = [i for i, array in enumerate(hidden) if array.max() >= 0]
        instances = self.instances and [np.where(shown[i], self.instances[i], -1) for i in kept]
        images, labels = [self.images[i] for i in kept], [hidden[i] for i in kept]
        return replace(self, images=images, labels=labels, instances=instances)

    def renumbered(self, present: NDArray[np.bool_]) -> Self:
        """Number only the ``present`` classes, which must be all that the labels hold."""
        numbers = np.append(np.cumsum(present) - 1, -1).astype(np.int32)
        return replace(
            self, labels=[numbers[a] for a in self.labels], classes=self.classes[present]
        )

    def in_geometry(self, geometry: Geometry | None) -> Self:
        """Turn and resample any image that differs from a geometry, together with its labels."""
        images, labels = list(self.images), list(self.labels)
        instances = self.instances and list(self.instances)
        for index, image in enumerate(self.images):
            if geometry and (transform := geometry.transform(image)):
                images[index] = transform.image(image)
                for arrays in filter(None, (labels, instances)):
                    arrays[index] = transform.labels(arrays[index])
        return replace(self, images=images, labels=labels, instances=instances)

    def without_padding(self) -> Self | None:
        """Mask the images' padding. Give ``None`` if some is labelled, and so is to be learned."""
        images = []
        for image, labels in zip(self.images, self.labels, strict=True):
            if padding := Padding.of(image, labels >= (1 if self.instances else 0)):
                image = padding.masked(image)
            elif Padding.of(image):
                return None
            images.append(image)
        return replace(self, images=images).only(list(map(_inside, images)))

    def teach(self, potential: BasePotential) -> None:
        """Fit a potential in place."""
        if self.instances is None:
            potential.check_classes(self.classes)
            potential.fit(list(self.images), [array.copy() for array in self.labels])
        else:
            potential.fit_instances(list(self.images), [array.copy() for array in self.instances])


def _number(pair: LabelledImage, values: NDArray[Any]) -> NDArray[np.int32]:
    return np.where(pair.known, np.searchsorted(values, pair.values), -1).astype(np.int32)


def _number_instances(pair: LabelledImage) -> NDArray[np.int32]:
    from skimage.measure import label

    values = np.union1d(pair.values[pair.known], np.zeros(1, pair.values.dtype))
    if values[0] < 0:
        raise InputError(
            f"Instances are numbered above 0, with 0 for the background, but one is {values[0]}. "
            f"If that means unknown, pass ignore={values[0]}."
        )
    objects = np.where(np.isin(pair.values, values), pair.values, 0)
    if len(values) == 2:  # A mask, whose objects all have one value.
        return np.where(pair.known, label(objects, connectivity=1), -1).astype(np.int32)
    if (parts := label(objects).max()) > _MOST_PARTS * (len(values) - 1):
        raise InputError(
            f"The labels have {len(values) - 1} values in {parts:,} separate parts, so they do not "
            "number objects. For marks, pass --label-kind classes --ignore 0 "
            "(label_kind='classes', ignore=0 in Python)."
        )
    return _number(pair, values)


def _as_signed(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.max() >= 2**63:
        raise InputError(f"The label {values.max()} is too large. Keep labels below 2**63.")
    return values.astype(np.int64)


_MAX_FOLDS = 3
_SMALLEST_BLOCK = 2
# Blocks are small enough once each class has this share of its pixels in either fold.
_FAIR_SHARE = 0.15


class Fold(NamedTuple):
    """What the potentials are fitted on, and what the weights are then learned on.

    ``present`` marks the classes that ``seen`` has. ``held_out`` holds no other, since potentials
    that were fitted on everything will never meet a class that they do not know.
    """

    seen: TrainingSet
    held_out: TrainingSet
    present: NDArray[np.bool_]


def make_folds(data: TrainingSet) -> list[Fold]:
    """Hold out whole images; or blocks, if there is one image or the images share few classes."""
    count = min(len(data.images), _MAX_FOLDS)
    folds = list(_folds(data, [index % count for index in range(len(data.images))], count))
    if 2 * sum(fold.held_out.counts.sum() for fold in folds) >= data.counts.sum():
        return folds
    return list(_folds(data, _checkerboards(data), 2))


def _folds(data: TrainingSet, owners: list[Any], count: int) -> Iterator[Fold]:
    """``owners`` gives the fold of each image, or of each of its pixels."""
    for fold in range(count):
        seen = data.only([owner != fold for owner in owners])
        if not seen.images or (present := np.any(seen.counts, axis=0)).sum() < 2:
            continue
        shown = [(owner == fold) & present[a] for owner, a in zip(owners, data.labels, strict=True)]
        if (held_out := data.only(shown)).images:
            yield Fold(seen.renumbered(present), held_out, present)


def _checkerboards(data: TrainingSet) -> list[NDArray[np.uint8]]:
    """Choose the largest blocks that give both folds a fair share of every class."""
    totals = data.counts.sum(axis=0)
    # An uneven count keeps the blocks' edges off an image's middle, where borders often lie.
    side = max(max(np.multiply(image.shape, image.steps)) for image in data.images) / 3.7
    best: list[NDArray[np.uint8]] = []
    fairest = -1.0
    while not best or side >= _SMALLEST_BLOCK:
        boards = [checkerboard(i.shape, [side / step for step in i.steps], 2) for i in data.images]
        share = data.only([board == 0 for board in boards]).counts.sum(axis=0) / totals
        fairness = np.minimum(np.minimum(share, 1 - share), _FAIR_SHARE)
        # Finer blocks leak more, so they must be clearly fairer to be chosen.
        if (score := fairness.mean() / _FAIR_SHARE) > fairest + 0.1:
            best, fairest = boards, score
        if fairest > 0.9:
            break
        side /= 2
    return best
