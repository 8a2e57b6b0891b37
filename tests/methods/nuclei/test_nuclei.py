from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.segmentation import expand_labels, find_boundaries

import graphseg as gs
from graphseg.core.errors import InputError
from graphseg.core.parallel import limit_threads
from graphseg.metrics import instance_scores
from graphseg.testing.phantoms import synthetic_nuclei


def found_in(image, **options):
    return gs.load_model("nuclei").predict(image, **options)


def quick(steps=20):
    return gs.load_model("nuclei").set_params(nuclei__training_steps=steps)


def discs(radius=8, step=30, count=4):
    """Give a square lattice of discs, numbered from 1."""
    y, x = np.indices((step * count,) * 2)
    inside = np.hypot(y % step - step / 2, x % step - step / 2) < radius
    return inside * (1 + y // step * count + x // step)


def photographed(light, seed=0):
    return np.random.default_rng(seed).normal(100 + 100 * gaussian_filter(1.0 * light, 1), 5)


def marks_on(classes, count=150):
    rng, marks = np.random.default_rng(0), np.zeros_like(classes)
    for value in np.unique(classes):
        marks.flat[rng.choice(np.flatnonzero(classes == value), count)] = value
    return marks


@pytest.mark.parametrize("radius", [5, 10, 25])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_the_size_and_polarity_itself(radius, sign):
    image, truth = synthetic_nuclei((16 * radius,) * 2, 20, radius)
    scores = instance_scores(found_in(5 + sign * image.data), truth)
    assert scores.f1 > 0.85
    assert scores.seg > 0.75


def test_a_coarse_stack_is_split_and_measured():
    image, truth = synthetic_nuclei((20, 80, 80), 15, 4, spacing=(1.5, 0.5, 0.5))
    found = gs.load_model("nuclei").run(image)
    assert instance_scores(found.instances, truth).f1 > 0.9
    assert found.table.volume.median() == pytest.approx(4 / 3 * np.pi * 4**3, rel=0.2)


def reordered(image, order, spaced=True):
    spacing = [image.spacing[axis] for axis in order] if spaced else None
    return gs.Image(image.data.transpose(order), spacing=spacing)


def assert_same_objects(found, expected):
    assert found.max() == expected.max() > 0
    assert instance_scores(found, expected).f1 == 1
    assert np.mean((found > 0) != (expected > 0)) < 1e-4


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 0, 2), (1, 2, 0)])
@pytest.mark.parametrize(
    ("name", "shape", "spaced", "radius"),
    [
        ("nuclei", (30, 40, 48), True, None),
        ("nuclei", (30, 40, 48), True, 8),
        ("nuclei", (16, 56, 64), False, None),
        ("cells", (16, 56, 64), True, None),
    ],
)
def test_the_order_of_a_stacks_axes_changes_nothing(name, shape, spaced, radius, order):
    image, truth = synthetic_nuclei(shape, 8, 4, spacing=(1.5, 0.5, 0.5))
    if name == "cells":
        image = replace(image, data=photographed(find_boundaries(expand_labels(truth, 99))))
    model = gs.load_model(name).set_params(**{f"{name}__radius": radius})
    expected = model.predict(reordered(image, (0, 1, 2), spaced))
    assert_same_objects(model.predict(reordered(image, order, spaced)), expected.transpose(order))


def test_training_does_not_depend_on_where_z_is():
    image, truth = synthetic_nuclei((16, 56, 64), 8, 4, spacing=(1.5, 0.5, 0.5))
    expected, yxz = quick(3).fit([image], [truth]).predict(image), (1, 2, 0)
    model = quick(3).fit([reordered(image, yxz)], [truth.transpose(yxz)])
    assert_same_objects(model.predict(image), expected)
    assert_same_objects(model.predict(reordered(image, yxz)), expected.transpose(yxz))


def test_it_follows_uneven_light_and_ignores_hot_pixels():
    image, truth = synthetic_nuclei((200, 300), 40, noise=0.03)
    ramp = np.linspace(0.3, 1, 300)
    data = image.data * ramp + ramp
    data[::37, ::41] = 5
    assert instance_scores(found_in(data), truth).f1 > 0.9


