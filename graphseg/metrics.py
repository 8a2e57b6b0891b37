"""Score labels against the truth: as classes, or as separate objects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .core.checks import as_integer_array, check_shape
from .core.errors import InputError
from .core.labels import Overlaps, overlaps

__all__ = ["ClassScores", "InstanceScores", "class_scores", "instance_scores"]

# The ways in which a two-class mask is saved: its background, then its object.
_MASK_VALUES = ((0, 1), (0, 255), (0, 65535), (1, 2))


@dataclass(frozen=True)
class ClassScores:
    """How well each pixel's class was predicted.

    Attributes
    ----------
    accuracy : float
        The share of pixels that are right.
    iou, dice : dict
        For each class of the truth or the prediction, intersection over union, and Dice's score.
    mean_iou, mean_dice : float
        Their means over those classes.
    renamed : dict
        The predicted values that were read as other values of the truth.
    """

    accuracy: float
    iou: dict[int, float]
    dice: dict[int, float]
    mean_iou: float
    mean_dice: float
    renamed: dict[int, int]


@dataclass(frozen=True)
class InstanceScores:
    """How well separate objects were found. A score with nothing to get wrong is 1.

    Attributes
    ----------
    iou : float
        Intersection over union of the two foregrounds.
    f1, precision, recall : float
        Of objects matched one to one, at an IoU of 0.5 or more.
    seg : float
        The Cell Tracking Challenge's measure: each true object's IoU with the predicted one that
        covers over half of it, or else 0, averaged.
    n_true, n_predicted, count_error : int
        The numbers of objects, and their absolute difference.
    merges : int
        True objects that lie mostly in the same predicted object as another does.
    splits : int
        True objects that hold most of two or more predicted ones.
    misses, spurious : int
        True objects, and predicted ones, that lie mostly on the other image's background.
    """

    iou: float
    f1: float
    precision: float
    recall: float
    seg: float
    n_true: int
    n_predicted: int
    count_error: int
    merges: int
    splits: int
    misses: int
    spurious: int


def class_scores(
    prediction: ArrayLike, truth: ArrayLike, *, ignore: int | None = None, match: bool = False
) -> ClassScores:
    """Score a prediction of each pixel's class.

    Two-class masks that were saved differently, as 0/1, 0/255 or 1/2, are paired low with low and
    high with high. ``renamed`` then says so.

    Parameters
    ----------
    prediction, truth : array_like of int
        Label images of one shape.
    ignore : int, optional
        A value of the truth whose pixels do not count.
    match : bool, optional
        Pair the predicted classes with the true ones so that most pixels agree, as suits an
        unsupervised result.

    Returns
    -------
    scores : ClassScores
        For a class with the predicted pixels P and the true ones T, IoU is ``|P ∩ T| / |P ∪ T|``,
        and Dice's score ``2 |P ∩ T| / (|P| + |T|)``.

    Examples
    --------
    >>> scores = class_scores([1, 1, 2, 2], [0, 255, 255, 255])
    >>> scores.accuracy, scores.dice[255], scores.renamed
    (0.75, 0.8, {1: 0, 2: 255})
    """
    true, predicted, pixels = table = _compare(prediction, truth, ignore)
    pairing = _best_pairing(table) if match else _mask_pairing(table)
    predicted = np.array([pairing.get(value, value) for value in predicted.tolist()])
    classes, places = np.unique([true, predicted], return_inverse=True)
    right = np.bincount(places[0], pixels * (true == predicted), len(classes))
    both = np.bincount(places.ravel(), np.tile(pixels, 2))
    iou, dice = right / (both - right), 2 * right / both
    return ClassScores(
        accuracy=float(right.sum() / pixels.sum()),
        iou=dict(zip(classes.tolist(), iou.tolist(), strict=True)),
        dice=dict(zip(classes.tolist(), dice.tolist(), strict=True)),
        mean_iou=float(iou.mean()),
        mean_dice=float(dice.mean()),
        renamed={old: new for old, new in pairing.items() if old != new},
    )


def instance_scores(
    prediction: ArrayLike, truth: ArrayLike, *, ignore: int | None = None
) -> InstanceScores:
    """Score a prediction of separate objects.

    Parameters
    ----------
    prediction, truth : array_like of int
        Label images of one shape: 0 is background, and each value above it one object.
    ignore : int, optional
        A value of the truth whose pixels do not count.

    Returns
    -------
    scores : InstanceScores
        With M matched objects, F1 is ``2 M / (n_true + n_predicted)``.

    Examples
    --------
    >>> scores = instance_scores([1, 1, 1, 1, 0], [1, 1, 1, 2, 0])
    >>> round(scores.f1, 2), scores.seg, scores.merges
    (0.67, 0.5, 2)

    References
    ----------
    M. Maška et al., "A benchmark for comparison of cell tracking algorithms", Bioinformatics 30,
    2014.
    """
    true, predicted, pixels = _compare(prediction, truth, ignore)
    true_size, predicted_size = _totals(true, pixels), _totals(predicted, pixels)
    in_true, in_predicted = true > 0, predicted > 0
    in_both = in_true & in_predicted
    iou = pixels / (true_size + predicted_size - pixels)
    most_of_true, most_of_predicted = 2 * pixels > true_size, 2 * pixels > predicted_size
    n_true, n_predicted = _distinct(true[in_true]), _distinct(predicted[in_predicted])
    # Two exact halves of an object both reach 0.5, and only one of them may count.
    good = in_both & (iou >= 0.5)
    matched = _distinct(true[good]) + _distinct(predicted[good]) - int(good.sum())
    return InstanceScores(
        iou=_share(pixels[in_both].sum(), pixels[in_true | in_predicted].sum()),
        f1=_share(2 * matched, n_true + n_predicted),
        precision=_share(matched, n_predicted),
        recall=_share(matched, n_true),
        seg=_share(iou[in_both & most_of_true].sum(), n_true or n_predicted),
        n_true=n_true,
        n_predicted=n_predicted,
        count_error=abs(n_true - n_predicted),
        merges=int(_repeats(predicted[in_both & most_of_true]).sum()),
        splits=len(_repeats(true[in_both & most_of_predicted])),
        misses=int(np.sum(in_true & ~in_predicted & most_of_true)),
        spurious=int(np.sum(in_predicted & ~in_true & most_of_predicted)),
    )


def _compare(prediction: ArrayLike, truth: ArrayLike, ignore: int | None) -> Overlaps:
    """Give the overlaps of the true values, first, with the predicted ones."""
    predicted = as_integer_array(prediction, "The prediction")
    true = as_integer_array(truth, "The truth")
    check_shape(predicted, true.shape, "The prediction", "the truth")
    table = overlaps(true, predicted)
    if ignore is not None:
        table = Overlaps(*(column[table.first != ignore] for column in table))
    if not table.pixels.size:
        raise InputError("No pixel is left to score: the truth is empty, or all of it is ignored.")
    return table


def _mask_pairing(table: Overlaps) -> dict[int, int]:
    """Pair the values of two-class masks that were saved in different ways."""
    true, predicted = set(table.first.tolist()), set(table.second.tolist())
    if true <= predicted or predicted <= true:
        return {}
    ours, theirs = (
        [way for way in _MASK_VALUES if values <= set(way)] for values in (predicted, true)
    )
    if set(ours) & set(theirs):
        return {}
    if ours and theirs:
        # A lone 1 is an object as 0/1 and the background as 1/2, which is how graphseg writes it.
        return dict(zip(ours[-1], theirs[-1], strict=True))
    if len(true) > 1 and not true & predicted:
        raise InputError(
            f"The prediction holds the values {_some(predicted)} and the truth {_some(true)}, so "
            "no pixel could be right. Pair the classes by their overlap with --match (match=True), "
            "or leave a value of the truth out with --ignore (ignore=)."
        )
    return {}


def _best_pairing(table: Overlaps) -> dict[int, int]:
    """Pair classes one to one. A predicted class left over gets a value that no true one has."""
    from scipy.optimize import linear_sum_assignment

    true, rows = np.unique(table.first, return_inverse=True)
    predicted, columns = np.unique(table.second, return_inverse=True)
    shared = np.zeros((len(true), len(predicted)))
    shared[rows, columns] = table.pixels
    names = true.max() + 1 + np.arange(len(predicted))
    rows, columns = linear_sum_assignment(shared, maximize=True)
    names[columns] = true[rows]
    return dict(zip(predicted.tolist(), names.tolist(), strict=True))


def _some(values: set[int]) -> str:
    return ", ".join(map(str, sorted(values)[:6])) + ("…" if len(values) > 6 else "")


def _totals(values: NDArray[np.int64], pixels: NDArray[np.int64]) -> NDArray[np.number]:
    """Give, for each row of the overlaps, the whole size of the object that it names."""
    places = np.unique(values, return_inverse=True)[1]
    return np.bincount(places, pixels)[places]


def _distinct(values: NDArray[np.int64]) -> int:
    return len(np.unique(values))


def _repeats(values: NDArray[np.int64]) -> NDArray[np.intp]:
    """Give the counts of the values that occur more than once."""
    counts = np.unique(values, return_counts=True)[1]
    return counts[counts > 1]


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 1.0
