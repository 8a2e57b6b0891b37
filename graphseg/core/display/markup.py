"""Pieces of HTML for notebooks. Whatever is not `Markup` is escaped on its way in."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields, is_dataclass
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .pictures import color_of, encoded

THUMBNAIL_DOTS = 240
MOST_ROWS = 12
_LONGEST_VALUE = 60
_CELL = "padding:0.2em 0.6em;text-align:"


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def tag(name: str, *children: object, style: str = "") -> Markup:
    """Wrap children in an element.

    Examples
    --------
    >>> print(tag("p", tag("b", "a < b")))
    <p><b>a &lt; b</b></p>
    """
    inner = "".join(c if isinstance(c, Markup) else escape(str(c)) for c in children)
    opening = f'{name} style="{style}"' if style else name
    return Markup(f"<{opening}>{inner}</{name}>")


def table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), align: str = "left"
) -> Markup:
    """Make a table. Without a header, each row's first cell is its heading."""

    def line(cells: Sequence[object], first_kind: str, other_kind: str) -> Markup:
        first, *others = cells
        rest = (tag(other_kind, cell, style=_CELL + align) for cell in others)
        return tag("tr", tag(first_kind, first, style=_CELL + "left"), *rest)

    lines = [line(header, "th", "th")] if header else []
    lines += [line(row, "td" if header else "th", "td") for row in rows]
    return tag("table", *lines, style="margin:0.3em 0")


def image_tag(file: bytes, kind: str, description: str) -> Markup:
    """Embed the bytes of a picture file."""
    source = f"data:image/{kind};base64,{b64encode(file).decode()}"
    return Markup(f'<img src="{source}" alt="{escape(description)}">')


def card(title: str, *parts: object, picture: Markup | None = None) -> str:
    """Lay out a whole display: a title over its parts, and a picture beside them."""
    text = tag("div", tag("strong", title), *parts)
    body = text if picture is None else tag("div", picture) + text
    # The classes keep a notebook from reading dollars in users' names as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="display:flex;flex-wrap:wrap;gap:1em;align-items:center">{body}</div>'
    )


def thumbnail(picture: NDArray[Any], description: str = "The image", kind: str = "jpeg") -> Markup:
    """Embed an RGB picture."""
    return image_tag(encoded(picture, kind, quality=80), kind, description)


def swatch(value: int, name: object) -> Markup:
    """Put a label's colour before its name."""
    red, green, blue = (round(255 * share) for share in color_of(value))
    style = f"background-color:rgb({red},{green},{blue});border:1px solid gray"
    return tag("span", tag("span", "\N{EM SPACE}", style=style), f" {name}")


def more_rows(count: Any) -> Markup:
    """Say how many rows a table of `MOST_ROWS` left out."""
    return tag("div", f"and {count - MOST_ROWS:,} more" if count > MOST_ROWS else "")


def weight_text(weights: ArrayLike) -> str:
    """Give a term's one weight, or how many it has."""
    values = np.ravel(weights)
    return f"{values[0]:.4g}" if len(values) == 1 else f"{len(values) or 'no'} weights"


def call_text(part: Any) -> str:
    """Write a part as the call that makes it."""
    if isinstance(part, str):
        return part
    changed = []
    for field in fields(part) if is_dataclass(part) else ():
        value = getattr(part, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if field.repr and not field.name.endswith("_") and repr(value) != repr(default):
            changed.append(f"{field.name}={shortened(value)}")
    return f"{type(part).__name__}({', '.join(changed)})"


def shortened(value: object) -> str:
    """Give a value in a few words."""
    text = getattr(value, "__name__", None) or repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"
