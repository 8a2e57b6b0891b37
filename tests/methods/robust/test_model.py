import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from skimage.filters import threshold_sauvola

import graphseg as gs
from benchmarks.phantoms import phantom, two_discs
from graphseg import potentials as P
from graphseg.core.errors import InputError
from graphseg.potentials.base import Hints

Y, X = np.mgrid[:96, :96]
TRUTH = 1 + (np.hypot(Y - 30, X - 30) < 20) + 2 * (np.hypot(Y - 68, X - 66) < 20)
NOISE = np.random.default_rng(0).standard_normal(TRUTH.shape)
IMAGE = np.array([0, 100, 135, 170])[TRUTH] + 10 * NOISE
LIGHT = np.linspace(0.7, 1.3, 96)


def run(image, n_classes=None, **options):
    return gs.load_model("robust").set_params(n_classes=n_classes).run(image, **options)


def accuracy(labels, truth=TRUTH):
    return np.mean(labels == truth)


def test_the_papers_image_has_three_classes():
    image, truth, _ = two_discs(0)
    assert accuracy(gs.segment(image), truth + 1) > 0.995
    assert accuracy(gs.segment(image, model="robust-published"), truth + 1) > 0.95


@pytest.mark.parametrize("condition", ["clean", "outliers", "light"])
@pytest.mark.parametrize("seed", [1002, 1004])
def test_five_classes_are_counted_and_found(seed, condition):
    image, truth, _ = phantom(seed, condition)
    assert accuracy(gs.segment(image), truth + 1) > 0.99


@pytest.mark.parametrize("shape", [(20, 20), (128, 128), (24, 24, 24), (500,)])
def test_pure_noise_is_one_class(rng, shape):
    assert len(run(rng.normal(100, 15, shape)).classes) == 1


def test_the_light_is_recovered_unless_that_is_turned_off():
    found = run(IMAGE * LIGHT)
    assert accuracy(found.labels) > 0.99
    assert np.std(np.log(found.arrays["bias"] / LIGHT)) < 0.01
    model = gs.load_model("robust").set_params(classes__bias=False)
    assert (model.run(IMAGE * LIGHT).arrays["bias"] == 1).all()


def test_a_tile_costs_what_it_does_in_the_whole():
    whole, box = gs.Image(IMAGE * LIGHT), (slice(10, 50), slice(60, 96))
    tile = gs.Image(whole.data[box], full_scale=whole.white)
    robust = P.Robust().prepare(whole, Hints())
    costs = robust.within(box, whole.shape).term(gs.Grid(tile.shape), tile, 3).costs
    assert costs == pytest.approx(robust.term(gs.Grid(whole.shape), whole, 3).costs[box], abs=1e-3)


def test_neither_type_nor_scale_nor_what_is_outside_the_mask_matters():
    image, mask = IMAGE.round().astype(np.uint8), X > 5
    labels = run(image, mask=mask).labels
    for other in (image.astype(np.uint16) * 16, image * 1e-20, np.where(mask, image, np.nan)):
        assert np.array_equal(run(other, mask=mask).labels, labels)


@pytest.mark.parametrize(
    "image",
    [IMAGE - 130, np.minimum(IMAGE, 165), np.where((X == 3) & (Y == 3), 1e9, IMAGE)],
    ids=["negative", "saturated", "hot pixel"],
)
def test_awkward_values_do_not_throw_it(image):
    assert accuracy(run(image).labels) > 0.99


def test_a_zero_frame_takes_no_class():
    image = np.pad(IMAGE, 150)
    assert accuracy(run(image).labels[150:-150, 150:-150]) > 0.99
    assert accuracy(run(image, 3).labels[150:-150, 150:-150]) > 0.99


def test_a_faint_channel_counts_beside_a_bright_one(rng):
    image = np.dstack([rng.normal(3000, 300, TRUTH.shape), IMAGE])
    assert accuracy(run(image, channel_axis=-1).labels) > 0.99


def test_blends_do_not_drag_a_rare_class_inward(rng):
    field = ndimage.gaussian_filter(rng.standard_normal((40, 40, 40)), 2.5)
    tissues = np.array([40, 95, 130])[np.digitize(field, np.quantile(field, [0.1, 0.6]))]
    image = gs.Image(rng.normal(ndimage.gaussian_filter(tissues * 1.0, 0.7), 4))
    centres = P.Robust().prepare(image, Hints(3)).appearance_.classes.centres * image.white
    assert centres.ravel() == pytest.approx([40, 95, 130], abs=6)


@pytest.mark.parametrize(
    "image",
    [[[5]], np.zeros((9, 9)), [[0, 1], [0, 1]], X > 40, Y % 16 == 0, (X + Y) % 2, TRUTH, TRUTH[30]],
)
def test_an_image_without_noise_is_its_own_answer(image):
    expected = 1 + np.unique(image, return_inverse=True)[1]
    assert np.array_equal(run(image).labels, expected)
    found = run(image, 5)
    assert np.array_equal(found.labels, expected)
    assert "Class 5 is empty." in found.notes


