"""``graphseg evaluate``: score labels against the truth."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import InputError
from .common import (
    ListsCommand,
    check_plot_name,
    json_option,
    open_input,
    overwrite_option,
    print_json,
    read_input,
    save_figure,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..core.image import Image
    from ..metrics import ClassScores, InstanceScores


@click.command("evaluate", cls=ListsCommand)
@click.argument("files", metavar="PREDICTION TRUTH", nargs=-1, required=True)
@click.option(
    "--truth",
    "truths",
    multiple=True,
    metavar="FILE...",
    help="The true labels, for several predictions.",
)
@click.option("--instances", is_flag=True, help="Score separate objects, not classes.")
@click.option("--ignore", type=int, metavar="VALUE", help="Skip pixels with this true label.")
@click.option("--match", is_flag=True, help="Pair the classes by their overlap, not by value.")
@click.option("--time", type=int, metavar="T", help="The time point, from 0.")
@click.option("--table", metavar="CSV", help="Write a row of scores for each pair.")
@click.option("--plot", metavar="PNG", help="Draw the predicted outlines and the true ones.")
@click.option("--image", metavar="FILE", help="The image to draw them on.")
@overwrite_option
@json_option
def command(
    files: Sequence[str],
    truths: Sequence[str],
    instances: bool,
    ignore: int | None,
    match: bool,
    time: int | None,
    table: str | None,
    plot: str | None,
    image: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score the label file PREDICTION against the label file TRUTH.

    Classes get accuracy, IoU and Dice. With --instances, 0 is background and each other value one
    object; they get foreground IoU, F1 at IoU 0.5, SEG, and counts of each kind of error.

    Many pairs get their mean and its standard error. Give two folders, or:

    \b
    graphseg evaluate found/*.tif --truth truth/*.tif
    """
    from ..io.writing import check_outputs, check_suffix, write_table
    from ..metrics import class_scores, instance_scores

    if instances and (match or ignore == 0):
        raise InputError(
            "--instances pairs objects itself and needs the background, 0: drop "
            f"{'--match' if match else '--ignore 0'}."
        )
    pairs, are_many = _pairs(files, truths)
    if plot and are_many:
        raise InputError("--plot draws one pair. Drop it, or name one prediction and its truth.")
    check_plot_name(plot)
    check_suffix(table, (".csv",))
    check_outputs([plot, table], [*(name for pair in pairs for name in pair), image], overwrite)
    shown = read_input(image, time=time) if image else None
    scores: list[Any] = []
    for prediction, truth in pairs:
        found, true, grid = _read_pair(prediction, truth, shown, instances, ignore, time)
        try:
            scores.append(
                instance_scores(found, true, ignore=ignore)
                if instances
                else class_scores(found, true, ignore=ignore, match=match)
            )
        except InputError as error:
            raise InputError(f"{prediction}: {error}") from error
    rows = [
        {"prediction": p, "truth": t} | asdict(s) for (p, t), s in zip(pairs, scores, strict=True)
    ]
    if table:
        write_table(table, _as_table(rows), overwrite=overwrite)
    if plot:
        save_figure(_draw(shown, found, true, grid), plot, overwrite)
    if are_many:
        _print_means(rows, as_json)
    elif as_json:
        print_json(asdict(scores[0]))
    else:
        click.echo(_instance_lines(scores[0]) if instances else _class_lines(scores[0]))


def _pairs(files: Sequence[str], truths: Sequence[str]) -> tuple[list[tuple[str, str]], bool]:
    """Give each prediction with its truth, and whether they are a set and not one pair."""
    from .label_files import paired

    if not truths and len(files) == 2:
        if not any(map(_holds_separate_images, files)):
            return [(files[0], files[1])], False
        return _pairs_in_folders(*map(Path, files)), True
    if not truths:
        # The predictions' paths are alike but for numbers and wells, and so are the truths'.
        kinds = [
            re.sub(r"[A-Z]?\d+", "", name)
            if Path(name).parent == Path(files[-1]).parent == Path(files[0]).parent
            else Path(name).parent
            for name in files
        ]
        truths = [name for name, kind in zip(files, kinds, strict=True) if kind != kinds[0]]
        if len(set(kinds)) != 2 or 2 * len(truths) != len(files):
            raise InputError(
                "Give a prediction and its truth; or predictions, --truth, and theirs."
            )
        files = [name for name in files if name not in truths]
    return list(zip(files, paired(files, truths, "prediction", "--truth"), strict=True)), True


