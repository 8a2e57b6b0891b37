"""The entry point: it finds the command, and turns every failure into one line."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from .. import __version__
from ..core.errors import GraphsegError, unknown_name
from ..core.progress import show_progress

# The summaries stand here so that --help imports no command.
COMMANDS = {
    "segment": "Segment images or volumes.",
    "train": "Fit a model to labelled images.",
    "evaluate": "Score labels against the truth.",
    "measure": "Measure the objects of any program's labels.",
    "solve": "Run inference on a network in a UAI or BIF file.",
    "info": "Show a file's shape, channels, type and spacing.",
    "list": "List the models, potentials, engines and samples.",
}
INTERRUPTED = 130
ARGUMENTS = "graphseg.arguments"  # Where the context keeps the command line as it was typed.


def failure_line(error: Exception) -> str:
    """Say in one line what went wrong; or under ``GRAPHSEG_DEBUG``, raise it."""
    if os.environ.get("GRAPHSEG_DEBUG"):
        raise error
    if isinstance(error, GraphsegError):
        text = str(error)
    elif isinstance(error, MemoryError):
        text = "The memory ran out. Use a smaller crop, or --tile."
    elif isinstance(error, OSError):
        text = f"{error.filename or 'The system says'}: {error.strerror or error}."
    else:
        text = (
            f"Unexpected {type(error).__name__}: {error}. This is a fault in graphseg; "
            "set GRAPHSEG_DEBUG=1 to see where."
        )
    return " ".join(text.splitlines())


class _App(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(str(unknown_name("command", cmd_name, COMMANDS)))
        return import_module(f"{__package__}.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _messages(), show_progress(sys.stderr.isatty()):
                return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(error.format_message()) from error  # Without the usage lines.
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except Exception as error:
            raise click.ClickException(failure_line(error)) from error


@contextmanager
def _messages() -> Iterator[None]:
    """Show graphseg's notices, and warnings without their source lines, on standard error."""
    logger, handler = logging.getLogger("graphseg"), logging.StreamHandler(sys.stderr)
    level = logger.level
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has every symbol.
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: logger.warning("Warning: %s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@click.group("graphseg", cls=_App, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="graphseg")
def main() -> None:
    """Segment images and volumes with Markov networks.

    Try: graphseg segment sample:ihc -o labels.tif --plot result.png
    """
    # Or a quarter of a short run goes on searching Numba's objects for cycles, on import and exit.
    atexit.register(gc.freeze)
    gc.set_threshold(50_000)