@pytest.mark.parametrize("pixels", [0, 1])
def test_a_mask_may_hold_next_to_nothing(pixels):
    mask = pixels > X + Y
    assert np.array_equal(run(IMAGE, mask=mask).labels, mask)


def test_it_serves_any_engine_and_region_growing_can_start_one():
    network = gs.MarkovNetwork(gs.Grid(TRUTH.shape), 3)
    network.add("classes", P.Robust(), IMAGE).add("smooth", P.AdaptivePotts(), IMAGE)
    start = P.Robust().regions(IMAGE)
    assert accuracy(start + 1) > 0.98
    assert accuracy(gs.infer(network, "icm", init=start).labels + 1) > 0.99
    assert np.array_equal(P.Robust(grow=True).start(gs.Image(IMAGE)), start)


def test_smoothing_is_stronger_for_noisy_blobs_than_for_print():
    blobs, page = (run(image).potentials["smooth"].strength for image in (IMAGE, data.page()))
    assert blobs > 1.5 * page


def test_smoothing_is_weaker_between_slices_that_lie_far_apart():
    grid, image = gs.Grid(IMAGE.shape, spacing=(4, 1)), gs.Image(IMAGE)
    across, along = P.AdaptivePotts().term(grid, image, 2).strength
    assert np.mean(along) == pytest.approx(4 * np.mean(across))


def test_a_shadowed_page_is_ink_and_paper():
    page = data.page()
    labels = gs.segment(page)
    assert labels.max() == 2
    assert accuracy(labels == 2, page > threshold_sauvola(page, 25)) > 0.95


def test_every_coin_is_found():
    pieces = ndimage.label(gs.segment(data.coins()) == 2)[0]
    assert np.sum(np.bincount(pieces.ravel())[1:] > 400) == 24
    y, x = np.indices(pieces.shape)
    in_the_haze = ((y - 54) / 18) ** 2 + ((x - 44) / 21) ** 2 < 1
    assert np.mean(pieces[in_the_haze] > 0) > 0.93


@pytest.mark.parametrize("lines", [(Y % 32 < 2) | (X % 41 < 1), (X + Y) % 40 < 3])
def test_thin_lines_on_a_noisy_ground_keep_their_width(lines):
    assert accuracy(gs.segment(200 - 120 * lines + 5 * NOISE), 2 - lines) > 0.998


def test_a_weave_finer_than_a_patch_has_two_classes():
    threads = (X + 8 * np.sin(Y / 16)) // 3 % 2
    assert accuracy(gs.segment(100 + 50 * threads + 8 * NOISE), 1 + threads) > 0.98


def test_small_spots_on_a_noisy_ground_keep_their_size():
    spots = np.hypot(Y % 40 - 20, X % 40 - 20) < 1.5
    assert np.array_equal(gs.segment(200 - 120 * spots + 5 * NOISE), 2 - spots)


def test_blurred_spots_on_a_noisy_ground_keep_their_size(rng):
    y, x = np.mgrid[:256, :256]
    spots = np.hypot(y % 40 - 20, x % 40 - 20) < 3
    image = rng.normal(200 - 120 * ndimage.gaussian_filter(1.0 * spots, 0.6), 5)
    assert np.sum(gs.segment(image) != 2 - spots) < 0.05 * spots.sum()


def test_the_count_does_not_hang_on_the_sample():
    section = gs.Image(data.immunohistochemistry(), channel_axis=-1)
    assert {P.Robust().prepare(section, Hints(seed=seed)).n_labels for seed in range(5)} == {3}


@pytest.mark.parametrize("seed", [1004, 1009, 1011])
def test_noise_that_neighbours_share_hides_no_class(seed):
    image, truth, _ = phantom(seed, "correlated")
    assert accuracy(gs.segment(image), truth + 1) > 0.96


@pytest.mark.parametrize("name", ["robust", "robust-published"])
def test_it_refuses_to_be_trained(name):
    with pytest.raises(InputError, match="learns nothing from labels"):
        gs.load_model(name).fit([IMAGE], [TRUTH])


@pytest.mark.parametrize(
    ("masked", "n_classes", "least"), [(True, 3, 0.91), (False, 3, 0.87), (False, 4, 0.87)]
)
def test_brainweb(real_data, masked, n_classes, least):
    image = gs.read_image(real_data / "mri_brainweb/brainweb_t1.nii.gz")
    truth = gs.read_labels(real_data / "mri_brainweb/brainweb_labels.nii.gz")
    labels = run(image, n_classes, mask=truth > 0 if masked else None).labels
    found, truth = labels[truth > 0] - (n_classes - 3), truth[truth > 0]
    for tissue in (1, 2, 3):
        both = np.sum((found == tissue) & (truth == tissue))
        assert 2 * both / (np.sum(found == tissue) + np.sum(truth == tissue)) > least
