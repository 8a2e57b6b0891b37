import gc
from dataclasses import dataclass, replace

import dask.array
import numpy as np
import pandas
import pytest
import skimage.measure
import zarr
from scipy import ndimage

import graphseg as gs
from graphseg import potentials as P
from graphseg.core.blocks import Tiling
from graphseg.core.parallel import limit_threads
from graphseg.io.imagefile import ImageFile, Selection
from graphseg.methods.atlas.position import Position
from graphseg.model.tiles import run, sampling, solving
from graphseg.model.tiles.source import Source
from graphseg.model.tiles.workers import Workers, Workspace
from graphseg.objects.class_table import class_table
from graphseg.objects.measuring import measure


def blobs(shape, n_classes=2, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    truth = np.digitize(field, np.quantile(field, np.arange(1, n_classes) / n_classes))
    return (3 + truth + noise * rng.normal(size=shape)).astype(np.float32)


@dataclass
class Threshold:
    """Whole-number costs, so that many labellings tie."""

    n_labels = 2

    def term(self, graph, image, n_labels):
        gain = np.round(2 * (image.data - 3.5))
        return gs.NodeTerm(np.stack([gain, np.zeros_like(gain)], axis=-1))

    def reach(self, image):
        return 0


@dataclass
class Components:
    def apply(self, labelling):
        pieces = skimage.measure.label(labelling.labels == 1, connectivity=labelling.labels.ndim)
        return replace(labelling, instances=pieces.astype(np.int32))

    def reach(self, image):
        return 0


def cut_model(weight=1.0, **options):
    return gs.Model(
        {"data": Threshold()}, {"smooth": P.Potts()}, weights={"smooth": weight}, **options
    )


def mixture(n_classes):
    return gs.load_model("mixture").set_params(n_classes=n_classes)


@pytest.fixture
def tiled(tmp_path):
    def segment(model, data, **options):
        np.save(tmp_path / "image.npy", data)
        file = ImageFile(tmp_path / "image.npy", Selection(spacing=options.pop("spacing", None)))
        output = tmp_path / "labels.ome.zarr"
        found = run.segment_in_tiles(
            model.pipeline(), Source.of_files(file), file.outline, output, **options
        )
        return found, gs.read_image(output).data

    return segment


@pytest.mark.parametrize(
    ("shape", "connectivity", "weight", "spacing"),
    [((50, 47), 4, 1, None), ((50, 47), 8, 3, None), ((20, 30, 25), 6, 1, (2, 1, 1))],
)
def test_two_labels_in_tiles_are_the_whole_cut(tiled, shape, connectivity, weight, spacing):
    data, model = blobs(shape), cut_model(weight, connectivity=connectivity)
    found, labels = tiled(model, data, tile=16, spacing=spacing)
    assert found.unproved == 0 and len(np.unique(labels)) == 2
    np.testing.assert_array_equal(labels, model.predict(data, spacing=spacing))


def test_a_proof_widens_as_far_as_a_thin_structure_runs():
    data = np.zeros((7, 150), np.float32)
    data[2:5], data[2:5, -2:] = 3.5, 9  # No cost either way, but for the far end.
    mask = data > 0
    labels = cut_model().predict(data, mask=mask, tile=30)
    np.testing.assert_array_equal(labels, 2 * mask)


def test_a_potential_sees_as_far_as_it_reaches(tiled):
    class Shifted(Threshold):
        def reach(self, image):
            return 9

        def term(self, graph, image, n_labels):
            return super().term(graph, gs.Image(ndimage.shift(image.data, 9, order=0)), n_labels)

    data, model = blobs((40, 40)), gs.Model({"data": Shifted()}, {"smooth": P.Potts()})
    np.testing.assert_array_equal(tiled(model, data, tile=20)[1], model.predict(data))


def test_the_flow_of_one_rim_serves_the_other(rng):
    mask, free = rng.random((50, 40)) > 0.1, np.s_[3:45, 0:38]
    costs = rng.normal(size=(50, 40, 2))
    network = gs.MarkovNetwork.from_arrays(costs, strength=0.7, mask=mask)
    for label, found in enumerate(solving._cuts_under_both_rims(network.flatten(), free)):
        held = np.full(mask.shape, label)
        held[free] = held[~mask] = -1
        expected = gs.infer(network.condition(held), "graphcut", backend="pymaxflow")
        np.testing.assert_array_equal(found, expected.labels)


def test_where_memory_stops_the_proof_the_rest_is_counted(tiled, monkeypatch):
    monkeypatch.setattr(solving, "LARGEST_WINDOW", 0)
    data, model = blobs((60, 60), noise=1), cut_model(4)
    found, labels = tiled(model, data, tile=16)
    assert np.count_nonzero(labels != model.predict(data)) <= found.unproved
    assert 0 < found.unproved < data.size
    assert f"{found.unproved:,} pixels are unproved" in found.notes[-1]


def test_mending_the_seams_lowers_the_energy(tiled, monkeypatch):
    data = blobs((64, 64), 3, noise=0.8)
    model = mixture(3).set_params(rounds=1)
    network = model.network(data)
    monkeypatch.setattr(solving, "OVERLAP", 0)
    mended = network.energy(tiled(model, data, tile=16)[1] - 1)
    monkeypatch.setattr(run, "mend_seams", lambda *_: None)
    assert mended < network.energy(tiled(model, data, tile=16)[1] - 1)


@pytest.mark.parametrize(("n_classes", "share"), [(2, 1.0), (3, 0.995)])
def test_a_ready_model_agrees_with_its_whole_run(n_classes, share):
    data, model = blobs((70, 60), n_classes, noise=0.3), mixture(n_classes)
    mask = np.ones(data.shape, bool)
    mask[:45, :40] = False
    labels = model.predict(dask.array.from_array(data, chunks=25), mask=mask, tile=24)
    assert np.mean(labels.compute() == model.predict(data, mask=mask)) >= share


def test_a_trained_model_reads_every_tile_on_one_scale():
    data = np.where(np.indices((32, 48))[1] < 36, 40.0, 200.0) + blobs((32, 48))
    model = gs.Model({"color": P.ColorGMM()}, {"smooth": P.Potts()}).fit([data], [1 + (data > 99)])
    np.testing.assert_array_equal(model.predict(data, tile=16), 1 + (data > 99))


def test_statistics_come_from_a_sample_that_spans_the_volume(tiled, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", 64**2)
    data = np.random.default_rng(0).normal(10, 0.5, (150, 150))
    data[110:, 100:] += 5
    first, second = (tiled(mixture(2), data, tile=side)[1] for side in (50, 80))
    np.testing.assert_array_equal(first, second)
    assert (first[110:, 100:] == 2).all() and np.count_nonzero(first == 2) == 40 * 50


@pytest.mark.parametrize("shape", [(1024,) * 3, (300, 900, 4000), (10**5, 10**5)])
def test_a_model_that_finds_objects_is_shown_whole_ones(shape):
    needs = sampling._needs(cut_model(objects=[Components()]).pipeline(), shape)
    layout = sampling.SampleLayout.of(Tiling(shape, shape, (1.0,) * len(shape)), *needs)
    assert min(layout.slots) > 1 and min(layout.blocks.sides) >= 79
    ends = [span.stop for span in layout.blocks.box(layout.chosen[-1])]
    assert (np.divide(ends, shape) > 0.75).all()


@pytest.mark.parametrize("sample_pixels", [64**2, 2**22])
def test_scribbles_teach_every_tile_and_are_kept(monkeypatch, sample_pixels):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", sample_pixels)
    data, marks = blobs((90, 90), noise=0.02), np.zeros((90, 90), np.uint8)
    expected = np.where(data > 3.5, 9, 4)
    marks[0] = expected[0]
    model = gs.load_model("lookalikes").set_params(smooth__weight=0.5)
    labels = model.predict(data, scribbles=marks, tile=45)
    np.testing.assert_array_equal(labels, expected)
    marks[70, 70] = 13 - expected[70, 70]
    assert model.predict(data, scribbles=marks, tile=45)[70, 70].compute() == marks[70, 70]


@pytest.mark.parametrize("shape", [(40, 45), (18, 20, 22)])
def test_objects_across_tiles_have_one_id_and_one_row(tiled, shape):
    data = np.where(np.random.default_rng(1).random(shape) < 2.0 / 3 ** len(shape) + 0.05, 9.0, 0)
    model = cut_model(0.1, objects=[Components()])
    found, objects = tiled(model, data, tile=12, with_table=True, spacing=(0.5,))
    whole = model.predict(data)
    assert found.n_objects == objects.max() == whole.max() > 10
    assert np.unique([objects.ravel(), whole.ravel()], axis=1).shape[1] == whole.max() + 1
    expected = measure(objects, gs.Image(data, spacing=0.5))
    np.testing.assert_allclose(found.table[expected.columns].astype(float), expected.astype(float))


def test_the_class_table_is_that_of_the_whole(tiled):
    data = blobs((40, 45))
    data[:20, :20] = np.nan
    found, labels = tiled(cut_model(), data, tile=16, with_table=True, spacing=(2, 0.5))
    expected = class_table(labels, gs.Image(data, spacing=(2, 0.5), mask=~np.isnan(data)))
    pandas.testing.assert_frame_equal(found.table, expected, check_dtype=False)


def stop_after(monkeypatch, n_tiles):
    def solve(job, tile):
        if len(solved) == n_tiles:
            raise OSError(28, "No space left on device")
        solved.append(tile)
        return solving.solve_tile(job, tile)

    solved = []
    monkeypatch.setattr(run, "solve_tile", solve)


@pytest.mark.parametrize("change", ["nothing", "a pixel", "a weight"])
def test_a_stopped_run_resumes_unless_anything_changed(tiled, tmp_path, monkeypatch, change):
    data = blobs((40, 40))
    with monkeypatch.context() as patch, limit_threads(1):
        stop_after(patch, 2)
        with pytest.raises(gs.InputError, match=r"No space left.*resume"):
            tiled(mixture(2), data, tile=20)
    assert not (tmp_path / "labels.ome.zarr").exists()
    data[3, 3] += change == "a pixel"
    model = mixture(2).set_params(smooth__weight=1.0 + (change == "a weight"))
    found, labels = tiled(model, data, tile=20)
    assert found.resumed == (2 if change == "nothing" else 0)
    np.testing.assert_array_equal(labels, model.predict(data))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["image.npy", "labels.ome.zarr"]


def test_zarr_arrays_with_channels_and_their_temporary_store(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    data = np.stack([blobs((30, 30)), blobs((30, 30), seed=1)])
    labels = mixture(2).predict(zarr.array(data), channel_axis=0, tile=16)
    gc.collect()
    np.testing.assert_array_equal(labels, mixture(2).predict(data, channel_axis=0))
    del labels
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "wrap", [lambda array: array, lambda array: dask.array.from_zarr(array) + 1]
)
def test_the_input_store_is_never_the_output(tmp_path, wrap):
    stored = zarr.create_array(tmp_path / "a.zarr", data=blobs((8, 8)))
    with pytest.raises(gs.InputError, match="change the input"):
        mixture(2).predict(wrap(stored), output=tmp_path / "a.zarr", overwrite=True)


def test_a_model_that_is_not_local_is_refused():
    with pytest.raises(gs.InputError, match="Position may look at the whole image"):
        gs.Model({"place": Position()}).predict(np.ones((8, 8)), tile=4)


def test_a_potential_or_feature_of_unknown_reach_is_refused():
    class Unbounded:
        n_labels, term = 2, Threshold().term

    data = blobs((20, 20))
    by_place = gs.Model({"pixels": P.Classifier("logistic", "coordinates")}).fit(
        [data], [data > 3.5]
    )
    unknown = gs.Model({"it": Unbounded()}), gs.Model({"it": P.Probabilities(np.ones_like)})
    for model in by_place, *unknown:
        with pytest.raises(gs.InputError, match="whole image"):
            model.predict(data, tile=10)


def test_a_classifier_in_tiles_is_the_whole_run(tiled):
    data = blobs((70, 70), noise=2)
    pixels = P.Classifier("logistic", gs.features.Multiscale((1, 3)))
    model = gs.Model({"pixels": pixels}, {"smooth": P.Potts()})
    found, labels = tiled(model.fit([data], [1 + (blobs((70, 70), noise=0) > 3.5)]), data, tile=24)
    assert found.unproved == 0
    np.testing.assert_array_equal(labels, model.predict(data))


def test_nothing_is_proved_for_a_potential_that_understates_its_reach(tiled):
    class Centred(Threshold):
        def term(self, graph, image, n_labels):
            gain = image.data - image.data.mean()
            return gs.NodeTerm(np.stack([gain, -gain], axis=-1))

    model = gs.Model({"data": Centred()}, {"smooth": P.Potts()})
    found, _ = tiled(model, blobs((60, 60)), tile=30)
    assert found.unproved is None and "proved" not in found.notes[-1]


@pytest.mark.parametrize("level", [4, 30, 60], ids=["darkest", "between", "brightest"])
@pytest.mark.parametrize("at", [(31, 33), (180, 7), (391, 392)])
def test_the_sample_holds_a_rare_class_wherever_it_lies(monkeypatch, rng, level, at):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", 4 * 104**2)
    data = rng.normal(20, 0.5, (400, 400))
    data[:, 240:330] += 20
    data[at[0] : at[0] + 8, at[1] : at[1] + 8] = level
    source = Source.of_arrays(data, None, None)[0]
    tiling = Tiling(data.shape, (150, 150), (1.0, 1.0))
    sample = sampling.draw_sample(source, tiling, mixture(3).pipeline(), Workers()).image
    assert sample.data.size < data.size / 10
    assert np.count_nonzero(sample.data == level) >= 16


@pytest.mark.parametrize("box", [np.s_[52:60], np.s_[100:140, 3:30], np.s_[195:, :]])
def test_the_sample_holds_a_mask_wherever_it_lies(monkeypatch, rng, box):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", 4 * 64**2)
    truth, mask = 1 + (np.indices((200, 200))[1] >= 20), np.zeros((200, 200), bool)
    mask[box] = True
    found = mixture(2).predict(rng.normal(100 * truth, 5), mask=mask, tile=100)
    np.testing.assert_array_equal(found, truth * mask)


@pytest.mark.parametrize("sample_pixels", [64**2, 2**22])
def test_a_frame_and_hot_pixels_do_not_take_a_class(monkeypatch, sample_pixels):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", sample_pixels)
    data, model = 100 + 20 * blobs((120, 120), noise=0.1), mixture(2)
    data[50, 61] = data[7, 90] = 60_000
    data = np.pad(data, 9)
    found, whole = model.predict(data, tile=70).compute(), model.predict(data)
    assert np.array_equal(found == 0, data == 0) and np.mean(found == whole) > 0.998


def test_given_probabilities_are_sampled_with_the_image(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", 40**2)
    data = blobs((60, 70))
    model = gs.Model({"p": P.Probabilities(1 / (1 + np.exp(7 - 2 * data)))}, {"smooth": P.Potts()})
    np.testing.assert_array_equal(model.predict(data, tile=32), model.predict(data))


@pytest.mark.parametrize(("shift", "resumed"), [(1e-6, 2), (0.5, 0)], ids=["rounding", "code"])
def test_resuming_allows_for_rounding_but_not_for_another_fit(tiled, monkeypatch, shift, resumed):
    def term(self, graph, image, n_labels):
        return gs.NodeTerm(np.stack([image.data - level[0], 0 * image.data], axis=-1))

    data, level = blobs((40, 40)).astype(float), [3.5]
    monkeypatch.setattr(Threshold, "term", term)
    with monkeypatch.context() as patch, limit_threads(1), pytest.raises(gs.InputError):
        stop_after(patch, 2)
        tiled(cut_model(), data, tile=20)
    level[0] += shift
    found, labels = tiled(cut_model(), data, tile=20)
    assert (found.resumed, found.unproved) == (resumed, None if resumed else 0)
    np.testing.assert_array_equal(labels, cut_model().predict(data))


def test_long_edges_cross_the_tiles(tiled):
    data, model = blobs((40, 44)), cut_model(0.7, offsets=[(0, 1), (1, 0), (0, 9), (7, -3)])
    found, labels = tiled(model, data, tile=16)
    assert found.unproved == 0 and model.network(data).graph.connectivity == 8
    np.testing.assert_array_equal(labels, model.predict(data))


@pytest.mark.parametrize(
    ("label", "energy", "is_kept"), [(0, 100.001, True), (1, 100.0, False), (0, 120.0, False)]
)
def test_finished_tiles_are_kept_only_under_the_same_fit(tmp_path, label, energy, is_kept):
    workspace = Workspace.beside(tmp_path / "labels.ome.zarr", "0" * 32)
    workspace.record_fit(np.zeros(50, np.int32), 100.0)
    (tile := workspace.folder / "tile").touch()
    workspace.record_fit(np.full(50, label, np.int32), energy)
    assert tile.exists() == is_kept