@pytest.mark.parametrize("shape", [(40, 40), (400, 400)])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_one_nucleus_is_one(shape, noise):
    image, truth = synthetic_nuclei(shape, 1, 10, noise=noise)
    assert instance_scores(found_in(image), truth).f1 == 1


@pytest.mark.parametrize("shape", [(3, 2), (150, 150), (12, 50, 50)])
def test_an_image_without_nuclei_gives_none(rng, shape):
    noise = rng.normal(size=shape)
    vignette = np.exp(-3 * np.square(np.indices(shape)[-2:] / shape[-1] - 0.5).sum(axis=0))
    empty = [0 * noise, noise, rng.poisson(0.05, shape), noise + 20 * vignette]
    assert [found_in(data).max() for data in [*empty, gaussian_filter(noise, 1)]] == [0] * 5


@pytest.mark.parametrize("count", [3, 6])
def test_a_nucleus_near_the_border_leaves_no_sliver_on_it(count):
    assert found_in(synthetic_nuclei((90, 90), count, seed=7)[0]).max() == count


def test_the_nuclei_of_a_section_are_taken_and_not_its_glands():
    found = gs.potentials.Nuclei().estimate(gs.sample("ihc"))
    assert found.stain.polarity == "dark"
    assert 6 < found.radii[0] < 12


def test_nuclei_that_the_microscope_draws_out_along_z_are_measured_so(rng):
    z, y, x = np.indices((36, 44, 44))
    inside = np.hypot((z % 18 - 8.5) / 7.5, np.hypot(y % 22 - 11, x % 22 - 11) / 7.5) < 1
    image = gs.Image(rng.normal(gaussian_filter(1.0 * inside, 1), 0.05), spacing=(2, 1, 1))
    along, across, _ = gs.potentials.Nuclei().estimate(image).radii
    assert along / across == pytest.approx(1, rel=0.2)


def test_nuclei_are_found_at_one_photon_a_pixel(rng):
    image, truth = synthetic_nuclei((200, 200), 14, 12, noise=0)
    photons = rng.poisson(image.data - 0.17)
    assert instance_scores(found_in(rng.gamma(photons + 1e-9)), truth).f1 > 0.8


def test_a_blurred_nucleus_in_a_tight_crop_is_not_taken_for_uneven_light():
    ball = np.linalg.norm(np.indices((36, 36, 36)) - 17.5, axis=0) < 9
    assert found_in(gaussian_filter(ball * 1.0, 2.5)).max() == 1


def test_the_stained_channel_is_found(rng):
    image, truth = synthetic_nuclei((150, 150), 20)
    data = np.dstack([5 * rng.random(image.shape), image.data])
    assert instance_scores(found_in(data, channel_axis=-1), truth).f1 > 0.9


def test_neither_scale_nor_threads_nor_masked_pixels_change_the_answer():
    image, _ = synthetic_nuclei((150, 150), 20)
    data = np.uint8(image.data.clip(0, 1) * 255)
    mask = np.indices(data.shape)[1] < 100
    expected = found_in(data, mask=mask)
    with limit_threads(1):
        assert np.array_equal(found_in(np.where(mask, data * 16.0, np.nan), mask=mask), expected)
    assert expected[mask].any()
    assert not expected[~mask].any()


def test_outlined_nuclei_teach_it_where_outlines_run(tmp_path):
    from skimage.segmentation import expand_labels

    cases = [synthetic_nuclei((130, 130), 14, seed=seed) for seed in range(3)]
    images, truths = zip(*((image, expand_labels(t, 2)) for image, t in cases), strict=True)
    quick().fit(images[:2], truths[:2]).save(tmp_path / "wide.gseg")
    trained = instance_scores(gs.load_model(tmp_path / "wide.gseg").predict(images[2]), truths[2])
    assert trained.seg > max(0.8, instance_scores(found_in(images[2]), truths[2]).seg + 0.1)


