import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import graphseg as gs
from graphseg.core.errors import InputError, NotFittedError
from graphseg.methods.atlas.position import Position
from graphseg.methods.texture.potentials import Epitome, PatchGMM, TextureEnergy
from graphseg.potentials.smoothness import Potts

MAKERS = {
    "epitome": lambda: Epitome(size=12, patch=4, rounds=3, n_patches=1000),
    "patches": PatchGMM,
    "energy": lambda: TextureEnergy(scales=[0.7, 1.4], pool=2, reorient=True),
    "fuse": Position,
    "register": lambda: Position("register"),
    "share": lambda: Position("share"),
}
every_potential = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def grains(seed, shape=(40, 40)):
    """Two halves with the same histogram, whose grain runs along different axes."""
    noise = np.random.default_rng(seed).normal(size=shape)
    labels = (np.indices(shape)[-1] >= shape[-1] // 2).astype(int)
    along = [gaussian_filter(noise, 1.5, axes=[axis], mode="wrap") for axis in (-1, -2)]
    return (128 + 60 * np.choose(labels, along)).clip(0, 255).astype(np.uint8), labels


def rings(centre, radius, shape=(60, 60)):
    """A disc with a thin bright rim, placed in shares of the frame."""
    y, x = (np.indices(shape) + 0.5) / np.reshape(shape, (2, 1, 1))
    labels = np.digitize(np.hypot(y - centre[0], x - centre[1]), [radius, radius + 0.04])
    return np.choose(labels, [0.5, 1.0, 0.1]), labels


def costs_of(potential, image, n_labels=2):
    image = image if isinstance(image, gs.Image) else gs.Image(image)
    return potential.term(gs.Grid(image.shape, mask=image.mask), image, n_labels).costs


@every_potential
@pytest.mark.parametrize(
    ("shape", "colour"), [((40, 40), False), ((40, 40), True), ((8, 20, 20), False)]
)
def test_a_new_image_is_labelled(make, shape, colour):
    def example(seed):
        values, labels = grains(seed, shape)
        coloured = np.stack([values, values // 2, 255 - values], axis=-1)
        return gs.Image(coloured, channel_axis=-1) if colour else gs.Image(values), labels

    (image, labels), (new, truth) = example(0), example(1)
    nodes = {"it": make().fit([image], [labels])}
    model = gs.Model(nodes, {"smooth": Potts()}, weights={"smooth": 5}, rounds=1)
    assert (model.predict(new) - 1 == truth).mean() > 0.9


@every_potential
def test_dtype_and_pixels_outside_the_mask_change_nothing(make):
    (image, labels), (new, _) = grains(0), grains(1)
    potential, mask = make().fit([image], [labels]), np.tri(40, k=15, dtype=bool)
    expected = costs_of(potential, gs.Image(new, mask=mask))[mask]
    for other in new.astype(np.uint16) * 257, np.where(mask, new / 255, np.nan):
        found = costs_of(potential, gs.Image(other, mask=mask))[mask]
        np.testing.assert_allclose(found, expected, atol=0.02)


@every_potential
def test_classes_without_examples_never_win(make):
    image, labels = grains(0)
    potential = make().fit([image, image], [2 * labels, np.full_like(labels, -1)])
    costs = costs_of(potential, grains(1, (30, 50))[0], n_labels=4)
    assert np.isfinite(costs).all()
    assert set(np.unique(costs.argmin(axis=-1))) == {0, 2}


@every_potential
def test_misuse_is_explained(make):
    image, labels = grains(0)
    with pytest.raises(NotFittedError, match="graphseg train"):
        costs_of(make(), image)
    fitted = make().fit([image], [labels])
    with pytest.raises(InputError, match="n_labels=2"):
        costs_of(fitted, image, n_labels=1)
    with pytest.raises(InputError, match=r"3D|axes"):
        costs_of(fitted, np.ones((5, 6, 7)))


def test_the_alternation_never_raises_the_bound():
    (image, labels), (new, _) = grains(0), grains(1)
    nodes = {"texture": MAKERS["epitome"]().fit([image], [labels])}
    model = gs.Model(nodes, {"smooth": Potts()}, "expansion", weights={"smooth": 0.2}, rounds=4)
    energies = [trace[-1].energy for trace in model.run(new).traces]
    assert len(energies) > 2
    assert (np.diff(energies) < 1e-2).all()
    assert energies[-1] < energies[0] - 1


def test_the_share_is_that_of_the_training_labels():
    images, labels = [np.zeros((4, 4))] * 4, [np.full((4, 4), label) for label in (0, 0, 0, 1)]
    costs = costs_of(Position("share").fit(images, labels), np.zeros((7, 9)))
    np.testing.assert_allclose(np.exp(-costs), np.broadcast_to([0.75, 0.25], (7, 9, 2)), atol=2e-3)


@pytest.mark.parametrize("shape", [(60, 60), (90, 90), (700, 700)])
def test_registration_follows_a_thin_rim_that_the_share_loses(shape):
    images, labels = zip(rings((0.45, 0.42), 0.22), rings((0.55, 0.5), 0.3), strict=True)
    new, truth = rings((0.5, 0.58), 0.25, shape)

    def rim_found(method):
        found = costs_of(Position(method).fit(images, labels), new, 3).argmin(axis=-1)
        return ((found == 1) & (truth == 1)).sum() / ((found == 1) | (truth == 1)).sum()

    assert min(rim_found("fuse"), rim_found("register")) > 0.7 > 0.3 > rim_found("share")


def test_where_images_say_nothing_the_border_lies_midway():
    labels = [(np.indices((20, 40))[1] >= border).astype(int) for border in (14, 24)]
    flat = np.ones((20, 40))
    found = costs_of(Position().fit([flat, flat], labels), flat).argmin(axis=-1)
    np.testing.assert_array_equal(found, np.indices((20, 40))[1] >= 19)


def band(start):
    return np.digitize(np.indices((24, 48))[1], [start, start + 4]) % 2


def test_a_band_that_no_image_shows_moves_midway_and_keeps_its_width():
    flat = np.ones((24, 48))

    def found(method):
        fitted = Position(method).fit([flat, flat], [band(18), band(22)])
        return costs_of(fitted, flat).argmin(axis=-1)

    np.testing.assert_array_equal(found("fuse"), band(20))
    assert found("register").sum() <= band(20).sum() / 2


def test_a_training_image_keeps_its_own_labels(rng):
    images = gaussian_filter(rng.normal(size=(2, 24, 48)), (0, 2, 2))
    fitted = Position().fit(list(images), [band(18), band(22)])
    np.testing.assert_array_equal(costs_of(fitted, images[0]).argmin(axis=-1), band(18))


def test_the_most_alike_training_image_is_chosen():
    (noise, halves), (disc, labels) = grains(0, (60, 60)), rings((0.5, 0.5), 0.25)
    potential = Position(nearest=1).fit([noise, disc], [halves, labels])
    np.testing.assert_array_equal(costs_of(potential, disc, 3).argmin(axis=-1), labels)


def test_thin_marks_on_a_large_image_are_kept():
    marks = np.full((1100, 1100), -1)
    marks[301, 100], marks[802, 1000] = 0, 1
    found = costs_of(Position().fit([np.ones(marks.shape)], [marks]), np.ones((50, 50)))
    assert (found[13, 5].argmin(), found[36, 45].argmin()) == (0, 1)


def test_a_mask_like_the_labelled_region_is_matched_as_the_outline_and_a_frame_is_not():
    def specimen(column):
        y, x = np.indices((60, 60))
        return np.where(np.hypot(y - 30, x - column) < 27, 1 * (x > column), -1)

    flat, truth = np.ones((60, 60)), specimen(31)
    position = Position().fit([flat], [specimen(29)])

    def found(mask):
        return costs_of(position, gs.Image(flat, mask=mask)).argmin(axis=-1)[truth >= 0]

    assert np.mean(found(truth >= 0) == truth[truth >= 0]) > 0.995
    np.testing.assert_array_equal(found(np.pad(np.ones((58, 58), bool), 1)), found(None))
