"""The ``--plot`` file of a command: check its name before the work, and write it after."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.atomic import atomic_path

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def check_plot_name(path: str | None) -> None:
    """Refuse a name that says no format of picture."""
    from ..io.outputs import check_suffix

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
