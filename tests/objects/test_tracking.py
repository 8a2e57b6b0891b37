import numpy as np
import pytest

from graphseg import InputError
from graphseg.objects import track


def discs(centres, radii=6, ids=None, shape=(200, 200)):
    labels, places = np.zeros(shape, int), np.moveaxis(np.indices(shape), 0, -1)
    for i, (centre, radius) in enumerate(
        zip(centres, np.broadcast_to(radii, len(centres)), strict=True)
    ):
        labels[np.linalg.norm(places - centre, axis=-1) < radius] = i + 1 if ids is None else ids[i]
    return labels


@pytest.mark.parametrize("step", [1, 14])
def test_ids_follow_objects_whether_or_not_they_overlap(rng, step):
    start = 30 + 36 * np.array(list(np.ndindex(3, 3)))
    paths = [start + np.array([t * step, 0]) + rng.normal(0, 1, start.shape) for t in range(5)]
    tracks = track(
        discs(at, ids=1 + rng.permutation(9) if t else None) for t, at in enumerate(paths)
    )
    np.testing.assert_array_equal(tracks.labels, [discs(at) for at in paths])
    assert not tracks.parents


@pytest.mark.parametrize(("radius", "apart"), [(5.6, 6), (5, 12), (8, 10)])
def test_daughters_get_new_ids_and_know_their_parent(radius, apart):
    before = discs([(50, 50), (50, 90)], 8)
    after = discs([(50, 91), (50 - apart, 50), (50 + apart, 51)], [8, radius, radius])
    tracks = track([before, after, after])
    assert tracks.parents == {3: 1, 4: 1}
    np.testing.assert_array_equal(tracks.labels[2], after + (after > 0))


def test_a_newcomer_is_no_daughter_and_a_short_gap_is_bridged():
    one, two = discs([(50, 50)]), discs([(50, 50), (50, 65)])
    tracks = track([one, two, 0 * one, two, 0 * one, 0 * one, one])
    assert [np.unique(frame)[1:].tolist() for frame in tracks.labels] == [
        [1],
        [1, 2],
        [],
        [1, 2],
        [],
        [],
        [3],
    ]
    assert not tracks.parents


def test_distances_go_by_the_spacing():
    before, after = np.zeros((2, 9, 9, 20), int)
    before[2, 2:5, 2:5], after[4, 2:5, 2:5], after[2, 2:5, 8:11] = 1, 1, 2
    assert track([before, after], spacing=(5, 1, 1)).labels[1, 2, 3, 9] == 1
    assert track([before, after]).labels[1, 4, 3, 3] == 1
    with pytest.raises(InputError, match="shape"):
        track([before, after[1:]])


def test_a_speck_beside_a_shrinking_object_is_no_daughter():
    tracks = track([discs([(50, 50)], 10), discs([(50, 49), (50, 60)], [8, 3])])
    assert not tracks.parents and tracks.labels[1, 50, 49] == 1
