"""A run of an engine, as a film."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from matplotlib import pyplot
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.checks import check_count, check_positive
from ..core.display.axes import axes_or_new, plain, show_plane
from ..core.display.markup import image_tag
from ..core.display.pictures import label_picture
from ..core.display.planes import Plane
from ..core.errors import InputError
from ..inference.base import Engine
from ..inference.dispatch import infer
from ..inference.result import Step
from ..network.grid import Grid
from ..network.network import MarkovNetwork


class _Frame(NamedTuple):
    number: int
    energy: float
    labels: NDArray[Any]


class _Camera:
    """An engine's callback that keeps evenly spaced steps, however many there turn out to be."""

    def __init__(self, plane: Plane, most: int) -> None:
        self._plane, self._most = plane, most
        self._stride, self._seen = 1, 0
        self._kept: list[_Frame] = []
        self._last: _Frame | None = None

    def __call__(self, step: Step, labels: NDArray[Any]) -> None:
        if self._last and (self._seen - 1) % self._stride == 0:
            self._kept.append(self._last._replace(labels=self._plane.cut(self._last.labels)))
        if len(self._kept) == self._most:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._seen += 1
        self._last = _Frame(self._seen, step.energy, labels)

    def frames(self) -> list[_Frame]:
        """Give the steps that were kept, and the last."""
        last = self._last
        return [*self._kept, last._replace(labels=self._plane.cut(last.labels))] if last else []


class Film(FuncAnimation):
    """A matplotlib animation that a notebook plays as a GIF."""

    def _repr_html_(self) -> str:
        with TemporaryDirectory() as folder:
            path = Path(folder, "film.gif")
            self.save(path, writer="pillow", dpi=72)
            # Or the notebook would show its last frame a second time.
            pyplot.close(self._fig)  # type: ignore[attr-defined]
            return image_tag(path.read_bytes(), "gif", "An engine's labels, step by step")


def animation(
    network: MarkovNetwork,
    engine: str | Engine = "gibbs",
    ax: Axes | None = None,
    *,
    frames: int = 40,
    fps: float = 5,
    z: int | None = None,
    **options: Any,
) -> Film:
    """Run an engine on a grid, and film its labels: a sampler's sweeps, or a cut engine's moves.

    Parameters
    ----------
    network, engine, **options
        As for `graphseg.infer`.
    frames : int, optional
        The most frames. A longer run is thinned evenly, and keeps its first and last steps.
    fps : float, optional
        Frames a second.
    ax, z : optional
        As for `overlay`.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        A notebook plays it, and ``save("run.gif")`` writes it.
    """
    if not (isinstance(network, MarkovNetwork) and isinstance(grid := network.graph, Grid)):
        raise InputError("An animation needs a network on a grid. For others, use gs.plot.graph.")
    if "callback" in options:
        raise InputError("An animation is its engine's callback. Leave callback out.")
    check_count(frames, "frames", 2, 1000)
    check_positive(fps, "fps")
    plane = Plane.through(grid.shape, grid.spacing, z)
    camera = _Camera(plane, frames)
    result = infer(network, engine, callback=camera, **options)
    shots = camera.frames() or [_Frame(1, result.energy, plane.cut(result.labels))]
    ax = axes_or_new(ax)
    drawn = show_plane(ax, label_picture(shots[0].labels), plane, interpolation="nearest")

    def show(frame: _Frame) -> list[Any]:
        drawn.set_data(label_picture(frame.labels))
        ax.set_title(f"{plain(result.engine)}, step {frame.number}: energy {frame.energy:.6g}")
        return [drawn]

    show(shots[0])
    figure: Any = ax.figure.figure
    return Film(figure, show, shots, interval=1000 / fps)
