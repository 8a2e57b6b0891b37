"""Random training images of nuclei and of cells, in 2D and 3D, on the U-Net's working grid.

An image is made in three steps: objects are laid out, painted, and put through a microscope. Real
images enter at any of them. Every number here is the end of a range that is meant to be wider than
what microscopes give.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import fft, ndimage
from skimage.measure import label

from graphseg.imaging.distance import distance_transform
from graphseg.imaging.filters import gaussian


@dataclass(frozen=True, eq=False)
class Real:
    """A labelled image: one or more signals in which its nuclei are bright, and their radii."""

    signals: list[np.ndarray]
    labels: np.ndarray
    radii: tuple[float, ...]


@njit
def _throw_darts(rng, forms, sizes, room, apart, clustered):
    """Try a few places for each ellipsoid, anywhere or beside another. Say which found room."""
    centres, placed = np.zeros((len(sizes), len(room))), np.zeros(len(sizes), np.bool_)
    for i in range(len(sizes)):
        other = int(rng.random() * i)
        beside = placed[other] and rng.random() < clustered
        for _ in range(12):
            for axis in range(len(room)):
                near = centres[other, axis] + 0.7 * rng.normal() * (sizes[i] + sizes[other])
                anywhere = rng.uniform(-0.5, room[axis] + 0.5)
                centres[i, axis] = near if beside and -0.5 < near < room[axis] + 0.5 else anywhere
            placed[i] = True
            for j in range(i):
                if (
                    placed[j]
                    and apart * (_share(centres, forms, i, j) + _share(centres, forms, j, i)) > 1
                ):
                    placed[i] = False
                    break
            if placed[i]:
                break
    return centres, placed


@njit(inline="always")
def _share(centres, forms, i, j):
    """Give the share of the way to the centre of ellipsoid j that lies inside ellipsoid i."""
    squares = 1e-12
    for b in range(centres.shape[1]):
        along = 0.0
        for a in range(centres.shape[1]):
            along += (centres[j, a] - centres[i, a]) * forms[i, a, b]
        squares += along**2
    return 1 / math.sqrt(squares)


class Scene:
    """The random choices for one image, whose typical object has these radii along the axes."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...], radii: np.ndarray) -> None:
        self.rng, self.shape, self.ndim = rng, shape, len(shape)
        self.radius = float(radii[-1])
        self.steps = tuple((self.radius / radii).tolist())

    # Randomness.

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def around(self, low: float, high: float) -> float:
        """Draw evenly on a logarithmic scale."""
        return math.exp(self.between(math.log(low), math.log(high)))

    def rotation(self) -> np.ndarray:
        return np.linalg.qr(self.rng.normal(size=(self.ndim, self.ndim)))[0]

    def field(self, length: float, stretch: float = 1.0) -> np.ndarray:
        """Give Gaussian noise of unit variance, smooth over a length in radii, or in fibres."""
        axes = [fft.fftfreq(n) for n in self.shape[:-1]] + [fft.rfftfreq(self.shape[-1])]
        scale = 2 * np.pi * length * self.radius
        waves = np.ix_(*(np.float32(a * scale / s) for a, s in zip(axes, self.steps, strict=True)))
        squares = sum(wave**2 for wave in waves)
        if stretch > 1:
            along = sum(float(a) * w for a, w in zip(self.rotation()[0], waves, strict=True))
            squares = squares + (stretch**2 - 1) * along**2
        squares.flat[0] = squares.max()
        gains = np.exp((squares.min() - squares).clip(-60) / 2)
        gains.flat[0] = 0
        values = fft.irfftn(gains * np.exp(6.283j * self.rng.random(gains.shape, "f4")), self.shape)
        return values / (values.std() + 1e-20)

    def blobs(self, length: float, level: float, stretch: float = 1.0) -> np.ndarray:
        """Give 1 where a `field` is above a level, and 0 elsewhere, with a narrow ramp."""
        return np.clip(3 * (self.field(length, stretch) - level) + 0.5, 0, 1)

    def each(self, labels: np.ndarray, low: float, high: float) -> np.ndarray:
        """Give every object its own value."""
        return np.float32(self.rng.uniform(low, high, labels.max() + 1))[labels]

    def blur(self, values: np.ndarray, length: float) -> np.ndarray:
        return gaussian(values, length * self.radius, self.steps)

    def distance(self, labels: np.ndarray, most: float = 2.0) -> np.ndarray:
        """Give the distance transform in radii, from the pixels' edges."""
        pixels = distance_transform(labels, self.steps, most * self.radius + 1)
        return np.maximum(pixels - 0.5, 0) / self.radius

    # Layouts.

    def ellipsoids(
        self,
        cover: float,
        variety: float,
        stretch: float,
        apart: float,
        extent: float,
        size: float = 1.0,
        slender: float = 0.0,
    ) -> np.ndarray:
        """Throw bent ellipsoids, and give each pixel to the nearest, out to ``extent`` of its size.

        ``variety`` and ``stretch`` are the deviations of their log sizes and log axes. ``apart`` is
        the least distance of two centres, as a share of that at which they touch. ``slender`` is
        added to the log of the longest axes, which then run side by side.
        """
        rng, ndim = self.rng, self.ndim
        steps = np.array(self.steps) / (self.radius * size)
        room = np.multiply(self.shape, steps)
        count = min(max(rng.poisson(cover * np.prod(room + 1) / (ndim + 1.15)), 1), 700)
        sizes = np.sort(np.exp(variety * rng.normal(size=count).clip(-2, 2.5)))[::-1].copy()
        logs = np.sort(stretch * rng.normal(size=(count, ndim)).clip(-2, 2))
        logs[:, -1] += slender
        axes = sizes[:, None] * np.exp(logs - logs.mean(axis=1, keepdims=True))
        disorder = self.around(0.02, 0.2) if slender else 0.15 if self.chance(0.3) else 10
        turns = np.linalg.qr(self.rotation() + disorder * rng.normal(size=(count, ndim, ndim)))[0]
        forms = turns / axes[:, None]
        centres, placed = _throw_darts(rng, forms, sizes, room, apart, self.between(0, 0.8))
        bend, length = self.between(0, 0.16), size * self.between(0.5, 1.2)
        if slender:
            bend, length = self.between(0.1, 0.7), self.between(2, 4)
        places = np.moveaxis(np.indices(self.shape), 0, -1) * steps
        places += bend * np.stack([self.field(length) for _ in steps], axis=-1)
        halves = extent * np.linalg.norm(turns * axes[:, None], axis=2) + 3 * bend
        boxes = (np.stack([centres - halves, centres + halves + steps], -1) / steps[:, None]).clip(
            0
        )
        labels, nearest = np.zeros(self.shape, np.int32), np.full(self.shape, np.inf)
        for i in np.flatnonzero(placed):
            box = tuple(slice(int(first), int(last)) for first, last in boxes[i])
            inner = (places[box] - centres[i]) @ forms[i]
            far = np.sqrt(np.einsum("...i,...i", inner, inner))
            outside = (far - 1) * sizes[i] ** 0.7
            own = (far < extent) & (outside < nearest[box])
            np.copyto(labels[box], i + 1, where=own)
            np.copyto(nearest[box], outside, where=own)
        return labels

    def nuclei(self) -> np.ndarray:
        cover = self.around(0.02, 0.3) if self.chance(0.4) else self.between(0.25, 0.9)
        shapes = self.between(0.04, 0.33), self.around(0.06, 0.45 if self.ndim == 2 else 0.3)
        return self.ellipsoids(cover, *shapes, self.between(0.68, 1.05), 1.0)

    def cells(self, variety: float) -> np.ndarray:
        stretch = self.between(0.15, 0.55) if variety > 0.25 else self.around(0.03, 0.45)
        if self.chance(0.15):
            return self.ellipsoids(self.between(0.2, 0.9), variety, stretch, 0.75, 1.15, 0.95)
        slender = self.between(0.5, 1.9) * self.chance(0.25)  # As in a columnar epithelium.
        shapes = (min(variety, 0.3), stretch / 2) if slender else (variety, stretch)
        labels = self.ellipsoids(1.3, *shapes, self.between(0.7, 0.9), 2.2, 0.85, slender)
        _, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
        return labels[*nearest]

    def crop(self, real: Real) -> tuple[np.ndarray, np.ndarray]:
        """Give a turned, sheared and zoomed part of a real image, and its labels."""
        turn = np.eye(self.ndim)
        turn[0, 0] = self.rng.choice([-1, 1])
        turn[-2:, -2:] = np.linalg.qr(self.rng.normal(size=(2, 2)))[0] * self.rng.choice([-1, 1], 2)
        turn[-2:, -2:] += 0.08 * self.rng.normal(size=(2, 2))
        shrink = np.multiply(real.radii, self.steps) / self.radius
        matrix, sides = shrink[:, None] * turn, np.array(real.labels.shape)
        margin = np.minimum(0.45 * shrink * self.shape, sides / 2)
        centre = self.rng.uniform(margin, sides - margin + 1e-6)
        options = {
            "offset": centre - matrix @ self.shape / 2,
            "output_shape": self.shape,
            "mode": "mirror",
        }
        signal = real.signals[self.rng.integers(len(real.signals))]
        if shrink.max() > 1.1:
            sigmas = 0.4 * np.sqrt(np.maximum(shrink**2 - 1, 1e-4))
            signal = gaussian(signal, 1.0, tuple(1 / sigmas))
        return (
            ndimage.affine_transform(signal, matrix, order=1, **options),
            ndimage.affine_transform(real.labels, matrix, order=0, **options),
        )

    # Painting.

    def gains(self, labels: np.ndarray) -> np.ndarray:
        """Give each nucleus its own brightness. A few may outshine the rest."""
        gains = np.exp(self.around(0.05, 0.7) * self.rng.normal(size=labels.max() + 1).clip(-2, 2))
        if self.chance(0.25):
            gains[self.rng.random(len(gains)) < 0.08] *= self.around(2, 15)
        return np.float32(gains)[labels]

    def chromatin(self, labels: np.ndarray) -> np.ndarray:
        """Paint nuclei of brightness 1: flat, domed or rimmed, with grain, spots and nucleoli."""
        depth, light = self.distance(labels), np.float32(labels > 0)
        if self.chance(0.3):
            light *= 1 - self.between(0.1, 0.6) * np.exp(-depth / self.between(0.15, 0.5))
        elif self.chance(0.35):
            hollow = self.each(labels, -0.2, self.between(0.3, 0.9)).clip(0)
            light *= 1 - hollow * (1 - np.exp(-((depth / self.between(0.12, 0.35)) ** 2)))
        for low, high in ((0.04, 0.15), (0.15, 0.6)):
            grain = self.around(0.03, 0.4) * self.each(labels, 0.4, 1)
            light *= np.exp(grain * self.field(self.around(low, high)))
        if self.chance(0.35):
            spots = self.blobs(self.between(0.06, 0.18), self.between(1.3, 2.3))
            light *= 1 + self.around(0.4, 3) * spots
        if self.chance(0.35):
            holes = self.blobs(self.between(0.15, 0.33), self.between(0.7, 1.7))
            light *= 1 - self.between(0.3, 0.95) * holes * np.clip(6 * depth - 1, 0, 1)
        if self.chance(0.6):
            seams = np.exp(-depth / 0.12) - np.exp(-self.distance(labels > 0) / 0.12)
            light *= 1 - self.between(-0.3, 0.9) * seams
        return light

    def tissue(self, labels: np.ndarray) -> np.ndarray:
        """Paint stained cytoplasm and fibres, with empty gaps, fainter than the nuclei."""
        fibres = self.field(self.around(0.05, 0.25), self.around(1, 7)) * self.between(0.08, 0.4)
        light = np.exp(fibres + self.between(0.05, 0.3) * self.field(self.around(0.15, 1.0)))
        light *= np.exp(self.between(0.02, 0.25) * self.field(0.06))
        for _ in range(self.rng.integers(3)):
            gaps = self.blobs(self.around(0.15, 1.5), self.between(0, 1.5), self.around(1, 5))
            light *= 1 - self.between(0.5, 1) * gaps
        if self.chance(0.4):
            walls = np.abs(self.field(self.between(0.6, 1.5))) < self.between(0.04, 0.15)
            light += self.between(0.2, 0.9) * walls * self.blobs(1.0, 0)
        if self.chance(0.3):
            halo = self.blur(labels > 0, self.between(0.2, 0.5)) * self.blobs(1.5, 0)
            light *= np.clip(1 - 3 * halo, 0.1, 1)
        return (
            light
            * self.between(0.1, 0.55)
            * (1 - self.blur(labels > 0, 0.05) * self.between(0.5, 1))
        )

    def surroundings(self, light: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Add what is no nucleus: cytoplasm, haze, specks, streaks, and things out of focus."""
        if self.chance(0.2):
            near = self.blur(labels > 0, self.between(0.5, 1.2)) * np.exp(0.6 * self.field(0.7))
            body = np.clip((near - self.between(0.03, 0.2)) * self.around(4, 40), 0, 1)
            light = light + self.around(0.05, 0.4) * body * np.exp(0.2 * self.field(0.15))
        if self.chance(0.5):
            light = light + self.around(0.05, 0.9) * self.blur(light, self.around(0.5, 2))
        if self.chance(0.25):
            specks = self.blobs(self.between(0.05, 0.14), self.between(2.6, 3.9))
            light = light + self.around(0.3, 8) * specks
        if self.chance(0.12):
            streaks = self.blobs(
                self.between(0.08, 0.25), self.between(1.8, 2.8), self.between(8, 25)
            )
            light = light + self.around(0.2, 3) * streaks
        if self.chance(0.3):
            light = light + self.around(0.02, 0.25) * self.blur(self.blobs(0.7, 1.0), 0.5)
        return light

    def membranes(self, labels: np.ndarray) -> np.ndarray:
        """Paint walls that vary and fade, around cells with some light and a nucleus inside."""
        depth = self.distance(labels + 1, 1.0)
        width = self.around(0.04, 0.3) * np.exp(self.between(0, 0.3) * self.field(0.8))
        light = np.exp(-((depth / width) ** self.between(1, 2.5)))
        light *= np.exp(self.around(0.05, 0.55) * self.field(self.around(0.15, 1.5)))
        if self.chance(0.4):
            light *= self.blur(self.each(labels, self.between(0.1, 0.8), 1.3) * (labels > 0), 0.08)
        if self.chance(0.4):
            light *= 1 - self.between(0.4, 1) * self.blobs(
                self.between(0.1, 0.4), self.between(0.9, 2)
            )
        if self.ndim == 3 and self.chance(0.5):  # A microscope shows level walls poorly.
            slopes = np.abs(np.gradient(depth, *self.steps))
            level, total = self.blur(slopes[0], 0.2), self.blur(slopes.sum(axis=0), 0.2)
            light *= 1 - self.between(0.2, 0.8) * level / (total + 1e-6)
        inside = self.each(labels, 0.3, 1) * np.exp(
            self.around(0.05, 0.5) * self.field(self.around(0.05, 0.4))
        )
        if self.chance(0.4):
            nucleus = np.clip(8 * (depth + 0.12 * self.field(0.5) - self.between(0.35, 0.6)), 0, 1)
            inside *= 1 + self.between(-0.9, 1.2) * nucleus
        if self.chance(0.3):
            inside += self.around(1, 5) * self.blobs(self.between(0.05, 0.12), self.between(2, 3))
        return light + self.around(0.02, 0.5) * inside * (labels > 0)

    def micrograph(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Paint an electron micrograph, whose membranes are thick and whose organelles have some.

        Give the labels too, without the membranes.
        """
        depth = self.distance(labels + 1)
        width = self.between(0.05, 0.15) * np.exp(0.3 * self.field(0.8))
        smear = self.blobs(0.8, self.between(0.6, 1.6))
        light = np.exp(-((depth / (width * (1 + 1.5 * smear))) ** 2)) * (1 - 0.5 * smear)
        light *= np.exp(0.2 * self.field(0.3))
        rounded = self.blur(depth, 0.15)
        inside = (depth > 0.7 * width) & (rounded > 1.3 * width) & (labels > 0)
        light = np.maximum(light, self.between(0.3, 0.8) * ~inside * (labels > 0))
        bodies = self.ellipsoids(
            self.between(0.1, 0.6), 0.35, 0.25, 1.0, 1.0, self.between(0.6, 1.3)
        )
        bodies *= ~np.isin(bodies, bodies[depth < self.between(0.1, 0.3)])
        cristae = self.each(bodies, 0.35, 0.9) * (1 + 0.2 * self.field(0.07, 3))
        rims = np.exp(-self.distance(bodies, 0.5) / 0.08)
        cytoplasm = self.each(labels, 0, self.between(0.05, 0.35))
        cytoplasm = cytoplasm + self.between(0.04, 0.14) * self.field(self.between(0.06, 0.14))
        vesicles = self.field(self.between(0.12, 0.25))
        rings = np.exp(-(((vesicles - self.between(0.6, 1.4)) / 0.45) ** 2))
        cytoplasm += (
            self.between(0.15, 0.6)
            * rings
            * (self.each(labels, 0, 1) > 0.5)
            * self.blobs(1.0, -0.5)
        )
        cytoplasm += self.between(0.2, 0.7) * self.blobs(
            self.between(0.07, 0.15), 2.1, self.around(1, 3)
        )
        cytoplasm = np.where(bodies > 0, np.maximum(cristae, 0.9 * rims), cytoplasm)
        return np.maximum(light, cytoplasm) + 0.3 * np.minimum(light, cytoplasm), labels * inside

    # The microscope.

    def optics(self, light: np.ndarray, most: float) -> np.ndarray:
        """Blur by up to ``most`` radii; in a stack, further along z, and sample that coarsely."""
        light = self.blur(light, self.around(0.04, most))
        if self.ndim == 2 and self.chance(0.15):
            light += self.blobs(2.0, 0.3) * (self.blur(light, most) - light)
        if self.ndim == 3:
            along = self.radius * self.between(0.03, 2.4 * most)
            light = gaussian(light, along, (self.steps[0], np.inf, np.inf))
        return light

    def camera(self, light: np.ndarray, noisiest: float) -> np.ndarray:
        """Light unevenly, add noise, and record with a curve, a ceiling and faults."""
        rng = self.rng
        light = np.maximum(light, 0) + self.around(0.005, 0.5)
        if self.chance(0.6):
            light = light * np.exp(self.around(0.03, 0.5) * self.field(self.around(3, 10)))
        if self.ndim == 3 and self.chance(0.3):
            light = (
                light * np.geomspace(1, self.around(0.3, 3), len(light), dtype="f4")[:, None, None]
            )
        if self.chance(0.95):
            noise = rng.standard_normal(self.shape, "f4")
            if self.chance(0.4):
                noise = gaussian(noise, self.between(0.4, 1.0))
            share = self.between(0, 1)
            deviation = np.sqrt(share * light + (1 - share) * 0.5) / noise.std()
            light = light + self.around(0.01, noisiest) * deviation * noise
        if self.ndim == 3 and self.chance(0.4):
            slices = int(len(light) / self.between(1.2, 2.2))
            few = light[np.linspace(0, len(light) - 1, slices).round().astype(int)]
            at = np.linspace(0, slices - 1.001, len(light), dtype="f4")
            below, share = at.astype(int), (at % 1)[:, None, None]
            light = few[below] * (1 - share) + few[below + 1] * share
        if self.chance(0.15):
            light = np.maximum(light, np.percentile(light, self.between(5, 40)))
        if self.chance(0.3):
            light = (light - light.min()) ** self.around(0.6, 1.5)
        if self.chance(0.15):
            light = np.minimum(
                light, max(np.percentile(light, self.between(88, 99.5)), light.min() + 0.7)
            )
        if self.chance(0.05):
            light.flat[rng.integers(light.size, size=rng.integers(1, 20))] += self.around(1, 30)
        if self.chance(0.03):
            light[..., rng.integers(self.shape[-1])] += self.around(0.3, 10)
        return np.float32(light)

    def scale_bar(self, light: np.ndarray, labels: np.ndarray) -> None:
        """Draw a bar in place, over whatever is there."""
        y, x = self.rng.integers(np.array(self.shape[-2:]) - 10)
        box = np.s_[..., y : y + self.rng.integers(2, 7), x : x + self.rng.integers(25, 70)]
        light[box], labels[box] = light.max() * self.around(1, 3), 0

    # Whole images.

    def image_of_nuclei(self, real: Real | None) -> tuple[np.ndarray, np.ndarray]:
        """Give a signal and its labels: from a real image, from its labels, or from nothing."""
        if real is not None and self.chance(0.85):
            return self._augmented(*self.crop(real))
        if real is None and self.ndim == 2 and self.chance(0.35):
            return self.image_of_section()
        labels = self.nuclei() if real is None else self.crop(real)[1]
        if self.chance(0.05):  # A binary mask, which shape alone must split.
            return self.blur(labels > 0, self.between(0.02, 0.1)), labels
        if self.chance(0.06):
            labels[:] = 0
        if self.chance(0.2 if self.ndim == 2 else 0.1):
            light = self.chromatin(labels) * self.each(labels, self.between(0.5, 0.9), 1.4)
            light = self.camera(self.optics(light + self.tissue(labels), 0.12), 0.1)
        else:
            light = self.surroundings(self.chromatin(labels) * self.gains(labels), labels)
            light = self.camera(self.optics(light, 0.25), 0.45 if self.ndim == 2 else 0.9)
        if self.chance(0.03):
            self.scale_bar(light, labels)
        return light, labels

    def image_of_section(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the haematoxylin of a section: nuclei of several cell types, in stained tissue."""
        labels, light = np.zeros(self.shape, np.int32), np.zeros(self.shape, np.float32)
        # The size, slenderness and hollowness of epithelial nuclei, lymphocytes and fibroblasts.
        kinds = (1.15, 0, 0.85), (0.75, 0, 0.25), (0.85, self.between(0.7, 1.6), 0.45)
        covers = self.around(0.1, 0.7) * self.rng.dirichlet([1.2, 0.4, 0.6])
        for (size, slender, hollow), cover in zip(kinds, covers, strict=True):
            shapes = self.between(0.1, 0.28), self.between(0.1, 0.3), self.between(0.85, 1.1)
            new = self.ellipsoids(cover, *shapes, 1.0, size, slender)
            hidden = np.bincount(new.ravel(), labels.ravel() > 0) / np.bincount(new.ravel()).clip(1)
            new *= (hidden < 0.15)[new] & (labels == 0)
            light += self.stained_chromatin(new, hollow * self.between(0.3, 1.05))
            labels = np.where(new > 0, new + labels.max(), labels)
        light, labels = self.wrinkled(light + self.stroma(labels), labels)
        unfocused = self.blobs(1.2, self.between(0, 2))
        light += self.blur(unfocused, 0.3) * (self.blur(light, self.between(0.12, 0.22)) - light)
        return self.camera(self.blur(light, self.between(0.06, 0.15)), 0.06), labels

    def wrinkled(self, light: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give ragged outlines, as fixation does."""
        length, height = self.between(0.25, 0.6), self.between(0.08, 0.3) * self.radius
        places = np.indices(self.shape) + [height * length * self.field(length) for _ in self.shape]
        return (
            ndimage.map_coordinates(light, places, order=1, mode="nearest"),
            ndimage.map_coordinates(labels, places, order=0, mode="nearest"),
        )

    def stained_chromatin(self, labels: np.ndarray, hollow: float) -> np.ndarray:
        """Paint nuclei that differ: from dense and even, to pale with a rim and clumps."""
        depth, pale = self.distance(labels, 1.0), self.each(labels, 0.3 * hollow, 1.2 * hollow)
        rim = np.exp(-((depth / self.between(0.12, 0.25)) ** 2) + 0.35 * self.field(0.35))
        clumps = np.exp(self.between(0.3, 0.7) * self.field(self.between(0.08, 0.16)))
        nucleoli = self.blobs(self.between(0.12, 0.2), self.between(1.2, 2.5)) * (depth > 0.25)
        pattern = self.between(0.4, 1) * rim + 0.3 * clumps + nucleoli - self.between(0.2, 0.5)
        even = np.exp(self.between(0.05, 0.25) * (self.field(0.12) + self.field(0.35)))
        gains = self.each(labels, self.between(0.25, 0.7), 1.2) * self.around(0.7, 1.3)
        return (labels > 0) * gains * ((1 - pale) * even + pale * pattern)

    def stroma(self, labels: np.ndarray) -> np.ndarray:
        """Paint cytoplasm and bundles of fibres, with blotches, and with clefts that have edges."""
        lengths = self.around(0.08, 0.25), self.around(0.2, 0.6)
        bundles = [sum(self.field(n, self.around(1, 6)) for n in lengths) for _ in range(2)]
        texture = bundles[0] + self.blur(self.blobs(2.0, 0), 0.3) * (bundles[1] - bundles[0])
        light = np.exp(self.between(0.08, 0.28) * texture + self.between(0, 0.3) * self.field(1.5))
        light *= np.exp(self.between(0.03, 0.2) * self.field(0.08))
        for _ in range(self.rng.integers(4)):
            clefts = self.blobs(self.around(0.2, 1.5), self.between(0.3, 1.6), self.around(1, 5))
            edges = self.between(0, 2.5) * clefts * (1 - clefts) * self.blobs(0.8, 0)
            light *= 1 + edges - self.between(0.5, 1) * clefts
        if self.chance(0.3):
            halo = self.blur(labels > 0, self.between(0.2, 0.5)) * self.blobs(1.0, 0.3)
            light *= np.clip(1 - 3 * halo, 0.15, 1)
        inside = self.blur(labels > 0, 0.05)
        return self.around(0.15, 0.8) * (light + inside * (self.between(0.7, 1.1) - light))

    def _augmented(self, light: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.chance(0.4):
            return light, labels
        if self.chance(0.5):
            gains = self.gains(labels)
            light = (
                light
                * (self.blur(gains * (labels > 0), 0.1) + 0.02)
                / (self.blur(labels > 0, 0.1) + 0.02)
            )
        if self.ndim == 2 and self.chance(0.25):
            light = light + self.optics(self.tissue(labels), 0.1)
        light = self.surroundings(light, labels)
        return self.camera(self.optics(light, 0.15) if self.chance(0.3) else light, 0.3), labels

    def image_of_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Give a signal in which the membranes are bright, and its labels."""
        if self.chance(0.05):
            return self.image_of_noise()
        if self.chance(0.1):
            return self.image_of_bodies()
        if self.ndim == 2 and self.chance(0.4):
            return self.image_of_neuropil()
        electrons = self.chance(0.2 if self.ndim == 2 else 0.12)
        labels = self.cells(self.between(0.4, 0.9) if electrons else self.around(0.05, 0.6))
        if self.chance(0.2):  # The tissue ends.
            labels *= ~np.isin(labels, labels[self.field(4.0) > self.between(0.3, 1.5)])
        if electrons:
            light, labels = self.micrograph(labels)
            return self.camera(self.optics(light, 0.07), 0.15), labels
        if self.chance(0.1 if self.ndim == 2 else 0.25):
            return self.boundary_map(labels), labels
        light = self.optics(self.membranes(labels), 0.14 if self.chance(0.75) else 0.22)
        light /= np.percentile(light, 97) + 0.05
        if self.chance(0.3):
            light += (labels == 0) * self.tissue(labels) * self.between(0.1, 0.8)
        return self.camera(light, 0.4), labels

    def boundary_map(self, labels: np.ndarray) -> np.ndarray:
        """Paint walls as a network's probabilities show them: smooth, broad and saturated."""
        width = self.between(0.08, 0.4)
        walls = np.exp(-((self.distance(labels + 1, 1.5) / width) ** self.between(1, 2)))
        walls *= np.exp(self.between(0.02, 0.3) * self.field(self.between(0.4, 1.5)))
        light = self.optics(walls + self.around(0.005, 0.08) * np.exp(0.7 * self.field(0.4)), 0.22)
        light = (light / (np.percentile(light, 90) + 0.05)) ** self.between(0.8, 2)
        return self.blur(np.tanh(self.around(0.5, 3) * light), self.between(0.03, 0.15))

    def image_of_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """Give an empty field, whose noise may be blurred, and may hold specks."""
        light = 1 + self.around(0.01, 0.3) * self.field(self.around(0.03, 0.8)) * self.chance(0.8)
        if self.chance(0.4):
            specks = self.rng.random(self.shape) < self.around(0.005, 1) / self.radius**self.ndim
            specks = self.blur(np.float32(specks), self.between(0.04, 0.2))
            light += self.between(-1, 1) * specks / (specks.max() + 1e-9)
        light = light if self.chance(0.4) else self.camera(light, 0.2)
        return light, np.zeros(self.shape, np.int32)

    def image_of_neuropil(self) -> tuple[np.ndarray, np.ndarray]:
        """Give a grainy micrograph of profiles full of vesicles, with dense glia between them."""
        shapes = self.between(0.4, 0.7), self.between(0.15, 0.45)
        labels = self.ellipsoids(self.between(1, 1.8), *shapes, 0.85, self.between(1.3, 2.2), 1.05)
        if self.chance(0.4):
            labels *= np.abs(self.field(self.between(3, 5))) > self.between(0.08, 0.2)
        glia, labels = labels == 0, np.int32(label(labels + 1, connectivity=1))
        depth = self.distance(labels)
        width = self.between(0.09, 0.19) * np.exp(0.15 * self.field(0.8))
        oblique = self.blur(self.blobs(0.7, self.between(0.7, 1.8)), 0.2)
        walls = np.exp(-((depth / (width * (1 + 1.6 * oblique))) ** 2)) * (1 - 0.55 * oblique)
        walls *= np.exp(0.15 * self.field(0.3))
        inside = self.blur(depth, 0.1) > 1.1 * width * (1 + 0.5 * oblique)
        inside &= depth > np.maximum(0.8 * width, 0.6 / self.radius)
        walls = np.maximum(walls, self.between(0.3, 0.6) * self.blur(~inside, 0.08))
        cytoplasm = self.organelles(labels, depth) + glia * self.between(0.1, 0.3)
        light = np.maximum(walls, cytoplasm) + 0.3 * np.minimum(walls, cytoplasm)
        light += self.between(0.05, 0.17) * self.field(self.between(0.05, 0.09))
        labels = np.int32(label(labels * inside, connectivity=1))
        labels *= np.bincount(labels.ravel())[labels] > 0.08 * self.radius**self.ndim
        return self.camera(self.optics(light + 0.3, 0.06), 0.1), labels

    def organelles(self, labels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Paint cytoplasm with vesicles, granules, strands and mitochondria."""
        light = self.each(labels, 0, self.between(0.1, 0.3)) + 0.05 * self.field(0.2)
        size = self.between(0.15, 0.3)
        clouds = self.each(labels, -0.4, 1.3) * self.blobs(1.2, -0.8) / (size * self.radius) ** 2
        centres = self.rng.random(self.shape) < 0.13 * clouds * (depth > 1.5 * size)
        far = ndimage.distance_transform_edt(~centres, self.steps) / self.radius
        light += self.between(0.25, 0.7) * np.exp(-(((far - size) / 0.09) ** 2))
        for stretch, level in ((1, 2.3), (self.between(2, 6), 2.0)):
            light += self.between(0.1, 0.6) * self.blobs(self.between(0.07, 0.14), level, stretch)
        bodies = self.ellipsoids(self.between(0.2, 0.7), 0.3, 0.2, 1.0, 1.0, self.between(0.7, 1.5))
        bodies *= ~np.isin(bodies, bodies[depth < self.between(0.1, 0.3)])
        cristae = self.each(bodies, 0.35, 0.8) * (1 + 0.15 * self.field(0.07, 3))
        rims = 0.85 * np.exp(-self.distance(bodies, 0.5) / 0.12)
        return np.where(bodies > 0, np.maximum(cristae, rims), light)

    def image_of_bodies(self) -> tuple[np.ndarray, np.ndarray]:
        """Give cells that show no membranes, but stand out as nuclei do. All else is their wall."""
        light, labels = self.image_of_nuclei(None)
        return -light, labels
