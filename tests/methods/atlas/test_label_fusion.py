import numpy as np
import pytest

from graphseg import Image
from graphseg.methods.atlas import label_fusion as module
from graphseg.methods.atlas.label_fusion import Atlas, weighted_votes


@pytest.mark.parametrize(
    ("shape", "steps"), [((12,), (1.0,)), ((7, 9), (1.0, 1.0)), ((4, 5, 6), (3.0, 1.0, 1.5))]
)
def test_votes_agree_with_a_count_by_hand(rng, shape, steps):
    source, target = rng.normal(size=(2, 2, *shape)).astype(np.float32)
    labels, trust = rng.integers(3, size=shape), rng.random((1, *shape), np.float32)
    inside = (rng.random((1, *shape)) < 0.9).astype(np.float32)
    looks = [module._descriptors(planes, inside, steps) for planes in (source, target)]
    offsets, nearness = module._voters(steps)
    assert np.linalg.norm(offsets.T * steps, axis=1).max() <= 4.5
    expected = np.zeros((3, *shape))
    for pixel in np.ndindex(shape):
        for voter, near in zip(offsets.T + pixel, nearness, strict=True):
            if ((voter >= 0) & (voter < shape)).all():
                unlike = 0.01 + np.square(looks[0][:, *voter] - looks[1][:, *pixel]).sum()
                expected[labels[*voter], *pixel] += near * (trust * inside)[0, *voter] / unlike**3
    found = weighted_votes((source, target, inside), labels, trust, 3, steps)
    np.testing.assert_allclose(found, expected / expected.sum(axis=0), atol=1e-5)


def test_a_line_that_lies_two_pixels_off_is_found_by_its_brightness():
    source, ones = np.zeros((1, 9, 15), np.float32), np.ones((1, 9, 15), np.float32)
    source[..., 6] = 1
    target = np.roll(source, 2, axis=-1)
    votes = weighted_votes((source, target, ones), source[0].astype(int), ones, 2, (1.0, 1.0))
    np.testing.assert_array_equal(votes.argmax(axis=0), target[0])


def test_pixels_of_a_class_that_others_lack_do_not_pull():
    labels = np.repeat([0, 2, 1], 4)
    atlas = Atlas.of(Image(np.ones(12)), labels, n_labels=4)
    assert atlas.classes.tolist() == [True, True, True, False]
    *sides, trust = atlas.regions(np.array([True, True, False, False]))
    np.testing.assert_array_equal(np.less(sides, 0), [labels == 0, labels == 1])
    np.testing.assert_array_equal(trust, labels != 2)
