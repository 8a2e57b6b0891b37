import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import graphseg as gs
from graphseg.core.errors import InputError


def mosaic(seed, shape=(48, 48)):
    """Two halves, labelled 3 and 8, that differ only in the direction of their grain."""
    noise = np.random.default_rng(seed).normal(size=shape)
    second = np.indices(shape)[-1 - seed % 2] >= shape[-1] // 2
    along = [gaussian_filter(noise, 1.5, axes=[axis], mode="wrap") for axis in (-1, -2)]
    return 5 + np.choose(second, along), np.where(second, 8, 3)


def section(radius, size=64):
    """Two halves that look alike, 1 and 2, with a thin bright ring, 3, on a background of 0."""
    y, x = (np.indices((size, size)) + 0.5) / size - 0.5
    distance = np.hypot(y, x)
    labels = np.where(np.abs(distance - radius) < 0.012, 3, 1 + (x > 0)) * (distance < 0.46)
    return np.choose(labels, [0, 100, 100, 200]).astype(np.uint8), labels


def test_texture_learns_from_one_partly_labelled_image_and_survives_saving(tmp_path):
    (image, labels), (new, truth) = mosaic(0), mosaic(1)
    labels[:, 20:28] = 0
    model = gs.load_model("texture").fit([image], [labels], ignore=0)
    model.save(tmp_path / "grain.gseg")
    found = gs.load_model(tmp_path / "grain.gseg").predict(new)
    np.testing.assert_array_equal(found, model.predict(new))
    assert (found == truth).mean() > 0.95


def test_texture_labels_volumes():
    (image, labels), (new, truth) = mosaic(0, (6, 24, 24)), mosaic(1, (6, 24, 24))
    model = gs.load_model("texture").fit([gs.Image(image, spacing=(3, 1, 1))], [labels])
    assert (model.predict(new, spacing=(3, 1, 1)) == truth).mean() > 0.9


def test_atlas_keeps_a_thin_tract_and_survives_saving(tmp_path):
    images, labels = zip(section(0.23), section(0.28), strict=True)
    model = gs.load_model("atlas").fit(images, labels, ignore=0)
    model.save(tmp_path / "brain.gseg")
    new, truth = section(0.25)
    found = gs.load_model(tmp_path / "brain.gseg").predict(new / 255, mask=truth > 0)
    np.testing.assert_array_equal(found, model.predict(new, mask=truth > 0))
    assert (found == truth).mean() > 0.95
    assert (found[truth == 3] == 3).mean() > 0.85


@pytest.mark.parametrize("name", ["texture", "atlas"])
def test_an_untrained_model_says_so(name):
    with pytest.raises(InputError, match=r"fit|train"):
        gs.segment(np.eye(8), model=name)


def test_registration_beats_the_share_on_a_real_section(real_data):
    root = real_data / "mouse_allen_ccf"
    names = [f"coronal_{number}.png" for number in (124, 136, 130)]
    images = [gs.read_image(root / "images" / name) for name in names]
    labels = [gs.read_labels(root / "labels" / name) for name in names]

    def accuracy(method):
        model = gs.Model({"position": gs.potentials.Position(method)})
        return model.fit(images[:2], labels[:2], ignore=0).score(images[2:], labels[2:])

    assert accuracy("register") > max(0.94, accuracy("share") + 0.02)


@pytest.mark.parametrize(
    ("recipe", "folder", "names", "masked", "least"),
    [
        ("atlas", "sections_glta", ("s044", "s054", "s049"), True, 0.93),
        ("atlas", "mouse_allen_ccf", ("coronal_124", "coronal_136", "coronal_130"), False, 0.94),
        (
            "texture",
            "texture_brodatz",
            [f"mosaic_02_{end}" for end in ("train_a", "train_b", "test")],
            False,
            0.98,
        ),
    ],
)
def test_the_ready_models_hold_on_real_images(real_data, recipe, folder, names, masked, least):
    images = [gs.read_image(real_data / folder / "images" / f"{name}.png") for name in names]
    *labels, truth = (gs.read_labels(real_data / folder / "labels" / f"{n}.png") for n in names)
    model = gs.load_model(recipe).set_params(learner=None).fit(images[:2], labels, ignore=0)
    found = model.predict(images[2], mask=truth > 0 if masked else None)
    assert np.mean((found == truth)[truth > 0]) > least
