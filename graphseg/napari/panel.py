"""One panel that runs or trains any model on an image layer, off the interface's thread."""

from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.qt.threading import create_worker
from numpy.typing import NDArray

from ..core.errors import GraphsegError, InputError
from ..core.image import Image
from ..io.geometry import unit_name
from ..model.loading import DEFAULT_MODEL, load_model, ready_models
from ..model.model import Model
from ..model.segmentation import Segmentation
from .reader import SOURCE

_TRAINED, _FROM_FILE, _RESULT = "the one trained here", "from a file", "graphseg result"
_MOST_PROBABILITY_LAYERS, _MOST_TABLE_ROWS = 8, 500


class Panel(widgets.Container):
    """Pick a model and an image layer; paint scribbles if you like; then segment, or train.

    Of a time series, the frame that is shown is segmented.
    """

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self.viewer, self.worker = viewer, None
        self.trained: Model | None = None
        self.model = widgets.ComboBox(label="Model", choices=self._models, value=DEFAULT_MODEL)
        self.file = widgets.FileEdit(label="Model file", filter="*.gseg *.toml", visible=False)
        self.image = widgets.ComboBox(
            label="Image", choices=partial(self._layers, napari.layers.Image)
        )
        self.scribbles = widgets.ComboBox(
            label="Scribbles", choices=partial(self._layers, napari.layers.Labels), nullable=True
        )
        self.classes = widgets.SpinBox(label="Classes", max=255, tooltip="0 lets the model decide.")
        self.status = widgets.TextEdit()
        self.status.read_only, self.status.max_height = True, 90
        self.table = widgets.Table(label="")
        actions = {
            "Paint": self.paint,
            "Segment": self.segment,
            "Train": self.train,
            "Save model": self.save,
        }
        self.buttons = widgets.Container(layout="horizontal", labels=False, label="")
        for text, action in actions.items():
            self.buttons.append(widgets.PushButton(name=text, text=text))
            self.buttons[text].clicked.connect(partial(self._guarded, action), max_args=0)
        fields = widgets.Container(
            widgets=[self.model, self.file, self.image, self.scribbles, self.classes]
        )
        super().__init__(widgets=[fields, self.buttons, self.status, self.table], labels=False)
        self.model.changed.connect(lambda name: setattr(self.file, "visible", name == _FROM_FILE))
        viewer.layers.events.inserted.connect(self.reset_choices)
        viewer.layers.events.removed.connect(self.reset_choices)

    def paint(self) -> None:
        """Add an empty labels layer over the image, to paint the scribbles on."""
        layer = self._image_layer()
        empty = np.zeros(layer.data.shape[: layer.ndim], np.uint8)
        self.scribbles.value = self.viewer.add_labels(empty, name="scribbles", **_placing(layer))
        self.scribbles.value.mode = "paint"

    def segment(self) -> None:
        """Run the model, held to the scribbles if there are any."""
        self._start(trains=False)

    def train(self) -> None:
        """Fit the model to the scribbles, run it, and offer it for other images."""
        self._start(trains=True)

    def save(self, path: str | None = None) -> None:
        """Write the model that was trained here. The dialog asks before it replaces a file."""
        if self.trained is None:
            raise InputError("No model has been trained here. Paint scribbles, and press Train.")
        from qtpy.QtWidgets import QFileDialog

        if path := path or QFileDialog.getSaveFileName(self.native, filter="*.gseg")[0]:
            named = path.endswith(".gseg")
            self.trained.save(path if named else f"{path}.gseg", overwrite=named)
            self.status.value = f"Saved {path}."

    def _models(self, _: Any) -> list[str]:
        return [
            *(name for name in ready_models() if name != "refine"),
            _FROM_FILE,
            *[_TRAINED] * (self.trained is not None),
        ]

    def _layers(self, kind: Any, _: Any) -> list[tuple[str, Any]]:
        own: Any = (layer for layer in self.viewer.layers if isinstance(layer, kind))
        return [(layer.name, layer) for layer in own if _RESULT not in layer.metadata]

    def _image_layer(self) -> Any:
        if self.image.value is None:
            raise InputError("There is no image layer. Open an image first.")
        return self.image.value

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except GraphsegError as error:
            self.status.value = str(error)

    def _start(self, trains: bool) -> None:
        layer, painted = self._image_layer(), self.scribbles.value
        source = layer.metadata.get(SOURCE)
        n_outer = layer.ndim - (source.ndim if source else min(layer.ndim, 3))
        shown = layer.world_to_data(self.viewer.dims.point)[:n_outer]
        frame = tuple(
            int(np.clip(round(at), 0, n - 1))
            for at, n in zip(shown, layer.data.shape, strict=False)
        )
        marks = (
            None
            if painted is None
            else np.array(painted.data[frame[: painted.ndim - layer.ndim + n_outer]])
        )
        if marks is not None and not marks.any():
            marks = None
        if trains and marks is None:
            raise InputError("Training needs scribbles. Press Paint, and mark two or more classes.")
        name = self.file.value if self.model.value == _FROM_FILE else self.model.value
        model = copy(self.trained) if self.trained and name == _TRAINED else name
        job = partial(_work, model, _reader(layer, frame), marks, self.classes.value, trains)
        self.worker = worker = create_worker(_attempt, job, _start_thread=False)
        worker.returned.connect(partial(self._finish, layer, frame))
        worker.finished.connect(lambda: setattr(self.buttons, "enabled", True))
        self.buttons.enabled, self.status.value = False, "Training…" if trains else "Segmenting…"
        worker.start()

    def _finish(self, layer: Any, frame: tuple[int, ...], result: Any) -> None:
        if isinstance(result, str):
            self.status.value = result
        else:
            self._show(layer, frame, *result)

    def _show(
        self, layer: Any, frame: tuple[int, ...], found: Segmentation, trained: Model | None
    ) -> None:
        if trained:
            self.trained = trained
            self.model.reset_choices()
            self.model.value = _TRAINED
        for old in [
            own
            for own in self.viewer.layers
            if own.metadata.get(_RESULT) == (layer.unique_id, frame)
        ]:
            # A result that was corrected by hand is kept.
            if not old.metadata.get("edited"):
                self.viewer.layers.remove(old)
        placing, outer = _placing(layer, frame), (None,) * len(frame)
        for k, value in enumerate(found.classes[:_MOST_PROBABILITY_LAYERS]):
            self.viewer.add_image(
                found.probabilities[..., k].astype(np.float32)[outer],
                name=f"{layer.name} probability of {value}",
                contrast_limits=(0, 1),
                visible=False,
                rgb=False,
                metadata={_RESULT: (layer.unique_id, frame)},
                **placing,
            )
        features = found.table.assign(index=found.table.iloc[:, 0])
        labels = self.viewer.add_labels(
            found.prediction[outer],
            name=f"{layer.name} labels",
            features=features,
            metadata={_RESULT: (layer.unique_id, frame)},
            **placing,
        )
        labels.events.paint.connect(lambda _: labels.metadata.update(edited=True))
        self.table.value = found.table.head(_MOST_TABLE_ROWS).round(3).to_dict("list")
        self.status.value = "\n".join([found.headline, *found.notes])


