"""An array together with what its axes mean."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .checks import as_mask, as_real_array, as_spacing, check_count, first_place
from .display import markup
from .display.pictures import image_picture
from .display.planes import Plane
from .errors import InputError

_TYPICAL_PIXELS = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A signal, image or volume, with its channels, spacing and mask.

    Parameters
    ----------
    data : array_like
        Values on the axes ``(x,)``, ``(y, x)`` or ``(z, y, x)``, and perhaps a channel axis. With
        ``(t, z, y, x)``, it serves the potentials of a network on a grid of four axes.
    channel_axis : int, optional
        The axis that runs over channels; it is moved last. ``None`` says that there is none.
    spacing : sequence of float, optional
        The distance between pixels along each spatial axis.
    unit : str, optional
        The unit of ``spacing``, such as ``"um"``.
    mask : array_like of bool, optional
        The pixels that count. Those outside affect nothing, and may be NaN.
    rgb : bool, optional
        Whether three channels are red, green and blue, and not three stains or modalities.
    name : str, optional
        What messages and tables call this image.
    metadata : mapping, optional
        What else the file said, such as an affine, so that labels can be written to match.
    full_scale : float, optional
        The value that counts as white. Give it to make the parts of one volume agree.
    whole : ndarray, optional
        For such a part, the `typical_values` of the whole volume.

    Examples
    --------
    >>> Image(np.zeros((2, 40, 60), np.uint8), channel_axis=0, spacing=(0.5, 0.5), unit="um")
    <Image 40×60, 2 channels, uint8, spacing 0.5×0.5 um>
    """

    data: NDArray[Any]
    _: KW_ONLY
    channel_axis: int | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    mask: NDArray[np.bool_] | None = None
    rgb: bool = True
    name: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    full_scale: float | None = None
    whole: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        data = as_real_array(self.data, "The image")
        if self.channel_axis is not None:
            check_count(self.channel_axis, "channel_axis", -data.ndim, data.ndim - 1)
            data = np.moveaxis(data, self.channel_axis, -1)
        self._settle(data=data, channel_axis=None if self.channel_axis is None else -1)
        if not 1 <= self.ndim <= 4 or data.size == 0:
            raise InputError(
                f"An image has 1 to 3 spatial axes and perhaps time, none of them empty, but this "
                f"one has shape {data.shape}. If an axis holds channels, name it with channel_axis."
            )
        self._settle(
            spacing=None if self.spacing is None else as_spacing(self.spacing, self.ndim),
            mask=as_mask(self.mask, self.shape, "the image"),
            rgb=self.rgb and self.n_channels == 3,
        )

    def _settle(self, **checked: Any) -> None:
        self.__dict__.update(checked)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape, without channels."""
        return self.data.shape if self.channel_axis is None else self.data.shape[:-1]

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self.shape)

    @property
    def n_channels(self) -> int:
        """The number of values at each pixel."""
        return 1 if self.channel_axis is None else self.data.shape[-1]

    @property
    def steps(self) -> tuple[float, ...]:
        """The spacing in units of its finest axis: all ones where pixels are square."""
        spacing = self.spacing or (1.0,) * self.ndim
        return tuple(length / min(spacing) for length in spacing)

    @cached_property
    def white(self) -> float:
        """What `values` divides by: ``full_scale``, or the largest magnitude inside the mask."""
        inside = self.inside(self.data)
        low, high = (float(inside.min()), float(inside.max())) if inside.size else (0.0, 0.0)
        if not np.isfinite([low, high]).all():
            broken = ~np.isfinite(self.data.reshape(*self.shape, -1)).all(axis=-1)
            place = first_place(broken if self.mask is None else broken & self.mask)
            raise InputError(
                f"The image is NaN or infinite at {place}. Fill such pixels in, or leave them "
                "out with mask=."
            )
        return self.full_scale or max(-low, high) or 1.0

    @cached_property
    def values(self) -> NDArray[np.float32]:
        """The data free of its dtype and scale: ``(*shape, C)``, white is 1, 0 outside the mask."""
        values = np.zeros((*self.shape, self.n_channels), np.float32)
        inside = True if self.mask is None else self.mask[..., None]
        data = self.data.reshape(values.shape)
        np.divide(data, np.float64(self.white), out=values, where=inside, casting="same_kind")
        values.flags.writeable = False
        return values

    @cached_property
    def typical_values(self) -> NDArray[Any]:
        """Some thousands of the data's values inside the mask, from all channels."""
        if self.whole is not None:
            return self.whole
        _ = self.white  # It refuses NaN.
        inside = self.inside(self.data)
        if len(inside) > _TYPICAL_PIXELS:
            inside = inside[np.random.default_rng(0).integers(len(inside), size=_TYPICAL_PIXELS)]
        return inside.ravel()

    def inside(self, array: NDArray[Any]) -> NDArray[Any]:
        """Pick from a ``(*shape, ...)`` array the ``(n, ...)`` entries inside the mask."""
        rows = array.reshape(-1, *array.shape[self.ndim :])
        if self.mask is None:
            return rows
        # A boolean index is slow at picking short rows.
        return rows.compress(self.mask.ravel(), axis=0) if rows.ndim > 1 else array[self.mask]

    def frame(self, index: int) -> "Image":
        """Give the image at one place along the first axis, on the scale of the whole."""
        mask = None if self.mask is None else self.mask[index]
        spacing = self.spacing and self.spacing[1:]
        return replace(
            self, data=self.data[index], spacing=spacing, mask=mask, full_scale=self.white
        )

    def to_rgb(self, plane: Plane | None = None) -> NDArray[Any]:
        """Give RGB from 0 to 1, for display. All but colour photographs are contrast-stretched."""
        data = self.data.reshape(*self.shape, -1)
        return image_picture(data, self.mask, self.white if self.rgb else None, plane)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype=dtype, copy=copy)

    def _repr_html_(self) -> str:
        shown = self.frame(0) if self.ndim == 4 else self
        picture = shown.to_rgb(
            Plane.through(shown.shape, shown.spacing, dots=markup.THUMBNAIL_DOTS)
        )
        facts = markup.tag("div", repr(self).strip("<>"))
        return markup.card(self.name, facts, picture=markup.thumbnail(picture))

    def __repr__(self) -> str:
        parts = ["×".join(map(str, self.shape))]
        if self.channel_axis is not None:
            parts.append("RGB" if self.rgb else f"{self.n_channels} channels")
        parts.append(self.data.dtype.name)
        if self.spacing:
            lengths = "×".join(f"{length:g}" for length in self.spacing)
            parts.append(f"spacing {lengths} {self.unit or ''}".strip())
        if self.mask is not None:
            parts.append("masked")
        return f"<Image {', '.join(parts)}>"