def _holds_separate_images(name: str) -> bool:
    from ..io.imagefile import ImageFile
    from ..io.registry import SLICES, format_to_read, holds_outlines

    if not Path(name).is_dir() or format_to_read(Path(name)) is not SLICES:
        return False
    if any(map(holds_outlines, Path(name).iterdir())):
        return True
    try:
        return ImageFile(name).stored.length("T") > 1
    except InputError:
        return True


def _pairs_in_folders(predictions: Path, truths: Path) -> list[tuple[str, str]]:
    from ..io.formats.stacks import natural_order
    from ..io.registry import named_format, visible_files
    from .label_files import case_name, paired

    if not (predictions.is_dir() and truths.is_dir()):
        raise InputError("A folder of separate images is scored against a folder, not a volume.")
    found, true = (
        [str(p) for p in sorted(filter(named_format, visible_files(folder)), key=natural_order)]
        for folder in (predictions, truths)
    )
    cases = set(map(case_name, true))
    if len(matched := [name for name in found if case_name(name) in cases]) == len(true):
        found = matched  # The folder may hold plots too.
    if len(found) != len(true) or not found:
        shared = cases.intersection(map(case_name, found))
        lone = [name for name in (*found, *true) if case_name(name) not in shared][:3]
        raise InputError(
            f"{predictions} holds {len(found)} label files and {truths} {len(true)}. Each needs a "
            f"partner of its name{', which is missing for ' * bool(lone)}{', '.join(lone)}."
        )
    return list(zip(found, paired(found, true, "prediction", "--truth"), strict=True))


def _read_pair(
    prediction: str,
    truth: str,
    image: "Image | None",
    instances: bool,
    ignore: int | None,
    time: int | None,
) -> tuple["NDArray[Any]", "NDArray[Any]", "Image | None"]:
    """Read both on one grid, which outlines take from the other file or from the image."""
    from ..io.reading import read_labels
    from ..io.registry import holds_outlines
    from .label_files import as_objects, read_class_file

    rasters = [name for name in (truth, prediction) if not holds_outlines(name)]
    grid = open_input(rasters[0], time=time).outline if rasters else image
    read = read_labels if instances else read_class_file
    found, true = read(prediction, grid), read(truth, grid)
    if instances:
        found, true = (
            as_objects(found, prediction),
            true if ignore is not None else as_objects(true, truth),
        )
    return found, true, grid


def _as_table(rows: list[dict[str, Any]]) -> Any:
    import pandas

    return pandas.json_normalize(
        [{k: v for k, v in row.items() if k != "renamed"} for row in rows], sep="_"
    )


def _print_means(rows: list[dict[str, Any]], as_json: bool) -> None:
    """Print each pair's scores, their mean, and its standard error."""
    names = [name for name, value in rows[0].items() if isinstance(value, int | float)]
    table = _as_table(rows).set_index("prediction")[names].rename_axis(None)
    mean, error = table.mean(), table.sem()
    if as_json:
        print_json(mean.to_dict() | {"standard_error": error.to_dict(), "pairs": rows})
        return
    lines = table.astype(object)
    lines.loc["mean"], lines.loc["standard error"] = mean, error
    click.echo(lines.map(lambda n: f"{n:.3f}" if isinstance(n, float) else n).to_string())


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
    image: "Image | None", found: "NDArray[Any]", true: "NDArray[Any]", grid: "Image | None"
) -> Any:
    """Outline both on the image; without one, on the true foreground."""
    from matplotlib.figure import Figure

    from ..core.image import Image, as_image
    from ..plot.overlays import overlay, slices

    ground = as_image(
        image or Image(true > true.min(), spacing=grid.spacing if grid else None), shape=true.shape
    )
    figure = Figure(figsize=(12, 6), layout="constrained")
    panels = {"prediction": found, "truth": true}
    for ax, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        (slices if true.ndim == 3 else overlay)(ground, labels, ax=ax, alpha=0)
        ax.set_title(title)
    return figure