@pytest.mark.parametrize("classifier", ["auto", "svm"])
def test_marks_give_each_object_a_type(classifier):
    (image, truth), (new, new_truth) = (
        synthetic_nuclei((150, 150), 20, types=2, seed=seed) for seed in range(2)
    )
    model = gs.load_model("nuclei").set_params(nuclei__classifier=classifier)
    marks = marks_on(np.where(truth > 0, 2 + truth % 2, 1))
    found = model.fit([image], [marks], label_kind="classes", ignore=0).run(new)
    assert instance_scores(found.instances, new_truth).f1 > 0.9
    under = new_truth[*found.table[["centroid_y", "centroid_x"]].round().to_numpy(int).T]
    assert found.table["class"].tolist() == (2 + under % 2).tolist()


def test_marks_can_point_to_another_channel():
    (bright, _), (faint, truth) = (synthetic_nuclei((150, 150), 15, r, seed=r) for r in (12, 6))
    image = gs.Image(np.dstack([bright.data, 1 - 0.3 * faint.data]), channel_axis=-1)
    model = gs.load_model("nuclei")
    model.fit([image], [marks_on(1 + (truth > 0))], label_kind="classes", ignore=0)
    assert instance_scores(model.predict(image), truth).f1 > 0.9


def test_scribbles_are_kept():
    image, truth = synthetic_nuclei((90, 90), 8, seed=7)
    marks = np.zeros_like(truth)
    marks[truth == 1], marks[0, :2] = 1, 2
    found = gs.load_model("nuclei").run(image, scribbles=marks)
    assert np.array_equal(found.labels[marks > 0], marks[marks > 0])
    assert np.array_equal(found.instances[marks > 0] > 0, marks[marks > 0] == 2)


@pytest.mark.parametrize("width", [1, 7])
def test_strokes_are_not_taken_for_outlines(width):
    image, truth = synthetic_nuclei((150, 150), 20)
    strokes = np.zeros_like(truth)
    strokes[20 : 20 + width, 10:140], strokes[60 : 60 + width, 30:100] = 1, 2
    model = quick(1).set_params(nuclei__classifier="logistic")
    with pytest.raises(InputError, match="seem to be marks"):
        model.fit([image], [strokes])
    assert model.fit([image], [truth * (truth < 5)]).predict(image).shape == truth.shape


def test_bad_input_is_named():
    image, truth = synthetic_nuclei((60, 60), 4)
    with pytest.raises(InputError, match="channel"):
        gs.load_model("nuclei").set_params(nuclei__channel=1).predict(image)
    with pytest.raises(InputError, match="marks of each type"):
        gs.load_model("nuclei").set_params(n_classes=3).predict(image)
    model = gs.load_model("nuclei").fit([image], [1 + (truth > 0)], label_kind="classes")
    with pytest.raises(InputError, match="trained on 2D"):
        model.predict(replace(image, data=image.data[None], spacing=None))


def test_the_published_pipeline_finds_nuclei_from_marks():
    image, truth = synthetic_nuclei((150, 150), 14, 10)
    model = gs.load_model("nuclei-published").fit([image], [marks_on(1 + (truth > 0))], ignore=0)
    assert instance_scores(model.predict(image), truth).f1 > 0.8


def test_the_published_features_serve_a_classifier_and_an_amn():
    image, truth = synthetic_nuclei((64, 64), 6)
    features = ["invariants", "curvature"]
    for nodes in (gs.potentials.Classifier("logistic", features), gs.potentials.AMN(features)):
        learner = gs.PseudoLikelihood() if isinstance(nodes, gs.potentials.AMN) else None
        model = gs.Model({"nodes": nodes}, learner=learner).fit([image], [truth > 0])
        assert np.mean(model.predict(image) == (truth > 0)) > 0.93


def test_haematoxylin_is_told_from_eosin():
    (nuclei, truth), (fibres, _) = (
        synthetic_nuclei((200, 200), n, r) for n, r in ((20, 8), (3, 30))
    )
    density = np.dstack([nuclei.data, fibres.data]) @ [[0.65, 0.7, 0.29], [0.07, 0.99, 0.8]]
    assert instance_scores(found_in(np.exp(-density), channel_axis=-1), truth).f1 > 0.9