def _placing(layer: Any, frame: tuple[int, ...] = ()) -> dict[str, Any]:
    """Give what lays a new layer over this one, or over one of its frames."""
    shift = np.pad(frame, (0, layer.ndim - len(frame))) * layer.scale
    names = ("scale", "rotate", "shear", "affine", "units")
    return {name: getattr(layer, name) for name in names} | {"translate": layer.translate + shift}


def _reader(layer: Any, frame: tuple[int, ...]) -> Callable[[], Image]:
    """Take from a layer what the worker needs, and leave the reading of its pixels to that."""
    data, source = layer.data[0] if layer.multiscale else layer.data, layer.metadata.get(SOURCE)
    spacing, unit = np.abs(layer.scale[len(frame) :]), unit_name(layer.units[-1])
    options: dict[str, Any] = {"name": layer.name, "channel_axis": -1 if layer.rgb else None}
    if unit or (spacing != 1).any():
        options |= {"spacing": tuple(spacing), "unit": unit}
    if source is not None and source.shape == data.shape[len(frame) : layer.ndim]:
        options |= {"mask": source.mask, "metadata": source.metadata}
    samples = np.s_[..., :3] if layer.rgb else np.s_[...]
    return lambda: Image(np.asarray(data[frame])[samples], **options)


def _attempt(job: Callable[[], Any]) -> Any:
    """Give a mistake of the user's as a result, for the panel to show without a traceback."""
    try:
        return job()
    except GraphsegError as error:
        return str(error)


def _work(
    source: Model | str | Path,
    read: Callable[[], Image],
    marks: NDArray[Any] | None,
    n_classes: int,
    trains: bool,
) -> tuple[Segmentation, Model | None]:
    model, image = source if isinstance(source, Model) else load_model(source), read()
    if trains and marks is not None:
        model.fit([image], [marks], ignore=0, label_kind="classes")
    elif n_classes and marks is None and model.fitted_ is None:
        model.set_params(n_classes=n_classes)
    found = model.run(image, scribbles=marks)
    _ = found.probabilities, found.table  # Both are made on first use, which must be here.
    return found, model if trains else None
