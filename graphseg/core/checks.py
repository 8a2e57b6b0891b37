"""Checks on what users pass in, made once at the door so that kernels can trust their input."""

import math
import sys
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError, unknown_name

# The plain types come first, since asking an abstract class takes ten times as long.
_WHOLE, _REAL = (int, Integral), (int, float, Real)


def first_place(where: NDArray[np.bool_]) -> tuple[int, ...]:
    """Give the index of the first true entry, for an error message."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))


def from_tensors(values: Any) -> Any:
    """Turn a PyTorch tensor on any device, or a list of them, into arrays. Leave all else."""
    torch = sys.modules.get("torch")  # Nobody holds a tensor who has not imported it.
    if torch is None:
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        return [from_tensors(item) for item in values]
    if not isinstance(values, torch.Tensor):
        return values
    is_narrow = values.is_floating_point() and values.itemsize < 4  # NumPy has no bfloat16.
    return (values.float() if is_narrow else values).numpy(force=True)


def as_real_array(values: ArrayLike, what: str) -> NDArray[Any]:
    """Give an array of booleans, integers or floats, without copying one that already is."""
    try:
        array = values if type(values) is np.ndarray else np.asarray(from_tensors(values))
    except ValueError as error:
        raise InputError(f"{what} must be one rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}. Convert it first.")
    return array


def as_integer_array(values: ArrayLike, what: str) -> NDArray[np.integer]:
    """Give an array of native integers. Booleans and floats that are whole numbers count."""
    array = as_real_array(values, what)
    if array.dtype.kind in "iu":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    fractional = ~np.isfinite(array) | (array != np.round(array))
    if fractional.any():
        place = first_place(fractional)
        raise InputError(f"{what} must be whole numbers, but {array[place]} stands at {place}.")
    return array.astype(np.int64)


def check_shape(array: NDArray[Any], shape: tuple[int, ...], what: str, owner: str) -> None:
    """Refuse an array that does not lie on the grid of its ``owner``."""
    if array.shape != shape:
        raise InputError(
            f"{what} has shape {array.shape}, but {owner} has shape {shape}. They must be the same."
        )


def as_mask(mask: ArrayLike | None, shape: tuple[int, ...], owner: str) -> NDArray[np.bool_] | None:
    """Give a read-only boolean copy of a mask, true where it is not zero."""
    if mask is None:
        return None
    array = as_real_array(mask, "The mask")
    check_shape(array, shape, "The mask", owner)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"The mask is NaN at {first_place(np.isnan(array))}. Use 0 for outside.")
    inside = np.array(array, dtype=bool, order="C")
    inside.flags.writeable = False
    return inside


def as_spacing(spacing: Sequence[float] | float, ndim: int) -> tuple[float, ...]:
    """Give one positive length for each axis. A single number serves all of them."""
    lengths = as_real_array(spacing, "The spacing").astype(float)
    if lengths.shape not in ((), (ndim,)) or not (np.isfinite(lengths) & (lengths > 0)).all():
        axes = ", ".join("zyx"[-ndim:])
        raise InputError(
            f"The spacing must be {ndim} positive numbers, in the order ({axes}), not {spacing}."
        )
    return tuple(np.broadcast_to(lengths, ndim).tolist())


def check_count(value: object, what: str, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but a whole number from ``least`` to ``most``."""
    if type(value) is int and least <= value <= most:
        return
    if isinstance(value, bool) or not isinstance(value, _WHOLE):
        raise InputError(f"{what} must be a whole number, not {value!r}.")
    check_number(value, what, least, most)


def check_number(
    value: object, what: str, least: float = -math.inf, most: float = math.inf
) -> None:
    """Refuse anything but a finite number from ``least`` to ``most``."""
    if not isinstance(value, _REAL) or not math.isfinite(value):
        raise InputError(f"{what} must be a finite number, not {value!r}.")
    if not least <= float(value) <= most:
        span = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{what} must be {span}, not {value}.")


def check_positive(value: Any, what: str) -> None:
    """Refuse anything but a finite number above zero."""
    check_number(value, what)
    if value <= 0:
        raise InputError(f"{what} must be above 0, not {value}.")


def check_choice(value: object, what: str, choices: Collection[str]) -> None:
    """Refuse anything but one of the named ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise unknown_name(what, value, choices)
