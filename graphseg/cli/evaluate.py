"""``graphseg evaluate``: score labels against the truth."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import InputError
from .common import check_plot_name, json_option, json_text, overwrite_option, save_figure

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..core.image import Image
    from ..metrics import ClassScores, InstanceScores


@click.command("evaluate")
@click.argument("prediction")
@click.argument("truth")
@click.option("--instances", is_flag=True, help="Score separate objects, not classes.")
@click.option("--ignore", type=int, metavar="VALUE", help="Leave out this value of the truth.")
@click.option("--match", is_flag=True, help="Pair the classes by their overlap, not by value.")
@click.option("--plot", metavar="PNG", help="Draw the predicted outlines and the true ones.")
@click.option("--image", metavar="FILE", help="The image to draw them on.")
@overwrite_option
@json_option
def command(
    prediction: str,
    truth: str,
    instances: bool,
    ignore: int | None,
    match: bool,
    plot: str | None,
    image: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score the label file PREDICTION against the label file TRUTH.

    Classes get accuracy, IoU and Dice. With --instances, 0 is background and each other value one
    object; they get foreground IoU, F1 at IoU 0.5, SEG, and counts of each kind of error.
    """
    from ..io.reading import read_image, read_labels
    from ..io.writing import check_outputs
    from ..metrics import class_scores, instance_scores

    if instances and (match or ignore == 0):
        raise InputError(
            "--instances pairs objects itself and needs the background, 0: drop "
            f"{'--match' if match else '--ignore 0'}."
        )
    check_plot_name(plot)
    check_outputs([plot], [name for name in (prediction, truth, image) if name], overwrite)
    grid = read_image(truth)
    found, true = read_labels(prediction, grid), read_labels(truth)
    scores: ClassScores | InstanceScores
    if instances:
        found, true = _as_objects(found, prediction), _as_objects(true, truth, ignore)
        scores = instance_scores(found, true, ignore=ignore)
        text = _instance_lines(scores)
    else:
        scores = class_scores(found, true, ignore=ignore, match=match)
        text = _class_lines(scores)
    if plot:
        _draw(plot, read_image(image) if image else None, found, true, grid)
    click.echo(json_text(asdict(scores)) if as_json else text)


def _as_objects(labels: "NDArray[Any]", name: str, ignore: int | None = None) -> "NDArray[Any]":
    """Read a black and white mask as its connected parts, and not as one object, number 255."""
    white = labels.max()
    if white not in (255, 65535) or ignore is not None or not (labels[labels != 0] == white).all():
        return labels
    from scipy.ndimage import label

    click.echo(f"{name} is black and white, so each connected part counts as an object.", err=True)
    return label(labels)[0]


def _instance_lines(scores: "InstanceScores") -> str:
    rows = {
        "foreground IoU": f"{scores.iou:.3f}",
        "F1 at IoU 0.5": f"{scores.f1:.3f}",
        "precision": f"{scores.precision:.3f}",
        "recall": f"{scores.recall:.3f}",
        "SEG": f"{scores.seg:.3f}",
        "count error": f"{scores.count_error} ({scores.n_predicted} found, {scores.n_true} true)",
        "merges": scores.merges,
        "splits": scores.splits,
        "misses": scores.misses,
        "spurious": scores.spurious,
    }
    return "\n".join(f"{name:<16}{value}" for name, value in rows.items())


def _class_lines(scores: "ClassScores") -> str:
    rows = [(value, scores.iou[value], scores.dice[value]) for value in scores.iou]
    lines = [
        f"accuracy {scores.accuracy:.3f}",
        f"{'class':<9}{'IoU':<7}Dice",
        *(
            f"{n:<9}{i:<7.3f}{d:.3f}"
            for n, i, d in [*rows, ("mean", scores.mean_iou, scores.mean_dice)]
        ),
    ]
    if scores.renamed:
        pairs = ", ".join(f"{old} as {new}" for old, new in scores.renamed.items())
        lines.append(f"The prediction's values were read as the truth's: {pairs}.")
    if _are_numbered_objects(scores):
        lines.append("If each value is one object and not a class, add --instances.")
    if 0 in scores.iou.values():
        lines.append("A class scores 0. If the files number classes differently, add --match.")
    return "\n".join(lines)


def _are_numbered_objects(scores: "ClassScores") -> bool:
    """Two numberings of the same objects have the background in common, and little else."""
    strangers = sum(iou < 0.1 for iou in scores.iou.values())
    return len(scores.iou) > 20 or (scores.iou.get(0, 0) > 0.5 and strangers > 1)


def _draw(
    path: str, image: "Image | None", found: "NDArray[Any]", true: "NDArray[Any]", grid: "Image"
) -> None:
    """Outline both on the image; without one, on the true foreground."""
    from matplotlib.figure import Figure

    from ..core.image import Image, as_image
    from ..plot.overlays import overlay, slices

    ground = as_image(image or Image(true > true.min(), spacing=grid.spacing), shape=true.shape)
    figure = Figure(figsize=(12, 6), layout="constrained")
    panels = {"prediction": found, "truth": true}
    for ax, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        (slices if true.ndim == 3 else overlay)(ground, labels, ax=ax, alpha=0)
        ax.set_title(title)
    save_figure(figure, path)