@pytest.mark.parametrize("n_slices", [1, 4])
def test_a_few_slices_are_enough(n_slices):
    image, truth = synthetic_nuclei((120, 120), 12)
    stack, truths = (np.repeat(array[None], n_slices, axis=0) for array in (image.data, truth))
    assert instance_scores(found_in(stack), truths).f1 > 0.85


def test_bright_nuclei_and_a_bright_half_hide_no_others():
    truth = discs()
    for light in [(truth > 0) * np.where(truth < 3, 8, 1), (truth > 0) * np.where(truth < 9, 5, 1)]:
        assert instance_scores(found_in(photographed(light)), truth).f1 == 1


def test_nuclei_above_each_other_are_parted_despite_blur(rng):
    z, y, x = np.indices((24, 40, 40))
    inside = np.hypot((z % 8 - 4) / 3.6, np.hypot(y % 20 - 10, x % 20 - 10) / 7.5) < 1
    truth = inside * (1 + z // 8 * 4 + y // 20 * 2 + x // 20)
    image = rng.normal(gaussian_filter(1.0 * inside, (2, 1, 1)), 0.05)
    assert instance_scores(found_in(image, spacing=(2, 1, 1)), truth).f1 > 0.9


def test_the_nuclei_are_taken_and_not_the_cells_around_them():
    truth, cells = discs(8, 40), discs(14, 40) > 0
    image = np.dstack([photographed(5 * cells, 1), photographed(truth > 0)])
    assert instance_scores(found_in(image, channel_axis=-1), truth).iou > 0.85


def test_training_fixes_the_channel_and_the_size():
    truth = discs()
    beads = np.roll(discs(5), 15, (0, 1)) > 0
    before, after = (
        gs.Image(
            np.dstack([photographed(gain * beads, 1), photographed(truth > 0)]),
            channel_axis=-1,
            spacing=(1, 1),
        )
        for gain in (0, 10)
    )
    model = quick(1).fit([before], [truth])
    assert instance_scores(model.predict(after), truth).f1 == 1
    finer = replace(after, spacing=(0.5, 0.5))
    radii = [model.run(image).settings["radius"] for image in (after, finer)]
    assert radii == pytest.approx([8, 16], rel=0.05)


def test_a_size_that_was_learned_on_square_pixels_follows_a_later_spacing():
    truth = discs()
    model = quick(1).fit([photographed(truth > 0)], [truth])
    found = model.predict(photographed(truth > 0)[::3], spacing=(3, 1))
    assert instance_scores(found, truth[::3]).f1 == 1


def test_tiles_count_the_same_objects():
    pytest.importorskip("dask")
    image, _ = synthetic_nuclei((200, 240), 45, 7)
    tiled = np.asarray(found_in(image, tile=128))
    scores = instance_scores(tiled, found_in(image))
    assert (scores.f1, scores.iou) == (1, pytest.approx(1, abs=0.01))


def test_damaged_weights_are_refused(tmp_path):
    truth = discs(count=2)
    model = quick(0).fit([photographed(truth > 0)], [truth])
    potential = model.fitted_.potentials["nuclei"]
    network = potential.training_.network
    damaged = replace(network, kernels=network.kernels[::-1])
    potential.training_ = replace(potential.training_, network=damaged)
    model.save(tmp_path / "damaged.gseg")
    with pytest.raises(InputError, match="damaged"):
        gs.load_model(tmp_path / "damaged.gseg")


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("nuclei_nih3t3", 0.9),
        ("nuclei_monuseg", 0.67),
        ("histology_dsb2018", 0.75),
        ("cells_isbi2012", 0.82),
        ("nuclei2d_dsb2018", 0.88),
        ("nuclei3d_bbbc050", 0.9),
        ("cells3d_plantseg", 0.8),
    ],
)
def test_accuracy_on_real_images(real_data, name, least):
    model, scores = gs.load_model("cells" if "cells" in name else "nuclei"), []
    for path in (real_data / name / "train").glob("*_image.*"):
        truth = gs.read_labels(path.with_name(path.name.replace("_image", "_labels")))
        scores.append(instance_scores(model.predict(gs.read_image(path)), truth).f1)
    assert np.mean(scores) > least
