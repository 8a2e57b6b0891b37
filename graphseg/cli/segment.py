"""``graphseg segment``: its options."""

from typing import Any

import click

from .common import (
    filter_options,
    json_option,
    overwrite_option,
    selection_options,
    set_option,
    spacing_option,
    world_option,
)

_COUNT = click.IntRange(min=1)


@click.command("segment")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("-m", "--model", metavar="MODEL", help="A ready model, a recipe or a .gseg file.")
@click.option("-o", "--output", metavar="OUT", help="The label file; for several images, a folder.")
@click.option("--classes", type=_COUNT, metavar="K", help="How many classes to find.")
@click.option(
    "--scribbles", metavar="FILE", multiple=True, help="Your marks of each class; 0 is unmarked."
)
@click.option("--mask", metavar="FILE", multiple=True, help="Segment only where this is not 0.")
@click.option(
    "--probabilities", metavar="FILE", multiple=True, help="Refine a classifier's output."
)
@click.option(
    "--seeds", metavar="FILE", multiple=True, help="Grow a cell from each of these labels."
)
@click.option("--engine", metavar="NAME", help="Replace the model's engine.")
@set_option
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="The random seed.")
@click.option(
    "--estimate",
    type=click.Choice(["once", "each"]),
    default="once",
    help="Estimate the settings once for all images and frames (the default), or for each.",
)
@spacing_option
@selection_options(all_times=True)
@click.option(
    "--channel-files", type=_COUNT, default=1, metavar="N", help="Each N files are one image."
)
@click.option("--track", is_flag=True, help="With --time all, keep each object's id.")
@filter_options
@click.option("--table", metavar="CSV", help="Write a row for each class or object.")
@click.option("--regions", is_flag=True, help="Give each connected region a row instead.")
@world_option
@click.option("--summary", metavar="CSV", help="Write a row for each image, and flag outliers.")
@click.option("--plot", metavar="PNG", help="Draw the image and the outlines of its labels.")
@click.option("--uncertainty", metavar="FILE", help="Write 1 - each label's probability.")
@click.option("--maps", metavar="FILE", help="Write each class's probability, a page for each.")
@click.option("--bias", metavar="FILE", help="Write the estimated bias field.")
@click.option("--mesh", metavar="VTK", help="Write the objects or classes as meshes for ParaView.")
@click.option("--record", metavar="JSON", help="Write the recipe, versions and seed of this run.")
@click.option("--format", "suffix", metavar="SUFFIX", help="A batch's label format, such as png.")
@overwrite_option
@click.option("--skip-existing", is_flag=True, help="Skip the outputs that are up to date.")
@click.option("--tile", type=_COUNT, metavar="N", help="Work in tiles, N pixels on a side.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the tiles on this Dask cluster.")
@click.option("--threads", type=_COUNT, metavar="N", help="How many cores to use; all by default.")
@json_option
def command(images: tuple[str, ...], channel_files: int, **options: Any) -> None:
    """Segment each IMAGE: a file, a folder of slices, channels as A+B, or sample:NAME.

    The default model is 'robust', or 'scribbles' with --scribbles, or 'refine' with
    --probabilities. For several images, -o, --plot, --uncertainty, --maps, --bias and --mesh name
    folders, and --mask, --scribbles, --probabilities and --seeds are given once, or once for each.
    """
    from .segmenting.batch import run
    from .segmenting.request import Request, joined_channels

    request = Request(joined_channels(images, channel_files), **options)
    click.get_current_context().exit(run(request))
