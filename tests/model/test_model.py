from dataclasses import dataclass

import numpy as np
import pytest

import graphseg as gs
from benchmarks import scribbles as grabcut
from graphseg import potentials as P
from graphseg.imaging.resample import average_blocks, coarse_shape


def balls(shape, centres, radius):
    places = np.moveaxis(np.indices(shape), 0, -1)
    return sum(
        number * (np.linalg.norm(places - centre, axis=-1) < radius)
        for number, centre in enumerate(centres, 1)
    )


@pytest.fixture
def two_cells(rng):
    """Two bright discs, and marks on the first (7) and on the background (3)."""
    cells = balls((60, 90), [(30, 22), (30, 68)], 13)
    marks = np.zeros(cells.shape, np.uint8)
    marks[30, 16:28], marks[3, 5:85] = 7, 3
    image = rng.normal(np.where(cells, 170, 70), 20).clip(0, 255).astype(np.uint8)
    return image, marks, cells


def test_mixture_numbers_classes_from_dark_to_bright(rng):
    truth = balls((60, 90), [(30, 22), (30, 68)], 16)
    labels = gs.segment(rng.normal(np.array([100, 40, 160])[truth], 20), "mixture", n_classes=3)
    assert np.mean(labels == np.array([2, 1, 3])[truth]) > 0.99


def test_scribbles_cut_out_the_marked_object_and_lookalikes_find_both(two_cells):
    image, marks, cells = two_cells
    marked = gs.segment(image, scribbles=marks)
    assert np.mean(marked == np.where(cells == 1, 7, 3)) > 0.995
    alike = gs.load_model("lookalikes").run(image, scribbles=marks)
    assert np.mean(alike.labels == np.where(cells, 7, 3)) > 0.995
    assert "looks like the marks" in alike.notes[0]


