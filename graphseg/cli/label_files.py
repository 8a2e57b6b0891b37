"""Label files on the command line: pairing them by name, and reading their classes or objects."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from ..core.labels import ranks
from ..io.reading import open_over, read_labels, read_outlines
from ..io.registry import holds_outlines, split_name
from ..io.scribbles import MAX_BRUSHES
from ..model.model import Model

_MOST_CLASSES, _MOST_PARTS = 16, 10
_GRAY = np.int32(0x010101)
_ROLE_WORDS = re.compile(
    r"(?<![a-z])(labels?|masks?|marks|truth|true|gt|seg|pred|prediction|found|images?|img)(?![a-z])"
)


def case_name(path: str | Path) -> str:
    """Give what an image's name shares with those of its labels.

    Examples
    --------
    >>> case_name("out/A01_labels.tif"), case_name("gt/mask_a1.nii.gz")
    ('a1', 'a1')
    """
    stem = re.sub(r"(?<!\d)0+(?=\d)", "", split_name(path)[0].casefold())
    return "_".join(re.findall(r"[^\W_]+", _ROLE_WORDS.sub("", stem)))


def paired(leaders: Sequence[str], others: Sequence[str], what: str, option: str) -> list[str]:
    """Order the other files as the leaders: by name if all have a match, and else as given."""
    if len(others) != len(leaders):
        raise InputError(
            f"There are {len(leaders)} {what}s, but {len(others)} files after {option}. "
            f"Give one for each {what}."
        )
    by_case, cases = {case_name(name): name for name in others}, list(map(case_name, leaders))
    if sorted(by_case) == sorted(cases):
        return [by_case[case] for case in cases]
    for leader, other, case in zip(leaders, others, cases, strict=True):
        if case != case_name(other) and case in by_case and len(by_case) > 1:
            raise InputError(
                f"In order, {leader} would go with {other}, and by name with {by_case[case]}. "
                f"Give one file after {option} for each {what}, under the same name."
            )
    _check_numbered_alike(leaders, others, f"Give one file after {option} for each {what}")
    return list(others)


def _check_numbered_alike(leaders: Sequence[str], others: Sequence[str], remedy: str) -> None:
    """Refuse an order in which some numbered files meet their namesakes, and some do not."""
    digits = re.compile(r"\d+").findall
    pairs = [p for p in zip(leaders, others, strict=True) if all(map(digits, map(case_name, p)))]
    for key in case_name, lambda name: digits(case_name(name)):
        odd = [(one, other) for one, other in pairs if key(one) != key(other)]
        if 0 < len(odd) < len(pairs):
            raise InputError(
                f"In order, {odd[0][0]} would go with {odd[0][1]}, though other files go with "
                f"their namesakes. {remedy}, under the same name."
            )


def as_objects(labels: NDArray[Any], name: str, of_ones: bool = False) -> NDArray[Any]:
    """Read a black and white mask as its connected parts, and not as one object, number 255."""
    white = labels.max()
    if white not in (255, 65535, *[1] * of_ones) or not (labels[labels != 0] == white).all():
        return labels
    from scipy.ndimage import label

    parts, count = label(labels)
    if count > 1:
        click.echo(
            f"{name} is black and white, so each connected part counts as an object.", err=True
        )
    return parts


def check_not_an_image(labels: NDArray[Any], name: str) -> None:
    """Refuse many values that are each scattered in specks, as gray levels are."""
    from skimage.measure import label

    values = len(ranks(labels)[0])
    if values > _MOST_CLASSES and label(labels, return_num=True)[1] > _MOST_PARTS * values:
        raise InputError(
            f"{name} looks like an image, not labels: its {values:,} values are scattered in "
            "specks. Name the image first, and then its labels."
        )


def read_class_file(name: str, like: Image | None) -> NDArray[Any]:
    """Read labels whose values are classes. Outlines go by the names of theirs."""
    return read_outlines(name, like, True)[0] if holds_outlines(name) else read_labels(name, like)


def are_sparse_marks(images: Sequence[Image], labels: Sequence[NDArray[Any]]) -> bool:
    """Tell strokes on 0 from classes on a background: a stroke looks like the 0 around it."""
    from scipy.ndimage import binary_dilation

    alike: dict[int, list[bool]] = {}
    for image, values in zip(images, labels, strict=True):
        if np.count_nonzero(values) > values.size / 2:
            return False
        for value in np.unique(values[values != 0])[:MAX_BRUSHES].tolist():
            around = binary_dilation(values == value, iterations=2) & (values == 0)
            if around.any():
                own, near = image.values[values == value], image.values[around]
                spread = np.maximum(own.std(axis=0), near.std(axis=0))
                shift = np.abs(
                    [own.mean(axis=0) - near.mean(axis=0), own.std(axis=0) - near.std(axis=0)]
                )
                alike.setdefault(value, []).append(bool((shift <= spread / 2).all()))
    return len(alike) > 1 and np.mean([np.mean(own) for own in alike.values()]) >= 0.5


def read_classes(
    names: Sequence[str], images: Sequence[Image], model: Model
) -> tuple[list[NDArray[Any]], dict[int, str]]:
    """Give each file's classes; and their colours as ``#rrggbb``, or their outlines' names.

    Black and transparent are 0. The rest count from 1 in the order of scribbles, over all files.
    """
    if any(map(holds_outlines, names)):
        return _read_outlined_classes(names, images, model)
    pairs = list(zip(names, images, strict=True))
    arrays = [read_labels(name, image) for name, image in pairs]
    files = [open_over(name, image) for name, image in pairs]
    rgb = [
        f.stored.length("S") > 2 or a.dtype == np.int32 != f.stored.dtype
        for f, a in zip(files, arrays, strict=True)
    ]
    # Only colours are widened to 0xRRGGBB. Grays keep the file's own type.
    colored = [
        is_rgb and a.dtype != f.stored.dtype
        for is_rgb, a, f in zip(rgb, arrays, files, strict=True)
    ]
    if not any(colored):
        return arrays, {}
    if not all(rgb):
        raise InputError(
            f"{names[colored.index(True)]} holds colours and {names[rgb.index(False)]} numbers, "
            "so their classes cannot be matched. Save all the labels in the same way."
        )
    arrays = [a if is_color else a * _GRAY for a, is_color in zip(arrays, colored, strict=True)]
    codes = np.unique(np.concatenate([[0], *map(np.unique, arrays)]))
    if len(codes) - 1 > MAX_BRUSHES:
        raise InputError(
            f"The labels hold {len(codes):,} colours, and the limit is {MAX_BRUSHES} classes. "
            "Paint without antialiasing; or if they are objects, pass --label-kind instances."
        )
    places = [np.searchsorted(codes, array) for array in arrays]
    return _numbered(places, [f"#{code:06x}" for code in codes], images, model)


def _read_outlined_classes(
    names: Sequence[str], images: Sequence[Image], model: Model
) -> tuple[list[NDArray[Any]], dict[int, str]]:
    if not all(map(holds_outlines, names)):
        raise InputError(
            "Some label files are outlines and some are not. Save all in the same way."
        )
    read = [read_outlines(name, image, True) for name, image in zip(names, images, strict=True)]
    if not any(kinds for _, kinds in read):
        return [labels for labels, _ in read], {}
    classes = ["outside", *sorted({kind for _, kinds in read for kind in kinds.values()})]
    places = []
    for name, (labels, kinds) in zip(names, read, strict=True):
        if set(np.unique(labels)) - {0, *kinds}:
            raise InputError(
                f"{name} has outlines with no class, and the others have. Give each one."
            )
        places.append(np.array([0, *(classes.index(kind, 1) for kind in kinds.values())])[labels])
    return _numbered(places, classes, images, model)


def _numbered(
    places: list[NDArray[Any]], classes: list[str], images: Sequence[Image], model: Model
) -> tuple[list[NDArray[Any]], dict[int, str]]:
    """Keep the classes' order, but put the background first for a model that needs it there."""
    numbers = np.arange(len(classes), dtype=np.min_scalar_type(len(classes)))
    if any(potential.background_first for potential in model.pipeline().potentials.values()):
        background = _least_on_objects(places, len(classes), images, model)
        numbers[1:background] += 1
        numbers[background] = 1
    legend = dict(sorted(zip(numbers.tolist(), classes, strict=True)))
    return [numbers[place] for place in places], legend


def _least_on_objects(
    marks: Sequence[NDArray[Any]], count: int, images: Sequence[Image], model: Model
) -> int:
    """Find the class that lies least on the objects that the model finds before training."""
    covered, total = np.zeros(count), np.zeros(count)
    for array, image in zip(marks, images, strict=True):
        covered += np.bincount(array[model.predict(image) > 0], minlength=count)
        total += np.bincount(array.ravel(), minlength=count)
    return 1 + int(np.argmin(covered[1:] / total[1:]))
