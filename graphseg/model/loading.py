"""Find a model by its name or its file."""

import os
from copy import copy
from inspect import signature
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..core.errors import InputError, unknown_name
from ..core.image import ImageLike
from .model import Model
from .recipe import read_recipe
from .storage import is_saved_model, read_model
from .tiles.arrays import predict_in_tiles

DEFAULT_MODEL = "robust"


def ready_models() -> dict[str, Path]:
    """Give the recipe of each ready model, by name."""
    package = Path(__file__).parents[1]
    # A wheel holds the recipes inside the package, and a checkout beside it.
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_model(source: str | os.PathLike[str]) -> Model:
    """Load a ready model by name, a TOML recipe, or a saved ``.gseg`` file.

    Examples
    --------
    >>> list(load_model("mixture").nodes)
    ['color']
    """
    ready = ready_models()
    path = ready.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.is_file():
        if path.suffix or path.parent != Path():
            raise InputError(f"There is no model file {path}. Check the path.")
        raise unknown_name("model", str(source), ready)
    return read_model(path) if is_saved_model(path) else read_recipe(path)


def default_model(has_scribbles: bool) -> str:
    """Name the model that runs when none is asked for."""
    return "scribbles" if has_scribbles else DEFAULT_MODEL


def segment(
    image: ImageLike, model: Model | str | os.PathLike[str] | None = None, **options: Any
) -> NDArray[Any]:
    """Label an image in one line.

    Parameters
    ----------
    image : Image or array_like
        What to segment.
    model : Model, name or path, optional
        By default ``"scribbles"`` if there are scribbles, and else ``"robust"``.
    **options
        Those of `Model.predict`, such as ``scribbles``, ``mask``, ``spacing`` and
        ``channel_axis``; and parameters of the model, such as ``n_classes`` and ``engine``.
    """
    if not isinstance(model, Model):
        model = load_model(model or default_model(options.get("scribbles") is not None))
    of_predict = signature(Model.run).parameters | signature(predict_in_tiles).parameters
    changes = {name: options.pop(name) for name in list(options) if name not in of_predict}
    return (copy(model).set_params(**changes) if changes else model).predict(image, **options)
