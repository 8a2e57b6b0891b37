"""The widget: it carries strokes from the browser, and pictures back to it."""

from base64 import b64encode
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from anywidget import AnyWidget
from numpy.typing import ArrayLike, NDArray
from traitlets import Bytes, Dict, List, observe

from ..core.display.pictures import color_of, encoded
from ..core.errors import InputError
from ..model.model import Model
from ..model.segmentation import Segmentation
from ..plot.layers import Layers
from .painting import Painting

_HINT = "Paint marks of at least two classes."


class Painter(AnyWidget):
    """What `paint` gives. A notebook shows it, and its attributes follow what is painted."""

    _esm = Path(__file__).with_name("painter.js")
    _css = Path(__file__).with_name("painter.css")

    # The browser sets the view, as [axis, slice, whether to show labels]; the rest go to it.
    _view: Any = List([0, 0, True]).tag(sync=True)
    _picture = Bytes().tag(sync=True)
    _state: Any = Dict().tag(sync=True)

    def __init__(self, painting: Painting) -> None:
        self._painting, self._status = painting, _HINT
        super().__init__(_view=[0, painting.image.shape[0] // 2, True])
        self.on_msg(self._obey)
        self._update()

    @property
    def scribbles(self) -> NDArray[Any]:
        """A copy of the marks; 0 is unmarked."""
        return self._painting.marks.copy()

    @property
    def segmentation(self) -> Segmentation:
        """All that the model found."""
        return self._ready(self._painting.found)

    @property
    def labels(self) -> NDArray[Any]:
        """The labels on the screen, for the whole image or volume."""
        return self.segmentation.prediction

    @property
    def model(self) -> Model:
        """The model as the marks have trained it, to save or to use on other images."""
        return self._ready(self._painting.model)

    def stroke(self, value: int, points: ArrayLike, radius: float = 4, *, axis: int = 0) -> None:
        """Paint a line from code, as the mouse would.

        Parameters
        ----------
        value : int
            The class; 0 erases.
        points : array_like
            The ``(y, x)`` or ``(z, y, x)`` pixels that the line joins.
        radius : float, optional
            The brush's, in pixels of the finest axis.
        axis : int, optional
            In a volume, the axis along which all the points lie in one slice.
        """
        self._painting.stroke(value, points, radius, axis)
        self._update()

    def undo(self) -> None:
        """Take back the last stroke, or the last clearing."""
        self._painting.undo()
        self._update()

    def clear(self) -> None:
        """Erase every mark."""
        self._painting.clear()
        self._update()

    def _ready(self, outcome: Any) -> Any:
        if outcome is None:
            raise InputError(f"There are no labels yet. {self._status}")
        return outcome

    def _add_class(self) -> None:
        self._painting.add_class()
        self._show()

    def _obey(self, _: object, message: dict[str, Any], buffers: object) -> None:
        actions: dict[str, Any] = {
            "stroke": self.stroke,
            "undo": self.undo,
            "clear": self.clear,
            "add": self._add_class,
        }
        try:
            actions[message["action"]](**message["arguments"])
        except Exception as error:  # A notebook shows no traceback from here.
            self._status = str(error) or type(error).__name__
            self._show()
        finally:
            self.send({"done": message["id"]})

    def _update(self) -> None:
        start = perf_counter()
        self._painting.relabel()
        took = f"Labelled in {perf_counter() - start:.2f} s."
        self._status = _HINT if self._painting.found is None else took
        self._show()

    @observe("_view")
    def _show(self, change: object = None) -> None:
        painting, (axis, at, labelled) = self._painting, self._view
        image = painting.image
        layers = Layers.of(image, painting.found if labelled else None, painting.marks)
        plane = layers.plane(at if image.ndim == 3 else None, axis)
        classes = [
            {"value": value, "name": name, "color": color_of(value)}
            for value, name in painting.names.items()
        ]
        name = f"slice at {'zyx'[axis]} = {at}" if image.ndim == 3 else "image"
        shown = {"name": name, "axis": axis, "at": at, "shape": plane.shape, "zoom": plane.zoom}
        with self.hold_sync():
            self._picture = encoded(layers.picture(plane), "jpeg", quality=90, subsampling=0)
            self._state = {
                "shape": [int(size) for size in image.shape],
                "plane": shown,
                "classes": classes,
                "can_add": painting.can_add_class,
                "can_undo": painting.can_undo,
                "status": self._status,
            }

    def __repr__(self) -> str:
        marked = np.count_nonzero(self._painting.marks)
        return f"<Painter of {self._painting.image!r}: {marked:,} marked pixels>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Add a still picture, for readers who have no running notebook."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        still = {"text/plain": repr(self), "image/jpeg": b64encode(self._picture).decode()}
        return data | still, metadata
