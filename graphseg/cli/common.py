"""Options, inputs, figures and printing that several commands share."""

import json
import math
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.atomic import atomic_path
from ..core.errors import InputError

if TYPE_CHECKING:
    from ..core.image import Image
    from ..io.imagefile import ImageFile

SAMPLE_PREFIX = "sample:"


def _parse_spacing(_: Any, __: Any, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(float(length) for length in text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not numbers like 2,0.5,0.5.") from None


def _parse_settings(_: Any, __: Any, settings: Iterable[str]) -> dict[str, Any]:
    """Turn ``smooth.weight=3`` into ``{"smooth__weight": 3}``, as `Model.set_params` takes it."""
    parsed = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{setting!r} is not KEY=VALUE, such as smooth.weight=2.")
        parsed[key.strip().replace(".", "__")] = _parse_value(text.strip())
    return parsed


def _parse_value(text: str) -> Any:
    """Read a value as a recipe would, except that a word needs no quotes."""
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[text.lower()]
    try:
        return tomllib.loads(f"value = {'0' + text if text.startswith('.') else text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and only that.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
set_option = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_settings,
    help="Change a parameter of the model, such as smooth.weight=2. May be repeated.",
)
spacing_option = click.option(
    "--spacing", metavar="Z,Y,X", callback=_parse_spacing, help="Replace the file's pixel size."
)


def selection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options ``time``, ``series``, ``channel`` and ``axes``, for `open_input`."""
    options = [
        click.option("--time", type=int, metavar="T", help="The time point, from 0."),
        click.option("--series", "--variable", metavar="NAME", help="The series or variable."),
        click.option("--channel", type=int, metavar="C", help="Use one channel, from 0."),
        click.option("--axes", metavar="LETTERS", help="Name the stored axes, such as ZCYX."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def open_input(name: str, **selection: Any) -> "ImageFile":
    """Open a file, or ``sample:NAME``, without reading its pixels."""
    from ..io.imagefile import ImageFile, Selection
    from ..samples import sample_path

    if not name:
        raise InputError("An input's name is empty. Give a path.")
    if not name.startswith(SAMPLE_PREFIX):
        return ImageFile(name, Selection(**selection))
    file = ImageFile(sample_path(name.removeprefix(SAMPLE_PREFIX)), Selection(**selection))
    file.name = name
    return file


def read_input(name: str, spacing: tuple[float, ...] | None = None, **selection: Any) -> "Image":
    """Read a file, or ``sample:NAME``."""
    return open_input(name, spacing=spacing, **selection).read()


def print_json(document: Any) -> None:
    """Print strict JSON. Arrays become lists, and NaN and infinity become null."""
    click.echo(json_text(document))


def json_text(document: Any, indent: int | None = None) -> str:
    """Give what `print_json` prints."""
    return json.dumps(_plain(document), allow_nan=False, default=str, indent=indent)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def check_plot_name(path: str | None) -> None:
    """Refuse a name that says no format of picture."""
    from ..io.writing import check_suffix

    check_suffix(path, PLOT_SUFFIXES)


def save_plot(draw: Callable[[Any], object], path: str) -> None:
    """Write what ``draw(ax)`` draws, with no window and no change to pyplot's state."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(figure.subplots())
    save_figure(figure, path)


def save_figure(figure: Any, path: str) -> None:
    """Write a matplotlib figure, whole or not at all, in the format of the path's suffix."""
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower(), dpi=120)