@pytest.mark.parametrize(
    ("shape", "centres", "radius", "noise"),
    [
        ((24, 30, 44), [(12, 15, 11), (12, 15, 32)], 6, 15),
        ((70, 80, 120), [(35, 40, 30), (35, 40, 90)], 20, 25),
        ((500, 700), [(250, 180), (250, 520)], 120, 30),
    ],
)
def test_scribbles_take_three_classes_in_2d_and_3d(shape, centres, radius, noise, rng):
    truth = balls(shape, centres, radius)
    marks = np.zeros(shape, np.int16)
    for value, (*row, x) in zip((300, -2), centres, strict=True):
        marks[*row, x - radius // 2 : x + radius // 2] = value
    marks[*centres[0][:-2], 1, :] = 5
    labels = gs.segment(rng.normal(np.array([60, 130, 200])[truth], noise), scribbles=marks)
    for number, value in enumerate((5, 300, -2)):
        found, wanted = labels == value, truth == number
        assert (found & wanted).sum() / (found | wanted).sum() > 0.9


def test_scribbles_fill_an_organ_beside_air_and_bone_and_spare_its_twin(rng):
    shape = 24, 64, 64
    organ = balls(shape, [(12, 26, 24)], 10) > 0
    clean = np.where(np.hypot(*np.ogrid[-32:32, -32:32]) < 30, 40.0 + 120 * organ, -1000)
    clean[:, 14:40, 33:54], clean[:, 44:52, 36:44] = 160, 1200
    marks = np.zeros(shape, int)
    marks[6:19:6, 26, 20:29] = 2
    marks[6:19:6, 12:41, 9:40:30] = marks[6:19:6, 12:41:28, 9:40] = 1
    found = gs.segment(rng.normal(clean, 15), scribbles=marks) == 2
    assert (found & organ).sum() / (found | organ).sum() > 0.85


def test_a_sketch_is_the_same_from_either_end(rng):
    image = rng.random((23, 31))
    shape = coarse_shape(image.shape, (3, 2))
    small, turned = (average_blocks(gs.Image(a), shape).data for a in (image, image[::-1, ::-1]))
    assert turned[::-1, ::-1] == pytest.approx(small)


def test_a_sketch_keeps_every_mark_even_one_inside_another_class(rng):
    truth = balls((500, 600), [(250, 300)], 150)
    marks = np.zeros(truth.shape, int)
    marks[250, 200:400], marks[10, 50:550], marks[251, 300] = 2, 1, 1
    labels = gs.segment(rng.normal(100 + 80 * truth, 10), scribbles=marks)
    assert np.array_equal(labels[marks > 0], marks[marks > 0])


@pytest.mark.parametrize("name", ["mixture", "scribbles", "lookalikes"])
def test_scale_threads_and_what_is_masked_change_nothing(name, two_cells):
    image, marks, _ = two_cells
    model = gs.load_model(name).set_params(n_classes=2)
    mask = np.ones(image.shape, bool)
    mask[:, 44:47] = mask[50:] = False
    options = {"mask": mask, "scribbles": None if name == "mixture" else marks}
    expected = model.predict(image, **options)
    assert np.array_equal(expected == 0, ~mask)
    assert np.array_equal(model.predict(image.astype(">u2") * 16, **options), expected)
    model.set_params(engine__threads=1)
    assert np.array_equal(model.predict(np.where(mask, image / 255, np.nan), **options), expected)


def test_a_sketch_averages_only_what_is_inside_the_mask():
    image = gs.Image([[2, 4, 8, 99], [2, 4, 99, 99]], mask=[[1, 1, 1, 0], [1, 1, 0, 0]])
    assert average_blocks(image, (1, 2)).data.ravel() == pytest.approx([3, 8])


def test_degenerate_images_have_plain_answers():
    assert gs.segment([[5]], "mixture").tolist() == [[1]]
    flat = gs.load_model("mixture").run(np.zeros((4, 5)))
    assert flat.counts == {1: 20, 2: 0, 3: 0}
    assert "Class 2 is empty." in flat.notes
    assert (flat.headline, gs.load_model("robust").run([[5]]).headline) == ("3 classes", "1 class")
    assert not gs.segment(np.eye(5), "mixture", mask=np.zeros((5, 5))).any()
    everywhere = 1 + np.eye(5, dtype=int)
    assert np.array_equal(gs.segment(np.ones((5, 5)), scribbles=everywhere), everywhere)
    assert np.array_equal(gs.segment(np.eye(5, dtype=bool), "mixture", n_classes=2), everywhere)


@dataclass
class ClassMeans:
    """A user's own potential, which follows the labels."""

    means: tuple = (0.0, 0.3)

    def term(self, graph, image, n_labels):
        return gs.NodeTerm(np.square(image.values - self.means))

    def update(self, image, labels):
        return ClassMeans(tuple(image.values[labels == label].mean() for label in (0, 1)))


def test_refinement_repeats_until_the_labels_settle():
    model = gs.Model({"means": ClassMeans()}, n_classes=2, rounds=20)
    found = model.run([0, 1, 2, 3, 9, 10])
    assert found.labels.tolist() == [1, 1, 1, 1, 2, 2]
    assert found.potentials["means"].means == pytest.approx((0.15, 0.95))
    assert len(found.traces) == 3
    assert model.set_params(rounds=1).predict([0, 1, 2, 3, 9, 10]).tolist() == [1, 1, 2, 2, 2, 2]


def test_a_classifiers_probabilities_are_cleaned_up():
    probabilities = np.tile([0.1, 0.2, 0.7], (5, 5, 1))
    probabilities[2, 2] = 0.7, 0.2, 0.1
    model = gs.Model({"net": P.Probabilities()}, {"smooth": P.Potts()})
    assert (model.predict(probabilities, channel_axis=-1) == 3).all()
    assert list(model.network(probabilities, channel_axis=-1).terms) == ["net", "smooth"]


def test_a_large_image_keeps_one_node_term_with_the_same_energy(two_cells, monkeypatch):
    image, marks, _ = two_cells
    model = gs.load_model("scribbles")
    expected = model.run(image, scribbles=marks)
    monkeypatch.setattr("graphseg.model.scene._LARGE_TERM_BYTES", 0)
    found = model.run(image, scribbles=marks)
    assert list(found.network.terms) == ["smooth", "nodes"]
    assert found.result.energy == pytest.approx(expected.result.energy, rel=1e-5)


def test_run_reads_a_dask_array_only_if_it_fits_and_says_so(caplog):
    import dask.array

    model = gs.load_model("mixture").set_params(n_classes=2)
    with pytest.raises(gs.TooLargeError, match="in tiles"):
        model.run(
            dask.array.zeros((10**6, 10**6), chunks=10**5).map_blocks(pytest.fail, meta=np.eye(0))
        )
    assert np.array_equal(model.run(dask.array.eye(5)).labels, 1 + np.eye(5))
    assert "read into memory" in caplog.text


def test_set_params_changes_a_copy_of_the_part_or_nothing():
    color = P.ColorGMM()
    model = gs.Model({"color": color}).set_params(color__components=2, color__weight=3)
    assert (model.get_params()["color__components"], model.weights) == (2, {"color": 3})
    assert color.components == 5
    with pytest.raises(gs.InputError, match="Did you mean 'color__clip'"):
        model.set_params(rounds=9, color__clips=1)
    assert model.rounds == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scribbles": np.eye(5)}, r"only one class \(value 1\)"),
        ({"scribbles": np.zeros((5, 5))}, "no marks"),
        ({"scribbles": 2 - np.eye(5), "mask": np.eye(5)}, "inside the mask"),
        ({"scribbles": np.eye(6)}, r"\(6, 6\).*\(5, 5\)"),
        ({"model": "scribbles"}, "give it scribbles"),
        ({"model": "scribbles", "n_classes": 2}, "needs scribbles"),
        ({"model": "texture"}, "trained first"),
        ({"classes": 2}, "Did you mean 'n_classes'"),
        ({"model": "mixtures"}, "Did you mean 'mixture'"),
        ({"model": "mixture", "n_classes": 0}, "from 1 to"),
        ({"model": gs.Model({"color": P.ColorGMM()})}, "n_classes"),
    ],
)
def test_misuse_is_refused_with_the_way_out(options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.segment(np.eye(5), **options)


def test_a_file_name_in_place_of_an_image_points_to_the_reader():
    with pytest.raises(gs.InputError, match=r"gs.read_image\('photo.jpg'\)"):
        gs.segment("photo.jpg")


def test_an_image_too_large_for_memory_is_refused_with_the_estimate():
    with pytest.raises(gs.TooLargeError, match=r"about [\d,.]+ GB"):
        gs.segment(np.broadcast_to(np.uint8(0), (10**6, 10**6)), "mixture")


def with_and_without_edges():
    return [gs.load_model("scribbles").set_params(**p) for p in grabcut.VARIANTS.values()]


def test_scribbles_on_real_organs(real_data):
    dice, bare = (list(grabcut.organ_scores(model)) for model in with_and_without_edges())
    assert np.mean(dice) > max(0.905, np.mean(bare) + 0.02)
    assert min(dice) > 0.85


@pytest.mark.parametrize(("scribble_set", "least"), [(1, 0.88), (2, 0.954)])
def test_scribbles_on_real_photographs(scribble_set, least, real_data):
    cases = list(grabcut.cases(scribble_set))
    whole, bare = (list(grabcut.photograph_scores(m, cases)) for m in with_and_without_edges())
    assert np.mean(whole) > max(least, np.mean(bare) + 0.02)
