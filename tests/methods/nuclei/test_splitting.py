from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import distance_transform_edt

from graphseg.imaging.distance import distance_transform
from graphseg.imaging.watershed import watershed
from graphseg.methods.nuclei.splitting import best_merges, split_touching
from graphseg.metrics import instance_scores
from graphseg.objects.region_graph import RegionGraph, axes_of
from graphseg.testing.phantoms import synthetic_nuclei


@given(arrays(np.int32, (4, 5, 6), elements=st.integers(0, 2)))
def test_depth_is_each_objects_own_distance_transform(objects):
    objects[0, 0, 0] = 0
    expected = sum(distance_transform_edt(objects == k, (2.5, 1, 1.5)) for k in (1, 2))
    found = distance_transform(objects, (2.5, 1, 1.5), most=3.0)
    assert found == pytest.approx(np.minimum(expected, 3), rel=1e-5)


@given(arrays(np.float32, (5, 6), elements=st.integers(0, 4)))
def test_every_pixel_lies_on_a_hill_whose_peak_is_its_highest(heights):
    numbers, peaks = watershed(heights, heights > 0, (1, 1))
    assert ((numbers > 0) == (heights > 0)).all()
    assert [heights[numbers == k].max() for k in range(1, len(peaks))] == peaks[1:].tolist()


def test_joined_fragments_are_those_of_the_joined_image(rng):
    numbers = rng.integers(0, 5, (6, 7), np.int32)
    depth, groups = rng.random((6, 7), np.float32), np.array([0, 1, 0, 2])
    merged = RegionGraph.of(numbers, depth, {"height": depth}, (2, 1)).merged(groups)
    direct = RegionGraph.of(np.pad(groups + 1, (1, 0))[numbers], depth, {"height": depth}, (2, 1))
    assert merged.edges.tolist() == direct.edges.tolist()
    for ours, theirs in (
        (merged.fragments, direct.fragments),
        (merged.boundaries, direct.boundaries),
    ):
        for name, column in theirs.sums.items():
            assert ours.sums[name] == pytest.approx(column)
        assert ours.maxima["depth"] == pytest.approx(theirs.maxima["depth"])


def test_moments_give_an_ellipses_axes():
    y, x = np.ogrid[-30:30:2, -50:50]
    ellipse = np.int32(np.hypot(y / 20, x / 40) < 1)
    axes = axes_of(RegionGraph.of(ellipse, ellipse, {}, (2, 1)).fragments, 2)
    assert axes[0] == pytest.approx([20, 40], rel=0.02)


def test_the_network_finds_the_best_set_of_joins(rng):
    children = np.array([[0, 1], [2, 3], [6, 4], [7, 8], [9, 5]])
    needs = [(2, 0), (3, 1), (3, 2), (4, 3)]
    sets = [s for s in product((0, 1), repeat=5) if all(s[a] <= s[b] for a, b in needs)]
    for odds in rng.normal(size=(20, 5)):
        made = best_merges(children - 6, odds)
        assert tuple(made) == max(sets, key=odds.__matmul__)


@pytest.mark.parametrize(("shape", "spacing"), [((200, 200), None), ((24, 80, 80), (2.5, 1, 1))])
def test_a_crowd_is_split_by_shape_alone(shape, spacing):
    _, truth = synthetic_nuclei(shape, 30, 9, spacing=spacing)
    scores = instance_scores(split_touching(truth > 0, spacing=spacing), truth)
    assert scores.f1 > 0.95
    assert scores.seg > 0.9


@pytest.mark.parametrize("stretch", [1, 2, 4])
def test_an_ellipse_stays_whole(stretch):
    y, x = np.ogrid[-50:50, -50:50]
    ellipse = np.hypot((y + x / 2) / stretch, x - y / 2) < 12
    assert np.array_equal(split_touching(ellipse), ellipse)


def test_nothing_and_everything():
    assert not split_touching(np.zeros((8, 8))).any()
    assert split_touching(np.ones((8, 8)), radius=4).tolist() == np.ones((8, 8)).tolist()


def test_a_nucleolus_belongs_to_its_nucleus():
    y, x = np.ogrid[-20:21, -20:21]
    disc = np.hypot(y, x) < 15
    assert np.array_equal(split_touching(disc & (np.hypot(y, x - 3) > 4), radius=15), disc)
