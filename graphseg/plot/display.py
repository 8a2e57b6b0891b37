"""How networks, results, comparisons, models and images show themselves in a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.image import Image
from .colors import color_of, encoded, label_picture
from .layers import Layers
from .markup import Markup, card, image_tag, table, tag
from .planes import Plane

if TYPE_CHECKING:
    from ..inference.result import Result
    from ..model.model import Model
    from ..model.segmentation import Segmentation
    from ..network.network import MarkovNetwork

_THUMBNAIL_DOTS = 240
_MOST_ROWS = 12
_LONGEST_VALUE = 60


def image_html(image: Image) -> str:
    """Show an image, or a volume's middle slice."""
    facts = tag("div", repr(image).strip("<>"))
    return card(image.name, facts, picture=_thumbnail(Layers(image)))


def network_html(network: "MarkovNetwork") -> str:
    """Show a network's graph and its terms."""
    weights = network.term_weights
    rows = [(name, type(t).__name__, _weight(weights[name])) for name, t in network.terms.items()]
    graph = tag("div", repr(network.graph).strip("<>"))
    title = f"MarkovNetwork with {network.n_labels} labels"
    return card(title, graph, table(rows, ("term", "kind", "weight")))


def result_html(result: "Result") -> str:
    """Show a result's figures, beside a grid's labels or over a graph's first few."""
    numbers = {
        "energy": result.energy,
        "lower bound": result.lower_bound,
        "ln Z": result.log_partition,
    }
    rows = [(name, f"{value:.8g}") for name, value in numbers.items() if value is not None]
    facts = table([("status", result.status), *rows, ("seconds", f"{result.seconds:.3g}")])
    title, labels = f"Result of {result.engine or 'inference'}", np.asarray(result.labels)
    if labels.ndim > 1:
        dots = min(_THUMBNAIL_DOTS, 30 * max(labels.shape))
        plane = Plane.through(labels.shape, result.spacing, dots=dots)
        framed = np.pad(label_picture(plane.cut(labels)), [(1, 1), (1, 1), (0, 0)])
        return card(title, facts, picture=image_tag(encoded(framed, "png"), "png", "The labels"))
    nodes = []
    for node, label in islice(enumerate(labels[labels >= 0].tolist()), _MOST_ROWS):
        state = label if result.state_names is None else result.state_names[node][label]
        name = np.flatnonzero(labels >= 0)[node] if result.names is None else result.names[node]
        nodes.append((name, _swatch(label, state)))
    return card(title, facts, table(nodes, ("node", "label")), _rest(np.sum(labels >= 0)))


def comparison_html(columns: Mapping[str, Sequence[str]], notes: Sequence[str]) -> str:
    """Show a table of engines, and the notes under it."""
    engines = table(zip(*columns.values(), strict=True), list(columns), align="right")
    return card("", engines, *(tag("div", note) for note in notes))


def model_html(model: "Model") -> str:
    """Show a model's terms and parts, each with the parameters that are not its defaults."""
    weights = model.fitted_.weights if model.fitted_ else model.weights
    terms = [
        (name, _call(potential), _weight(weights.get(name, 1.0)))
        for name, potential in {**model.nodes, **model.edges}.items()
    ]
    parts = {
        "engine": _call(model.engine),
        "learner": model.learner and _call(model.learner),
        "superpixels": model.superpixels and _call(model.superpixels),
        "objects": ", ".join(map(_call, model.objects)),
        "classes": _short(model.classes_.tolist()) if model.fitted_ else model.n_classes,
    }
    return card(
        "Trained model" if model.fitted_ else "Model",
        tag("div", model.description),
        table(terms, ("term", "potential", "weight")),
        table((name, part) for name, part in parts.items() if part),
    )


def segmentation_html(found: "Segmentation") -> str:
    """Show the labels on their image, each class's share, and the model's notes."""
    total = max(1, sum(found.counts.values()))
    classes = islice(found.counts.items(), _MOST_ROWS)
    rows = [(_swatch(value, value), f"{count / total:.1%}") for value, count in classes]
    parts = [table(rows, ("class", "share")), _rest(len(found.counts))]
    if found.instances is not None:
        parts = [tag("div", found.headline)]
    notes = (tag("div", note, style="max-width:36em") for note in found.notes)
    title = f"Segmentation of {found.image.name or repr(found.image).strip('<>')}"
    return card(title, *parts, *notes, picture=_thumbnail(Layers.of(found)))


def _thumbnail(layers: Layers) -> Markup:
    picture = layers.picture(layers.plane(dots=_THUMBNAIL_DOTS))
    return image_tag(encoded(picture, "jpeg", quality=80), "jpeg", "The image")


def _swatch(value: int, name: object) -> Markup:
    red, green, blue = (round(255 * share) for share in color_of(value))
    style = f"background-color:rgb({red},{green},{blue});border:1px solid gray"
    return tag("span", tag("span", "\N{EM SPACE}", style=style), f" {name}")


def _rest(count: Any) -> Markup:
    return tag("div", f"and {count - _MOST_ROWS:,} more" if count > _MOST_ROWS else "")


def _weight(weights: ArrayLike) -> str:
    values = np.ravel(weights)
    return f"{values[0]:.4g}" if len(values) == 1 else f"{len(values) or 'no'} weights"


def _call(part: Any) -> str:
    """Write a part as the call that makes it."""
    if isinstance(part, str):
        return part
    changed = []
    for field in fields(part) if is_dataclass(part) else ():
        value = getattr(part, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if field.repr and not field.name.endswith("_") and repr(value) != repr(default):
            changed.append(f"{field.name}={_short(value)}")
    return f"{type(part).__name__}({', '.join(changed)})"


def _short(value: object) -> str:
    text = getattr(value, "__name__", None) or repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"
