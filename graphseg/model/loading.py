"""Find a model by its name or its file, and read recipes: models in TOML, which hold no code."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import is_dataclass
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from ..core.errors import GraphsegError, InputError, TooLargeError, unknown_name
from ..core.image import ImageLike
from ..inference.dispatch import as_engine
from ..learning.base import Learner
from ..network.potential import Potential
from ..objects.labelling import ObjectStep
from .model import Model, parameter_names
from .storage import is_saved_model, read_model
from .superpixels import Superpixels

DEFAULT_MODEL = "robust"
MAX_RECIPE_BYTES = 2**20


def ready_models() -> dict[str, Path]:
    """Give the recipe of each ready model, by name."""
    package = Path(__file__).parents[1]
    # A wheel holds the recipes inside the package, and a checkout beside it.
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_model(source: str | os.PathLike[str], *, classes: Iterable[type] = ()) -> Model:
    """Load a ready model by name, a TOML recipe, or a saved ``.gseg`` file.

    Parameters
    ----------
    source : str or path
    classes : sequence of dataclasses
        Those of your own that a saved model holds. A file alone can make only graphseg's.

    Returns
    -------
    Model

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
    return read_model(path, classes) if is_saved_model(path) else read_recipe(path)


def default_model(has_scribbles: bool) -> str:
    """Name the model that runs when none is asked for."""
    return "scribbles" if has_scribbles else DEFAULT_MODEL


def segment(
    image: ImageLike, model: Model | str | os.PathLike[str] | None = None, **options: Any
) -> Any:
    """Label an image in one line.

    Parameters
    ----------
    image : Image or array_like
        What to segment; or a list of them, which gives a list.
    model : Model, name or path, optional
        By default ``"scribbles"`` if there are scribbles, and else ``"robust"``.
    **options
        Those of `Model.predict`, such as ``scribbles``, ``mask``, ``spacing`` and
        ``channel_axis``; and parameters of the model, such as ``n_classes`` and ``engine``.

    Returns
    -------
    labels : ndarray
        Each pixel's class, or its object if the model finds objects; 0 outside the mask.

    Examples
    --------
    >>> segment([[10, 12, 90, 95]], "mixture", n_classes=2).tolist()
    [[1, 1, 2, 2]]
    """
    if not isinstance(model, Model):
        model = load_model(model or default_model(options.get("scribbles") is not None))
    of_predict = {*signature(Model.run).parameters, "tile", "output", "overwrite", "scheduler"}
    changes = {name: options.pop(name) for name in list(options) if name not in of_predict}
    return (copy(model).set_params(**changes) if changes else model).predict(image, **options)


# For each kind of part: the package whose classes a recipe may name, and the protocol they keep.
_KINDS: dict[str, tuple[str, Any]] = {
    "potential": ("graphseg.potentials", Potential),
    "learner": ("graphseg.learning", Learner),
    "object step": ("graphseg.objects", ObjectStep),
}


def read_recipe(path: Path) -> Model:
    """Make the model that a TOML file describes."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise TooLargeError(f"It is larger than {MAX_RECIPE_BYTES:,} bytes, the limit.")
        return model_from_recipe(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise InputError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError, GraphsegError) as error:
        raise InputError(f"Cannot use the recipe {path}: {error}") from error


def model_from_recipe(recipe: Mapping[str, Any]) -> Model:
    """Make a model from a recipe's tables."""
    options = dict(recipe)
    for key in options:
        if key not in (known := parameter_names(Model)):
            raise unknown_name("key", key, known)
    weights = _table(options.get("weights", {}), "weights")
    for group in ("nodes", "edges"):
        options[group] = {}
        for name, entry in _table(recipe.get(group, {}), group).items():
            table = _table(entry, f"{group}.{name}")
            if "weight" in table:
                weights[name] = table.pop("weight")
            options[group][name] = _build("potential", table, f"{group}.{name}")
    if not options["nodes"]:
        raise InputError('It has no node potential. Add [nodes.color] with type = "ColorGMM".')
    if isinstance(options.get("engine"), dict):
        engine = dict(options["engine"])
        options["engine"] = as_engine(engine.pop("type", "auto"), **engine)
    if "learner" in options:
        options["learner"] = _build("learner", options["learner"], "learner")
    if "superpixels" in options:
        table = _table(options["superpixels"], "superpixels")
        options["superpixels"] = _made(Superpixels, table, "superpixels")
    steps = options.get("objects", [])
    if not isinstance(steps, list):
        raise InputError("Write each object step as [[objects]], with two brackets.")
    options["objects"] = [_build("object step", step, "objects") for step in steps]
    return Model(**{**options, "weights": weights})


def part_classes(kind: str) -> dict[str, Any]:
    """Give the classes of one kind that a recipe may name."""
    package = import_module(_KINDS[kind][0])
    return {name: found for name in package.__all__ if (found := _part_class(kind, name))}


def _part_class(kind: str, name: object) -> Any:
    module, protocol = _KINDS[kind]
    package = import_module(module)
    found = getattr(package, str(name)) if name in package.__all__ else None
    return (
        found
        if isinstance(found, type) and is_dataclass(found) and issubclass(found, protocol)
        else None
    )


def _build(kind: str, entry: Any, place: str) -> Any:
    table = {"type": entry} if isinstance(entry, str) else _table(entry, place)
    if "type" not in table:
        raise InputError(f'[{place}] must say which {kind} it is, as type = "Name".')
    name = table.pop("type")
    chosen = _part_class(kind, name)
    if chosen is None:
        raise unknown_name(kind, name, part_classes(kind))
    return _made(chosen, table, place)


def _made(chosen: Any, table: dict[str, Any], place: str) -> Any:
    known = parameter_names(chosen)
    for key in table:
        if key not in known:
            weight = ["weight"] if issubclass(chosen, Potential) else []
            raise unknown_name(f"key in [{place}]:", key, known + weight)
    return chosen(**table)


def _table(entry: Any, place: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError(f"{place} must be a table, written [{place}], not {entry!r}.")
    return dict(entry)
