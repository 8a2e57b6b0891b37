import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import distance_transform_edt

import graphseg as gs
from graphseg.imaging.distance import distance_transform
from graphseg.imaging.watershed import watershed
from graphseg.methods.nuclei.affinities import WorkingGrid
from graphseg.methods.nuclei.objectness import segment_features
from graphseg.methods.nuclei.potential import Prediction
from graphseg.methods.nuclei.splitting import oversegment, split_touching
from graphseg.metrics import instance_scores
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


@pytest.mark.parametrize("engine", ["gaec", "mutex-watershed", "ilp"])
def test_any_multicut_engine_joins_the_fragments(engine):
    image, truth = synthetic_nuclei((120, 120), 16)
    model = gs.load_model("nuclei").set_params(Split__engine=engine)
    assert instance_scores(model.predict(image), truth).f1 > 0.9


def test_eagerness_strictness_and_size_do_as_they_say():
    image, _ = synthetic_nuclei((120, 120), 16)
    labelling = gs.load_model("nuclei").run(image).labelling
    steps = [{}, {"eagerness": -30}, {"strictness": 30}, {"min_size": 5}]
    usual, *fewer = (gs.objects.Split(**given).apply(labelling).instances.max() for given in steps)
    assert max(fewer) < usual


def predicted_for(distance, affinities, offsets):
    grid = WorkingGrid(distance.shape, distance.shape, (0.0, 0.0), (1.0, 1.0))
    return Prediction(grid, 5 + 0 * distance, distance, affinities, offsets, 7.0, 154.0, "nuclei2d")


@pytest.mark.parametrize(("odds", "n_edges"), [(3, 0), (-3, 1)])
def test_fragments_that_do_not_touch_can_repel_but_not_attract(odds, n_edges):
    inside = np.tile(np.arange(9) != 4, (3, 1))
    distance = np.float32(-np.hypot(*np.abs(np.mgrid[-1:2, -4:5]) - [[[0]], [[2]]]))
    predicted = predicted_for(distance, np.full((2, 3, 9), odds, np.float32), [(0, 1), (0, 5)])
    assert oversegment(inside, predicted, 0.0).network.graph.n_edges == n_edges


def test_a_segments_features_are_those_of_its_geometry():
    y, x = np.indices((60, 80))
    segments = np.select(
        [np.hypot((y - 30) / 10, (x - 30) / 20) < 1, (y < 4) & (x > 70)], [0, 1], -1
    )
    predicted = predicted_for(np.zeros(y.shape, np.float32), None, [])._replace(size=200 * np.pi)
    ellipse, corner = segment_features(segments, 2, predicted)[:, -4:]
    assert ellipse == pytest.approx([0, 0, np.log(2), 0], abs=0.03)
    assert corner[[0, 3]] == pytest.approx([np.log(36 / 200 / np.pi), np.sqrt((4 + 9) / 6)])


def test_min_size_spares_what_the_border_cuts_off():
    y, x = np.indices((60, 90))
    inside = (np.hypot(y - 30, x - 30) < 10) | (np.hypot(y, x - 65) < 10)
    image = np.random.default_rng(0).normal(inside, 0.05)
    found = gs.load_model("nuclei").set_params(Split__min_size=3).predict(image)
    assert (found[30, 30], found[2, 65]) == (0, 1)


def test_a_transposed_image_has_the_same_partition_network():
    model, pixels = gs.load_model("nuclei"), synthetic_nuclei((70, 90), 14)[0].data
    runs = (model.run(data).labelling for data in (pixels, pixels.T))
    networks = (gs.objects.Split().oversegmentation(run).network for run in runs)
    first, second = (net.energy(np.arange(net.graph.n_nodes)) for net in networks)
    assert first == pytest.approx(second, rel=1e-3)
    assert first != 0
