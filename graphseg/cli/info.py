"""``graphseg info``: what a file holds."""

import math
from typing import TYPE_CHECKING, Any

import click

from .common import json_option, open_input, print_json, selection_options

if TYPE_CHECKING:
    from ..io.imagefile import ImageFile

# Up to this many values are read, which gives their range and shows any damage.
_QUICK_TO_READ = 2**26


@click.command("info")
@click.argument("file")
@selection_options()
@json_option
def command(file: str, as_json: bool, **selection: Any) -> None:
    """Show the shape, channels, type, spacing and unit of FILE.

    Shape and spacing are in the order z, y, x. Of several series, the first is described.
    """
    facts = describe(open_input(file, **selection))
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        if value is not None and value != [] and (name, value) != ("time_points", 1):
            click.echo(f"{name.replace('_', ' '):<14}{_text(name, value)}")


def describe(file: "ImageFile") -> dict[str, Any]:
    """Give the facts of a file as it is stored: its channels count alpha, and CMYK's four inks."""
    stored = file.stored
    low, high = file.value_range() if math.prod(stored.shape) <= _QUICK_TO_READ else (None, None)
    return {
        "file": file.name,
        "format": file.format.name,
        "shape": file.shape,
        "channels": stored.length("CS"),
        "dtype": stored.dtype.name,
        "spacing": file.spacing,
        "unit": file.outline.unit,
        "min": low,
        "max": high,
        "channel_names": list(file.outline.metadata.get("channel_names", ())),
        "origin": file.outline.metadata.get("origin"),
        "axes": stored.axes,
        "time_points": stored.length("T"),
        "series": [n or str(i) for i, n in enumerate(stored.series) if len(stored.series) > 1],
    }


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return (" × " if name in ("shape", "spacing") else ", ").join(
            _text(name, entry) for entry in value
        )
    return f"{value:g}" if isinstance(value, float) else str(value)
