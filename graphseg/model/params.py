"""A model's parameters: checked, and as one flat mapping for scikit-learn's tools and ``--set``.

A part's parameter is ``part__parameter``. The parts are the potentials by their names, the object
steps by their classes' names, and ``engine`` and ``learner``. Each potential also has a ``weight``.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

from ..core.checks import as_real_array, check_count
from ..core.errors import InputError, unknown_name
from ..core.limits import MAX_LABELS
from ..inference.dispatch import as_engine
from ..network.grid import CONNECTIVITIES
from ..network.potential import Potential
from ..potentials.adapter import as_potential
from .superpixels import Superpixels

if TYPE_CHECKING:
    from .model import Model


def parameter_names(part: Any) -> list[str]:
    """Name what a dataclass, or an instance of it, is made with, leaving out what it learns."""
    return [field.name for field in fields(part) if field.init and not field.name.endswith("_")]


def parameters_of(part: Any) -> dict[str, Any]:
    """Give what a dataclass was made with, leaving out what it has learned."""
    if not is_dataclass(part):
        return {}
    return {name: getattr(part, name) for name in parameter_names(part)}


def check_params(model: "Model") -> None:
    """Refuse parameters that no model can have."""
    _check_potentials(model.nodes, model.edges)
    for name, weight in model.weights.items():
        as_real_array(weight, f"The weight of {name!r}")
        if name not in {**model.nodes, **model.edges}:
            raise unknown_name("term in weights:", name, [*model.nodes, *model.edges])
    as_engine(model.engine)
    if not isinstance(model.superpixels, Superpixels | None):
        raise InputError(
            f"superpixels must be like gs.Superpixels(n_segments=500), not {model.superpixels}."
        )
    _check_connectivity(model.connectivity)
    check_count(model.rounds, "rounds", most=1000)
    check_count(model.seed, "The seed", least=0)
    if model.sketch is not None:
        check_count(model.sketch, "sketch")
    if model.n_classes is not None:
        check_count(model.n_classes, "The number of classes", most=MAX_LABELS)


def get_params(model: "Model", deep: bool) -> dict[str, Any]:
    """Give the model's parameters, and if ``deep`` those of its parts."""
    params = parameters_of(model)
    if deep:
        for name, part in _parts(model).items():
            params |= {f"{name}__{key}": value for key, value in parameters_of(part).items()}
        weights = model.fitted_.weights if model.fitted_ else model.weights
        params |= {
            f"{name}__weight": weights.get(name, 1.0) for name in [*model.nodes, *model.edges]
        }
    return params


def set_params(model: "Model", values: Mapping[str, Any]) -> None:
    """Change parameters, all or none. The objects that the model was made with stay unchanged."""
    own = {key: value for key, value in values.items() if key in parameters_of(model)}
    changed = replace(model, **own)
    if not own.keys() & {"nodes", "edges", "objects", "weights"}:
        changed.fitted_ = model.fitted_
    for key, value in values.items():
        if key not in own:
            part, _, parameter = key.rpartition("__")
            if key not in (known := get_params(changed, deep=True)):
                of_part = [name for name in known if name.rpartition("__")[0] == part]
                raise unknown_name("parameter", key, of_part or known)
            _set_in_part(changed, part, parameter, value)
    check_params(changed)
    vars(model).update(vars(changed))


def _parts(model: "Model") -> dict[str, Any]:
    steps = {type(step).__name__: step for step in model.objects}
    others = {name: getattr(model, name) for name in parameters_of(model)}
    others |= {"engine": as_engine(model.engine), "superpixels": model.superpixels or Superpixels()}
    return {**others, **steps, **model.nodes, **model.edges}


def _set_in_part(model: "Model", name: str, key: str, value: Any) -> None:
    is_term = name in model.nodes or name in model.edges
    is_step = any(type(step).__name__ == name for step in model.objects)

    def in_terms(potentials: Mapping[str, Any]) -> dict[str, Any]:
        return {n: _with(p, key, value) if n == name else p for n, p in potentials.items()}

    def in_steps(steps: Any) -> list[Any]:
        return [_with(s, key, value) if type(s).__name__ == name else s for s in steps]

    fitted = model.fitted_
    if is_term and key == "weight":
        model.weights = {**model.weights, name: value}
        model.fitted_ = fitted and replace(fitted, weights={**fitted.weights, name: value})
    elif is_term:
        model.nodes, model.edges = in_terms(model.nodes), in_terms(model.edges)
        model.fitted_ = fitted and replace(fitted, potentials=in_terms(fitted.potentials))
    elif is_step:
        model.objects = in_steps(model.objects)
        model.fitted_ = fitted and replace(fitted, objects=in_steps(fitted.objects))
    else:
        setattr(model, name, _with(_parts(model)[name], key, value))


def _with(part: Any, key: str, value: Any) -> Any:
    """Give a copy with one parameter changed and checked, which keeps what the part has learned."""
    changed = replace(part, **{key: value})
    vars(changed).update({f.name: getattr(part, f.name) for f in fields(part) if not f.init})
    return changed


def _check_potentials(nodes: Mapping[str, Potential], edges: Mapping[str, Potential]) -> None:
    for group in (nodes, edges):
        if not isinstance(group, Mapping):
            raise InputError('nodes and edges are dicts of potentials: {"color": P.ColorGMM()}.')
        for name, potential in group.items():
            as_potential(potential, repr(name))
    if shared := nodes.keys() & edges.keys():
        raise InputError(f"{min(shared)!r} names both a node and an edge potential. Rename one.")


def _check_connectivity(connectivity: Any) -> None:
    known = sorted(count for counts in CONNECTIVITIES.values() for count in counts)
    given = connectivity if isinstance(connectivity, list | tuple) else [connectivity]
    if connectivity is not None and any(count not in known for count in given):
        raise InputError(f"The connectivity must be one of {known}, not {connectivity!r}.")
