import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P

PLACES = np.indices((24, 28))
LABELS = [1 * (np.hypot(PLACES[0] - y, PLACES[1] - x) < 6) for y, x in [(7, 7), (17, 20), (7, 20)]]
IMAGES = [np.random.default_rng(i).normal(100 + 70 * y, 8) for i, y in enumerate(LABELS)]


def smooth_model():
    return gs.Model({"color": P.ColorGMM(1)}, {"smooth": P.Potts()}, weights={"smooth": 3.0})


@pytest.fixture(scope="module")
def model():
    return smooth_model().fit(IMAGES, LABELS)


@pytest.mark.parametrize("gather", [list, tuple, iter, np.stack, lambda a: list(map(gs.Image, a))])
def test_several_images_are_labelled_one_by_one(model, gather):
    found = model.predict(gather(IMAGES))
    assert isinstance(found, np.ndarray if gather is np.stack else list)
    np.testing.assert_array_equal(found, [model.predict(image) for image in IMAGES])
    assert np.shape(model.predict_proba(gather(IMAGES))) == (3, 24, 28, 2)
    assert [one.image.shape for one in model.run(gather(IMAGES))] == [(24, 28)] * 3


def test_a_list_may_be_ragged_or_empty_and_needs_no_training():
    found = gs.segment([IMAGES[0], IMAGES[1][:20]], "mixture", n_classes=2)
    assert [labels.shape for labels in found] == [(24, 28), (20, 28)]
    assert gs.segment([], "mixture") == []


def test_a_volume_is_still_one_image(model):
    assert model.run(gs.Image(np.stack(IMAGES))).image.ndim == 3
    assert model.run(np.stack(IMAGES), spacing=(2, 1, 1)).image.ndim == 3


@pytest.mark.parametrize("name", ["mask", "masks"])
def test_masks_are_one_for_each_image_or_one_for_all(model, name):
    masks = [PLACES[0] > row for row in range(3)]
    for given, expected in (masks, masks), (masks[2], [masks[2]] * 3):
        found = model.predict_proba(IMAGES, **{name: given})
        np.testing.assert_array_equal(np.sum(found, axis=-1) > 0, expected)
    with pytest.raises(gs.InputError, match="3 images"):
        model.predict(IMAGES, **{name: masks[:2]})


@pytest.mark.parametrize("axis", [None, 0])
def test_channels_are_where_they_were_in_training(axis):
    images = [np.stack([image, 300 - image, image], -1 if axis is None else 0) for image in IMAGES]
    model = smooth_model().fit(images, LABELS, channel_axis=axis)
    assert np.mean(model.predict(images[0]) == LABELS[0]) > 0.99
    assert np.mean(model.predict(np.stack(images)) == LABELS) > 0.99
    assert np.mean(model.predict(images[0], tile=16).compute() == LABELS[0]) > 0.99


def test_a_calibrated_model_finds_nothing_in_an_empty_well(rng, tmp_path):
    mixture, empty = gs.load_model("mixture").set_params(n_classes=2), rng.normal(100, 8, (24, 28))
    mixture.calibrated([*IMAGES, empty]).save(tmp_path / "plate.gseg")
    model = gs.load_model(tmp_path / "plate.gseg")
    assert mixture.calibration_ is None
    assert (model.predict(empty) == 1).all() and (model.predict(empty + 70) == 2).all()
    assert (model.predict(empty + 70, tile=16) == 2).all()
    assert np.mean(model.predict(IMAGES[0]) == LABELS[0] + 1) > 0.99


def test_a_calibration_does_not_hold_for_another_kind_of_image():
    model = gs.load_model("mixture").set_params(n_classes=2).calibrated(IMAGES)
    found = model.run((200 * IMAGES[0]).astype(np.uint16))
    assert np.mean(found.labels == LABELS[0] + 1) > 0.99
    assert any("unlike the batch" in note for note in found.notes)


def test_padding_is_left_out_unless_it_was_labelled(model):
    framed = [np.pad(image, 5) for image in IMAGES]
    assert model.run(framed[0]).image.mask.sum() == IMAGES[0].size
    assert smooth_model().set_params(n_classes=2, find_padding=False).predict(framed[0]).all()
    taught = smooth_model().fit(framed, [np.pad(a, 5, constant_values=7) for a in LABELS])
    assert taught.predict(framed[0])[0, 0] == 7


def test_a_frame_that_is_marked_as_background_is_labelled():
    marks = np.pad(2 * LABELS[0], 5)
    marks[:4] = 1
    assert smooth_model().predict(np.pad(IMAGES[0], 5), scribbles=marks)[-1, -1] == 1