ImageLike: TypeAlias = Image | ArrayLike


def as_image(
    image: ImageLike,
    *,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    mask: ImageLike | None = None,
    shape: tuple[int, ...] | None = None,
    with_time: bool = False,
) -> Image:
    """Take an `Image` or a bare array, and give an `Image`.

    ``spacing`` replaces an image's own, and ``mask`` narrows its own. Where the caller knows the
    spatial ``shape``, from a grid or from labels, one further last axis is read as channels. Four
    axes of nodes are refused, unless the caller can work ``with_time``.
    """
    if not isinstance(image, Image):
        image = _wrap(image, channel_axis, shape)
    if image.ndim > 3 and not with_time:
        raise InputError(
            f"This needs an image with 1 to 3 spatial axes, but got shape {image.shape}. If one of "
            "its axes holds channels, name it with channel_axis; if time, take a frame at a time."
        )
    if shape is not None and image.shape != shape:
        raise InputError(
            f"The image has shape {image.shape}, but its grid or labels have shape {shape}. "
            "They must be the same."
        )
    if spacing is not None:
        image = replace(image, spacing=as_spacing(spacing, image.ndim))
    inside = as_mask(mask, image.shape, "the image")
    if inside is not None and (image.mask is None or (image.mask > inside).any()):
        image = replace(image, mask=inside if image.mask is None else inside & image.mask)
    return image


def bounding_box(region: NDArray[np.bool_]) -> tuple[slice, ...]:
    """Give the smallest box that holds a region; the whole array if the region is empty."""
    axes = range(region.ndim)
    lines = (np.ravel(region.any(axis=tuple(set(axes) - {axis}))) for axis in axes)
    return tuple(slice(int(line.argmax()), len(line) - int(line[::-1].argmax())) for line in lines)


def _wrap(array: ArrayLike, channel_axis: int | None, shape: tuple[int, ...] | None) -> Image:
    if isinstance(array, str | PathLike):
        raise InputError(f"An image is needed, not its name. Use gs.read_image({str(array)!r}).")
    data = as_real_array(array, "The image")
    if channel_axis is None and shape is not None:
        channel_axis = -1 if data.shape[:-1] == shape else None
    elif channel_axis is None and data.ndim == 3 and data.shape[-1] in (3, 4):
        raise InputError(
            f"An array of shape {data.shape} could be a colour image, or a volume that is "
            f"{data.shape[-1]} voxels wide. For colour, pass channel_axis=-1; for a volume, "
            "wrap it as gs.Image(array)."
        )
    image = Image(data, channel_axis=channel_axis)
    if isinstance(array, np.ma.MaskedArray):
        hidden = Image(np.ma.getmaskarray(array), channel_axis=channel_axis).data
        image = replace(image, mask=np.all(~hidden.reshape(*image.shape, -1), axis=-1))
    return image
