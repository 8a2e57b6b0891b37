"""``graphseg train``: fit a model to labelled images, and save it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import InputError
from .common import (
    check_plot_name,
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

_LISTS = ("--images", "--labels", "--mask")


class _ListsCommand(click.Command):
    """Lets an option take several files in a row, as a shell's wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        option = None
        for arg in args:
            if arg.startswith("-"):
                name = arg.partition("=")[0]
                option = name if name in _LISTS else None
            elif option and spelt_out[-1] != option:
                spelt_out.append(option)
            spelt_out.append(arg)
        return super().parse_args(ctx, spelt_out)


@click.command("train", cls=_ListsCommand)
@click.argument("source", metavar="MODEL")
@click.option("--images", multiple=True, required=True, metavar="FILE...", help="The images.")
@click.option("--labels", multiple=True, required=True, metavar="FILE...", help="Their labels.")
@click.option("--mask", "masks", multiple=True, metavar="FILE...", help="One each, or one for all.")
@click.option(
    "--ignore", multiple=True, type=int, metavar="VALUE", help="A label that means unknown."
)
@click.option(
    "--label-kind",
    type=click.Choice(["classes", "instances"]),
    help="What the labels number; by default as the model says.",
)
@click.option("-o", "--output", required=True, metavar="OUT.gseg", help="The model to write.")
@click.option("--plot", metavar="PNG", help="Draw the learning curve.")
@set_option
@spacing_option
@selection_options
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
    from ..io.reading import read_labels, read_mask
    from ..io.writing import check_outputs
    from ..model.loading import load_model
    from .label_colors import read_classes

    if Path(output).suffix.lower() != ".gseg":
        raise InputError(f"A model's file name ends in .gseg, and {output} does not.")
    check_plot_name(plot)
    labels = _paired(images, labels, "--labels")
    masks = masks and _paired(
        images, [*masks] * len(images) if len(masks) == 1 else masks, "--mask"
    )
    check_outputs([output, plot], [source, *images, *labels, *masks], overwrite)
    model = load_model(source).set_params(**settings)
    if plot and model.learner is None:
        raise InputError("This model has no learner, so it has no learning curve. Omit --plot.")
    read = [read_input(name, **reading) for name in images]
    if (label_kind or model.label_kind) == "classes":
        arrays, colors = read_classes(labels, read, model)
    else:
        arrays, colors = [read_labels(*pair) for pair in zip(labels, read, strict=True)], {}
    model.fit(
        read,
        arrays,
        masks=[read_mask(name, like=image) for name, image in zip(masks, read, strict=False)]
        or None,
        ignore=ignore,
        label_kind=label_kind,
    )
    model.save(output, overwrite=overwrite)
    _report(model, colors, output, as_json)
    if plot:
        from ..plot.learning import learning_curve

        save_plot(partial(learning_curve, model), plot)


def _paired(images: Sequence[str], others: Sequence[str], option: str) -> Sequence[str]:
    """Give the other files in the order of their images."""
    if len(others) != len(images):
        raise InputError(
            f"There are {len(images)} images, but {len(others)} files after {option}. "
            "Give one for each image."
        )
    by_stem, stems = {Path(name).stem: name for name in others}, [Path(n).stem for n in images]
    return [by_stem[stem] for stem in stems] if sorted(by_stem) == sorted(stems) else others


def _report(model: "Model", colors: dict[int, str], output: str, as_json: bool) -> None:
    import numpy as np

    weights = model.weights_
    if as_json:
        curve = model.curve_ and vars(model.curve_)
        facts = {"output": output, "classes": model.classes_, "colors": colors}
        print_json({**facts, "weights": weights, "curve": curve})
        return
    named = (f"{value} ({colors[value]})" if colors else str(value) for value in model.classes_)
    click.echo(f"Classes: {', '.join(named)}")
    for name, weight in weights.items():
        low, high, size = np.min(weight), np.max(weight), np.size(weight)
        span = f"{size} weights, from {low:.3g} to {high:.3g}" if size > 1 else f"{high:.3g}"
        click.echo(f"  {name}: {span}")
    if model.curve_:
        click.echo(f"Learning: {model.curve_}")
    click.echo(f"Wrote {output}")
