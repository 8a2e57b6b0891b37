"""``graphseg list``: the names that commands and recipes take."""

import tomllib
from typing import Any

import click

from .common import SAMPLE_PREFIX, json_option, print_json


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the ready models, potentials, engines and samples."""
    from ..inference.registry import ENGINES, engine_class
    from ..model.loading import part_classes, ready_models
    from ..samples import SAMPLES

    sections = {
        "models": {
            name: tomllib.loads(path.read_text("utf-8")).get("description", "")
            for name, path in ready_models().items()
        },
        "potentials": {name: _summary(kind) for name, kind in part_classes("potential").items()},
        "engines": {name: _summary(engine_class(name)) for name in ENGINES},
        "samples": {SAMPLE_PREFIX + name: text for name, (_, text) in SAMPLES.items()},
    }
    if as_json:
        print_json(sections)
        return
    formatter = click.HelpFormatter(max_width=120)
    for title, entries in sections.items():
        with formatter.section(title.capitalize()):
            formatter.write_dl(list(entries.items()))
    click.echo(formatter.getvalue(), nl=False)


def _summary(kind: Any) -> str:
    return (kind.__doc__ or "").strip().partition("\n")[0].replace("`", "")
