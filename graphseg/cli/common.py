"""Options, inputs, figures and printing that several commands share."""

import json
import math
import tomllib
from collections.abc import Callable, Iterable
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.atomic import atomic_path
from ..core.errors import InputError

if TYPE_CHECKING:
    from ..core.image import Image
    from ..io.imagefile import ImageFile

SAMPLE_PREFIX = "sample:"
ALL_TIMES = "all"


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


world_option = click.option(
    "--world", is_flag=True, help="Give centroids and meshes in the file's world coordinates."
)


def _parse_time(all_times: bool, _: Any, __: Any, text: str | None) -> int | str | None:
    try:
        return text if text is None or (all_times and text == ALL_TIMES) else int(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number{', or all' * all_times}.") from None


def _together(*options: Callable[..., Any]) -> Callable[..., Any]:
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


def selection_options(all_times: bool = False) -> Callable[..., Any]:
    """Add the options ``time``, ``series``, ``channel`` and ``axes``, for `open_input`."""
    time_help = f"The time point, from 0{'; or all' * all_times}."
    return _together(
        click.option(
            "--time", metavar="T", callback=partial(_parse_time, all_times), help=time_help
        ),
        click.option(
            "--series", "--variable", metavar="NAME", help="Which series or variable to read."
        ),
        click.option("--channel", metavar="C", help="Use one channel, by name or number from 0."),
        click.option("--axes", metavar="LETTERS", help="Name the stored axes, such as ZCYX."),
    )


_SIZE: Any = {"type": click.FloatRange(min=0), "metavar": "SIZE"}
filter_options = _together(
    click.option(
        "--min-size",
        **_SIZE,
        help="Drop objects with a smaller area or volume, in the image's unit.",
    ),
    click.option("--max-size", **_SIZE, help="Drop objects with a larger one."),
    click.option("--drop-border", is_flag=True, help="Drop objects that touch the border."),
)


def object_filter(
    min_size: float | None, max_size: float | None, drop_border: bool
) -> dict[str, Any]:
    """Give the options of `filter_options` that are set, as arguments for `filter_objects`."""
    if min_size is not None and max_size is not None and min_size > max_size:
        raise InputError("--min-size is above --max-size, so no object would be left.")
    given = {"min_size": min_size, "max_size": max_size, "drop_border": drop_border or None}
    return {name: value for name, value in given.items() if value is not None}


class ListsCommand(click.Command):
    """Lets an option with the metavar ``FILE...`` take several files, as a wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {name for p in self.params if p.metavar == "FILE..." for name in p.opts}
        spelt_out: list[str] = []
        option = None
        for arg in args:
            if arg.startswith("-"):
                name = arg.partition("=")[0]
                option = name if name in lists else None
            elif option and spelt_out[-1] != option:
                spelt_out.append(option)
            spelt_out.append(arg)
        return super().parse_args(ctx, spelt_out)


def input_paths(name: str, folder: Path = Path()) -> list[str]:
    """Part ``a.tif+b.tif`` into the files of its channels. A file's own name may hold a plus."""
    from ..io.registry import named_format

    paths = [""]
    for part in [name] if "+" not in name or (folder / name).exists() else name.split("+"):
        if named_format(paths[-1]):
            paths.append(part)
        else:
            paths[-1] += "+" * bool(paths[-1]) + part
    return paths if folder == Path() else [str(folder / path) for path in paths]


def open_input(name: str, **selection: Any) -> "ImageFile":
    """Open a file, the channels ``A+B`` or ``sample:NAME``, without reading the pixels."""
    from ..io.imagefile import ImageFile, Selection
    from ..samples import sample_path

    if not name:
        raise InputError("An input's name is empty. Give a path.")
    if not name.startswith(SAMPLE_PREFIX):
        return ImageFile(input_paths(name), Selection(**selection))
    file = ImageFile(sample_path(name.removeprefix(SAMPLE_PREFIX)), Selection(**selection))
    file.name = name
    return file


def with_unit(rows: Any, image: "Image", world: bool) -> Any:
    """Put first in a table the unit of its lengths; and if asked, add its world coordinates."""
    if world:
        from ..objects.measuring import with_world_centroids

        rows = with_world_centroids(rows, image)
    unit = (image.unit or "unknown") if image.spacing else "pixel"
    return rows.assign(unit=unit)[["unit", *rows.columns]]


def check_has_frames(file: "ImageFile") -> None:
    """Under ``--time all``, refuse a movie whose frames would be taken for a volume's slices."""
    if len(file.shape) == 3 and "T" not in file.stored.axes:
        axes = file.stored.axes
        raise InputError(
            f"{file.name} has the axes {axes}, and none for time. If its slices are frames, add "
            f"--axes {axes.replace('Z', 'T')}; if it is one volume, drop --time all."
        )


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


def save_plot(draw: Callable[[Any], object], path: str, overwrite: bool = True) -> None:
    """Write what ``draw(ax)`` draws, with no window and no change to pyplot's state."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(figure.subplots())
    save_figure(figure, path, overwrite)


def save_figure(figure: Any, path: str, overwrite: bool) -> None:
    """Write a matplotlib figure, whole or not at all, in the format of the path's suffix."""
    with atomic_path(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower(), dpi=120)
