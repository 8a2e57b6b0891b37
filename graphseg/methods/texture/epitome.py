"""A learned epitome, and what it says about an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, check_count, check_positive, check_shape
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from . import epitome_kernels as kernels
from .epitome_posterior import Matcher
from .patches import PatchCutter


@dataclass(frozen=True, eq=False, repr=False)
class ImageEpitome:
    """A small image that wraps round. Each patch of an image is a noisy copy of a window of it.

    `learn_epitome` makes one.

    Attributes
    ----------
    mean, variance : (*shape, C) ndarray
        The Gaussian at each pixel, in the units of `Image.values`.
    classes : (*shape, K) ndarray
        The probability of each label at each pixel. K is 0 if it was learned without labels.
    patch : tuple of int
        The shape of a patch.
    objective : (rounds,) ndarray
        The log posterior of the parameters at the start of each round of EM, for one patch.
    """

    mean: NDArray[np.float32]
    variance: NDArray[np.float32]
    classes: NDArray[np.float32]
    patch: tuple[int, ...]
    objective: NDArray[np.float64]

    def __post_init__(self) -> None:
        if not (
            self.mean.ndim == len(self.patch) + 1
            and self.mean.shape == self.variance.shape
            and self.classes.shape[:-1] == self.shape
            and all(1 <= side <= size for side, size in zip(self.patch, self.shape, strict=True))
            and np.isfinite(self.mean).all()
            and (self.variance > 0).all()
            and (self.classes > 0).all()
        ):
            raise InputError(
                "An epitome needs a finite mean, variances and class probabilities above 0 at the "
                "same pixels, and a patch that fits inside it."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.mean.shape[:-1]

    @property
    def n_labels(self) -> int:
        """The number of classes."""
        return self.classes.shape[-1]

    def reconstruct(self, image: ImageLike, *, stride: int = 2) -> NDArray[np.float32]:
        """Redraw an image from the windows that its patches fit.

        The answer has the image's shape and units, and is 0 outside its mask.
        """
        image = self._checked(image)
        drawn, _ = self._average(self.mean, image, None, 1.0, stride)
        return (drawn * np.float32(image.white)).reshape(image.data.shape)

    def label_costs(
        self,
        image: ImageLike,
        labels: ArrayLike | None = None,
        *,
        temperature: float = 1.0,
        stride: int = 2,
    ) -> tuple[NDArray[np.float32], float]:
        """Bound the texture cost ``−Σ_k τ log Σ_T P(z, Q, T)^(1/τ)`` by a cost for each pixel.

        Parameters
        ----------
        image : Image or array_like
            What to label.
        labels : array_like of int, optional
            The labels ``Q`` at which the bound is to be tight, −1 where unknown. Without them,
            patches are placed by their values alone.
        temperature : float, optional
            ``τ``. Above 1 it spreads each patch over more places.
        stride : int, optional
            The step between patches. It is cut down to a divisor of the patch's side.

        Returns
        -------
        costs : (*shape, K) ndarray
            ``−Σ_T q(T) log ρ``, averaged over the patches that cover each pixel.
        constant : float
            Added to the costs of any labelling, it makes the bound, in the same units.
        """
        if not self.n_labels:
            raise InputError("This epitome knows no classes. Learn it with labels.")
        image = self._checked(image)
        known = None if labels is None else checked_labels(labels, image, self.n_labels)
        costs, evidence = self._average(-np.log(self.classes), image, known, temperature, stride)
        if known is None:
            return costs, -evidence
        paid = np.take_along_axis(costs, np.maximum(known, 0)[..., None], axis=-1)[known >= 0]
        return costs, -evidence - float(paid.sum(dtype=np.float64))

    def _average(
        self,
        table: NDArray[np.float32],
        image: Image,
        labels: NDArray[np.int32] | None,
        temperature: float,
        stride: int,
    ) -> tuple[NDArray[np.float32], float]:
        """Give each pixel the mean of ``table`` over where it lands, and the patches' evidence."""
        check_positive(temperature, "temperature")
        check_count(stride, "stride")
        matcher = Matcher(self, temperature, labelled=labels is not None)
        cutter = PatchCutter(image, labels, self.patch)
        corners, cover = cutter.lattice(stride)
        depth = table.shape[-1]
        shares = (table / cover).astype(np.float32).reshape(-1, depth)
        windows = shares[matcher.windows].reshape(len(shares), -1)

        def average(chunk: slice) -> tuple[slice, NDArray[np.float32], float]:
            posterior = matcher.posterior(cutter.cut(corners[chunk]))
            return chunk, kernels.average_windows(*posterior.sparse, windows), posterior.evidence

        canvas, total = np.zeros((len(cutter.symbols), depth), np.float32), 0.0
        for chunk, rows, evidence in matcher.in_chunks(average, len(corners)):
            kernels.paste(
                canvas, corners[chunk], cutter.offsets, rows.reshape(len(rows), -1, depth)
            )
            total += evidence
        averages = np.ascontiguousarray(canvas.reshape(*cutter.shape, depth)[cutter.interior])
        if image.mask is not None:
            averages[~image.mask] = 0
        return averages, total / cover

    def _checked(self, image: ImageLike) -> Image:
        ndim, channels = len(self.shape), self.mean.shape[-1]
        has_channels = not isinstance(image, Image) and np.ndim(image) == ndim + 1 and channels > 1
        image = as_image(image, channel_axis=-1 if has_channels else None)
        check_alike(image, ndim, channels)
        return image

    def __repr__(self) -> str:
        shape, patch = ("×".join(map(str, sides)) for sides in (self.shape, self.patch))
        return f"<ImageEpitome {shape}, patches {patch}, {self.n_labels or 'no'} classes>"


def check_alike(image: Image, ndim: int, channels: int) -> None:
    """Refuse an image whose axes or channels are not those of the epitome."""
    if (image.ndim, image.n_channels) != (ndim, channels):
        raise InputError(
            f"The epitome is of {ndim}D images with {channels} channel(s), but this one is "
            f"{image.ndim}D with {image.n_channels}. Give images of one kind."
        )


def checked_labels(labels: ArrayLike, image: Image, n_labels: int) -> NDArray[np.int32]:
    """Give labels that lie on the image and are below ``n_labels``, with −1 outside its mask."""
    array = as_integer_array(labels, "The labels").astype(np.int64)
    check_shape(array, image.shape, "The label image", "the image")
    if image.mask is not None:
        array[~image.mask] = -1
    if array.min() < -1 or array.max() >= n_labels:
        raise InputError(
            f"Labels run from 0 to {n_labels - 1}, with -1 for unknown, but these run from "
            f"{array.min()} to {array.max()}."
        )
    return array.astype(np.int32)
