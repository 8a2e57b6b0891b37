"""``graphseg train``: fit a model to labelled images, and save it."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import InputError
from .common import (
    ListsCommand,
    check_plot_name,
    input_paths,
    json_option,
    overwrite_option,
    print_json,
    read_input,
    save_plot,
    selection_options,
    set_option,
    spacing_option,
)

if TYPE_CHECKING:
    from ..model.model import Model


@click.command("train", cls=ListsCommand)
@click.argument("source", metavar="MODEL")
@click.option("--images", multiple=True, required=True, metavar="FILE...", help="The images.")
@click.option("--labels", multiple=True, required=True, metavar="FILE...", help="Their labels.")
@click.option(
    "--mask",
    "masks",
    multiple=True,
    metavar="FILE...",
    help="The pixels to use: a mask for each image, or one for all.",
)
@click.option(
    "--ignore", multiple=True, type=int, metavar="VALUE", help="A label that means unknown."
)
@click.option(
    "--label-kind",
    type=click.Choice(["classes", "instances"]),
    help="Whether label values are classes or separate objects; by default the model's choice.",
)
@click.option("-o", "--output", required=True, metavar="OUT.gseg", help="The model to write.")
@click.option("--plot", metavar="PNG", help="Draw the learning curve.")
@click.option("--no-holdout", is_flag=True, help="Skip the held-out score, and its training.")
@set_option
@spacing_option
@selection_options()
@overwrite_option
@json_option
def command(
    source: str,
    images: Sequence[str],
    labels: Sequence[str],
    masks: Sequence[str],
    ignore: Sequence[int],
    label_kind: str | None,
    output: str,
    plot: str | None,
    no_holdout: bool,
    settings: dict[str, Any],
    overwrite: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Fit MODEL, a ready model's name, a TOML recipe or a .gseg file, to labelled images.

    Labels and masks go with the images of the same names if all have one, and else in order.

    \b
    graphseg train texture --images a.png b.png --labels a_gt.png b_gt.png -o mine.gseg
    """
    from ..core.image import as_image
    from ..io.reading import read_labels, read_mask
    from ..io.writing import check_outputs
    from ..model.loading import load_model
    from .label_files import are_sparse_marks, paired, read_classes
    from .validation import held_out_scores

    if Path(output).suffix.lower() != ".gseg":
        raise InputError(f"A model's file name ends in .gseg, and {output} does not.")
    check_plot_name(plot)
    labels = paired(images, labels, "image", "--labels")
    masks = paired(images, masks, "image", "--mask") if len(masks) > 1 else [*masks] * len(images)
    inputs = [source, *(path for name in images for path in input_paths(name)), *labels, *masks]
    check_outputs([output, plot], inputs, overwrite)
    model = load_model(source).set_params(**settings)
    if plot and model.learner is None:
        raise InputError("This model has no learner, so it has no learning curve. Omit --plot.")
    read = [read_input(name, **reading) for name in images]
    if masks:
        read = [as_image(i, mask=read_mask(name, i)) for name, i in zip(masks, read, strict=True)]
    if (label_kind or model.label_kind) == "classes":
        arrays, colors = read_classes(labels, read, model)
        if not (ignore or model.ignore) and are_sparse_marks(read, arrays):
            raise InputError(
                "The labels look like strokes, with 0 where nothing is marked: pass --ignore 0. If "
                "0 is a class, ignore a value that does not occur, as with --ignore=-1."
            )
    else:
        arrays, colors = [read_labels(*pair) for pair in zip(labels, read, strict=True)], {}
    trained = copy(model).fit(read, arrays, ignore=ignore or None, label_kind=label_kind)
    trained.save(output, overwrite=overwrite)
    scores = None if no_holdout else held_out_scores(model, trained, read, arrays)
    _report(trained, colors, scores, output, as_json)
    if plot:
        from ..plot.learning import learning_curve

        save_plot(partial(learning_curve, trained), plot, overwrite)


def _report(
    model: "Model", colors: dict[int, str], scores: Any, output: str, as_json: bool
) -> None:
    import numpy as np

    weights = model.weights_
    if as_json:
        curve = model.curve_ and vars(model.curve_)
        facts = {"output": output, "classes": model.classes_, "colors": colors}
        print_json({**facts, "weights": weights, "curve": curve, "held_out": scores})
        return
    named = (f"{value} ({colors[value]})" if colors else str(value) for value in model.classes_)
    click.echo(f"Classes: {', '.join(named)}")
    for name, weight in weights.items():
        low, high, size = np.min(weight), np.max(weight), np.size(weight)
        span = f"{size} weights, from {low:.3g} to {high:.3g}" if size > 1 else f"{high:.3g}"
        click.echo(f"  {name}: {span}")
    if model.curve_:
        click.echo(f"Learning: {model.curve_}")
    if scores:
        click.echo(
            f"Held-out {scores['measure']}: {scores['trained']:.3f}, beside "
            f"{scores['untrained']:.3f} {scores['baseline']} (on {scores['on']})"
        )
    click.echo(f"Wrote {output}")
