import io
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from skimage import data
from skimage.filters import threshold_sauvola

import graphseg as gs
from benchmarks.phantoms import lattice, phantom, stitched, two_discs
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


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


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


@pytest.mark.parametrize("counts", [(2, 2), (3, 2)])
def test_the_fields_of_a_mosaic_share_their_light(counts):
    image, truth, _ = stitched(1001, counts)
    assert accuracy(gs.segment(image), truth + 1) > 0.99


def test_a_class_in_one_field_of_a_mosaic_is_found(rng):
    truth = np.tile(TRUTH, (2, 2))
    truth[170:180, 110:120] = 4
    image = rng.normal(np.array([0, 100, 135, 170, 400])[truth], 10) * np.tile(LIGHT, 2)
    assert np.sum((run(image).labels == 4) != (truth == 4)) < 5


@pytest.mark.parametrize("lit", [False, True])
@pytest.mark.parametrize("kind", ["wells", "soft discs", "spots"])
def test_a_specimen_that_recurs_is_not_taken_for_shading(kind, lit):
    image, truth, _ = lattice(kind, lit)
    assert accuracy(gs.segment(image), truth + 1) > 0.95


@pytest.mark.parametrize(
    ("image", "counts"),
    [
        (data.page(), (2, 2)),
        (data.coins()[:150], (3, 1)),
        (data.immunohistochemistry()[:200, :200], (2, 2)),
        (data.retina()[::8, ::8], (1, 2)),
    ],
    ids=["page", "coins", "section", "fundus"],
)
def test_a_mosaic_of_one_picture_has_its_labels(image, counts):
    options = {"channel_axis": -1 if image.ndim == 3 else None}
    mosaic = np.tile(image, (*counts, 1)[: image.ndim])
    expected = np.tile(gs.segment(image, **options), counts)
    assert accuracy(gs.segment(mosaic, **options), expected) > 0.998


VESSELS = (X + 6 * np.sin(Y / 9)) % 31 < 2


def under_a_cast(turns):
    cast = 1 + 0.2 * np.sin(np.dstack([X, Y, X - Y]) / 25 + turns)
    return (np.where(VESSELS, 120, 160) + 2 * NOISE)[..., None] * cast


def test_vessels_are_found_under_a_colour_cast(tmp_path):
    assert accuracy(run(under_a_cast(0), channel_axis=-1).labels, 2 - VESSELS) > 0.99
    batch = gs.load_model("robust").calibrated([gs.Image(under_a_cast(0), channel_axis=-1)])
    batch.save(tmp_path / "batch.gseg")
    labels = gs.load_model(tmp_path / "batch.gseg").predict(under_a_cast(1), channel_axis=-1)
    assert accuracy(labels, 2 - VESSELS) > 0.99


def test_two_regions_of_colour_are_no_cast(rng):
    halves = ndimage.gaussian_filter(np.where(X < 40, 0.0, 1.0), 3)[..., None]
    texture = ndimage.gaussian_filter(rng.normal(0, 20, (96, 96, 3)), (2, 2, 0))
    image = [180, 120, 100] + halves * [-50, 10, 60] + texture
    assert accuracy(run(image, channel_axis=-1).labels, 1 + (X >= 40)) > 0.97


@pytest.mark.parametrize(
    "array",
    [IMAGE * LIGHT, np.tile(IMAGE * LIGHT, 2), under_a_cast(0)],
    ids=["lit", "mosaic", "cast"],
)
def test_a_tile_costs_what_it_does_in_the_whole(array):
    whole = gs.Image(array, channel_axis=-1 if array.ndim == 3 else None)
    box = slice(10, 50), slice(60, whole.shape[1])
    tile = replace(whole, data=array[box], full_scale=whole.white)
    robust = P.Robust().prepare(whole, Hints())
    costs = robust.within(box, whole.shape).term(gs.Grid(tile.shape), tile, 3).costs
    assert costs == pytest.approx(robust.term(gs.Grid(whole.shape), whole, 3).costs[box], abs=1e-3)


def test_the_classes_follow_the_labels():
    first, drifted = (gs.Image(IMAGE + shift, full_scale=255) for shift in (0, 20))
    robust = P.Robust().prepare(first, Hints()).update(drifted, (TRUTH - 1).astype(np.int32))
    assert 255 * robust.appearance_.classes.centres.ravel() == pytest.approx([120, 155, 190], abs=2)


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


def test_a_frame_gets_no_class_and_changes_none():
    coins = data.coins()
    assert np.array_equal(gs.segment(np.pad(coins, 10)), np.pad(gs.segment(coins), 10))


@pytest.mark.parametrize("turn", [np.fliplr, np.rot90, lambda array: array.swapaxes(0, 1)])
def test_a_section_has_the_same_labels_however_it_is_turned(turn):
    section = data.immunohistochemistry()[:200, :200]
    first, second = (gs.segment(image, channel_axis=-1) for image in (section, turn(section)))
    assert accuracy(turn(first), second) > 0.999


@pytest.mark.parametrize(("radius", "level"), [(7, 1000), (4, 20), (7, 400), (3, 60_000)])
def test_a_few_small_objects_in_a_large_field_get_a_class(rng, radius, level):
    y, x = np.ogrid[:700, :700]
    truth = np.hypot(y % 350 - 100, x % 350 - 200) < radius
    labels = run(rng.normal(np.where(truth, level, 200), 20)).labels
    assert np.sum((labels == 1 + (level > 200)) != truth) < 0.1 * truth.sum()


@pytest.mark.parametrize("level", [600, 3000, 60_000])
def test_a_rare_class_is_found_between_or_beyond_common_ones(rng, level):
    y, x = np.ogrid[:500, :500]
    clean = np.where(np.hypot(y - 99, x - 99) < 7, level, 200 + 800 * (x > 250))
    truth = 1 + np.unique(clean, return_inverse=True)[1]
    assert np.sum(run(rng.normal(clean, 20)).labels != truth) < 15


def test_the_blend_of_two_adjacent_rows_is_no_class(rng):
    assert len(run(rng.normal([[100], [180]], 5, (2, 300))).classes) == 2


@pytest.mark.filterwarnings("error")
def test_a_mask_may_be_too_thin_for_any_block():
    assert np.array_equal(run(IMAGE, mask=X == Y).labels > 0, X == Y)


def test_a_saturated_blob_does_not_merge_the_other_classes():
    coins = data.coins().astype(np.uint16)
    coins[100:112, 5:17] = 65535
    labels = gs.segment(coins)
    assert np.array_equal(labels == 3, coins == 65535)
    assert accuracy(labels, gs.segment(data.coins())) > 0.99


@pytest.mark.parametrize("blur", [1, 3, 6])
def test_a_blurred_edge_is_no_class(rng, blur):
    disc = np.hypot(*(np.indices((256, 256)) - 128)) < 70
    assert len(run(rng.normal(100 + ndimage.gaussian_filter(60.0 * disc, blur))).classes) == 2


def as_jpeg(array, quality):
    file = io.BytesIO()
    PIL.Image.fromarray(array.astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(file))


OFF_CENTRE = np.hypot(Y / 48 - 1, X / 48 - 1) ** 2
CUBE = np.ogrid[-1:1:32j, -1:1:48j, -1:1:48j]


@pytest.mark.parametrize(
    "image",
    [
        (120 * np.exp(-2 * OFF_CENTRE) + NOISE).clip(0).astype(np.uint8),
        200 / (1 + OFF_CENTRE) ** 2 + NOISE,
        np.tile(200 / (1 + OFF_CENTRE) ** 2, 2) + np.hstack([NOISE, NOISE.T]),
        np.random.default_rng(0).normal(200 / (1 + sum(a**2 for a in CUBE)) ** 2, 3),
        X - 48 + NOISE / 2,
        (100.5 + 0.3 * NOISE).astype(np.uint8),
        as_jpeg(np.random.default_rng(0).poisson(3, (256, 256)), 75),
        as_jpeg(np.random.default_rng(0).normal(235, 2, (256, 256)), 90),
        as_jpeg(np.random.default_rng(0).poisson(1, (128, 128)), 50),
        as_jpeg(np.random.default_rng(0).normal(101, 1.5, (128, 128)), 50),
    ],
    ids=[
        "vignette",
        "cos4",
        "mosaic",
        "volume",
        "ramp",
        "rounded",
        "dark JPEG",
        "bright JPEG",
        "two dark levels",
        "two levels",
    ],
)
def test_a_blank_field_has_one_class(image):
    assert len(run(image).classes) == 1


def test_a_mosaic_of_blocks_is_not_taken_for_jpeg_noise(rng):
    mosaic = rng.integers(1, 4, (12, 12)).repeat(8, 0).repeat(8, 1)
    assert np.array_equal(gs.segment(mosaic), mosaic)
    assert np.array_equal(gs.segment(mosaic.astype(np.uint8)), mosaic)
    assert np.array_equal(gs.segment(np.uint8(3) * (X >= 48)), 1 + (X >= 48))


@pytest.mark.parametrize("quality", [50, 75])
@pytest.mark.parametrize("seed", range(4))
def test_a_blank_colour_jpeg_has_one_class_and_a_faint_disc_in_it_another(quality, seed):
    blank = np.random.default_rng(seed).normal((200, 180, 190), 5, (96, 96, 3))
    assert gs.segment(as_jpeg(blank, quality), channel_axis=-1).max() == 1
    disc = np.hypot(Y - 48, X - 48) < 25
    found = gs.segment(as_jpeg(blank + 20 * disc[..., None], quality), channel_axis=-1)
    assert accuracy(found, 1 + disc) > 0.97


@pytest.mark.parametrize("noise", [1, 4])
def test_a_plain_disc_survives_strong_compression(rng, noise):
    disc = np.hypot(Y - 48, X - 48) < 30
    found = gs.segment(as_jpeg(rng.normal(120 + 15 * disc, noise), 30))
    assert accuracy(found, 1 + disc) > 0.95


@pytest.mark.parametrize("quality", [20, 30, 50])
def test_ringing_beside_a_strong_edge_is_no_class(rng, quality):
    disc = np.hypot(*(np.indices((200, 260)) - 100)) < 50
    for noise in 0, 1, 2, 4:
        assert gs.segment(as_jpeg(rng.normal(100 + 50 * disc, noise), quality)).max() == 2


@pytest.mark.parametrize("noise", [0.7, 2])
def test_close_gray_levels_stay_apart_where_nothing_was_compressed(rng, noise):
    stripes = (X + 3) // 24 % 2
    image = rng.normal(100 + 5 * stripes, noise).round().astype(np.uint8)
    assert accuracy(gs.segment(image), 1 + stripes) > 0.97


@pytest.mark.parametrize(("side", "width"), [(64, 32), (128, 64), (192, 32), (256, 64)])
def test_a_faint_straight_edge_is_not_taken_for_shading(rng, side, width):
    stripes = np.indices((side, side))[1] // width % 2
    assert accuracy(gs.segment(rng.normal(100 + 20 * stripes, 8)), 1 + stripes) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", [3, 16])
def test_a_checkerboard_with_shot_noise_has_two_classes(side, seed):
    board = (X // side + Y // side) % 2
    found = run(np.random.default_rng(seed).poisson(10 + 190 * board))
    assert len(found.classes) == 2 and accuracy(found.labels, 1 + board) > 0.99


@pytest.mark.parametrize("offset", [0, 100, 2000])
def test_each_value_of_a_drawing_is_a_class(offset):
    phantom = (255 * data.shepp_logan_phantom()[::2, ::2]).astype(np.uint16)
    ranks = 1 + np.searchsorted(np.unique(phantom), phantom)
    assert accuracy(gs.segment(phantom + offset), ranks) > 0.999


def test_light_that_adds_does_not_part_a_class(rng):
    discs = np.hypot(Y % 48 - 24, (X + Y // 48 * 9) % 48 - 20) < 10
    assert accuracy(gs.segment(rng.normal(20 + 1.5 * X + 60 * discs, 4)), 1 + discs) > 0.995


TWO_DISCS = (np.hypot(Y - 30, X - 30) < 19) + 2 * (np.hypot(Y - 68, X - 68) < 19)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_light_that_adds_does_not_merge_classes(rng, n_classes):
    image = rng.normal(10 + 30 * TWO_DISCS + 0.8 * X, 3)
    assert accuracy(gs.segment(image, n_classes=n_classes), 1 + TWO_DISCS) > 0.995


def test_the_right_number_of_classes_does_no_harm_beside_a_ramp(rng):
    image = rng.normal(np.where(TWO_DISCS, 150 + 50 * TWO_DISCS, X), 3)
    assert accuracy(gs.segment(image, n_classes=3), 1 + TWO_DISCS) > 0.995


@pytest.mark.parametrize("step", [1, 80])
def test_specks_on_a_drawing_are_not_taken_for_rounding(rng, step):
    specks = np.where(rng.random(X.shape) < 0.02, rng.integers(3, size=X.shape), TWO_DISCS)
    assert accuracy(gs.segment(np.uint8(step * specks)), 1 + TWO_DISCS) > 0.98


@pytest.mark.parametrize(("dark", "bright"), [(0, 3), (0.05, 2)])
def test_a_few_photons_make_a_class(rng, dark, bright):
    photons = rng.poisson(np.where(TWO_DISCS, bright, dark))
    assert accuracy(gs.segment(photons), 1 + (TWO_DISCS > 0)) > 0.95


def test_the_summary_tells_of_padding(rng):
    notes = run(np.pad(rng.normal(100 + 50 * TWO_DISCS, 5), [(0, 32), (0, 0)])).notes
    assert any(note.startswith("25.0% of the image is padding") for note in notes)


def test_a_cameras_offset_does_not_change_the_classes_of_a_stain():
    picture = data.immunohistochemistry()[:256, 256:]
    found = gs.segment(np.uint16(16) * picture + 1000, channel_axis=-1)
    assert accuracy(found, gs.segment(picture, channel_axis=-1)) > 0.995


@pytest.mark.parametrize("n_classes", [None, 4])
@pytest.mark.parametrize(("offset", "noise"), [(30_000, 10), (30_000, 0), (3000, 10), (3000, 0)])
def test_a_distant_surround_does_not_hide_the_classes_of_a_specimen(n_classes, offset, noise):
    inside = np.hypot(Y - 48, X - 48) < 44 + 2 * np.sin(X / 3)
    found = run(np.where(inside, offset + IMAGE, noise * NOISE), n_classes)
    assert accuracy(found.labels, 1 + TRUTH * inside) > 0.99


def test_a_surround_may_reach_only_a_part_of_the_rim():
    inside = 8 + 3 * np.sin(Y / 5) < X
    found = run(np.where(inside, 30_000 + IMAGE, 10 * NOISE))
    assert accuracy(found.labels, 1 + TRUTH * inside) > 0.99


def test_the_darkest_gray_level_of_a_ground_is_no_surround():
    spots = np.hypot(Y % 48 - 24, X % 48 - 24) < 5
    image = (10.3 + X / 70 + 0.2 * NOISE + 60 * spots).astype(np.uint8)
    assert accuracy(run(image).labels, 1 + spots) > 0.99


@pytest.mark.parametrize("find_padding", [True, False])
def test_a_fundus_has_classes_inside_its_surround(find_padding):
    model = gs.load_model("robust").set_params(find_padding=find_padding)
    found = model.run(data.retina()[::4, ::4], channel_axis=-1)
    assert ("Class 1 is the surround." in found.notes) != find_padding
    inside = np.unique(found.labels[100:250, 50:250], return_counts=True)
    assert found.labels[0, 0] not in inside[0]
    assert np.sum(inside[1] > 500) >= 2


def test_the_dark_class_of_a_fundus_is_its_vessels(real_data):
    stem = real_data / "pixels_drive/test/eye03"
    vessels = gs.read_labels(f"{stem}_labels.png")
    assert (
        dice(gs.segment(gs.read_image(f"{stem}_image.png")) == 1, vessels == vessels.max()) > 0.45
    )


def test_rounding_does_not_part_the_ground_of_a_dim_field(real_data):
    stem = real_data / "nuclei2d_dsb2018/test/0b0d5771"
    labels = gs.segment(gs.read_image(f"{stem}_image.png"))
    assert dice(labels > 1, gs.read_labels(f"{stem}_labels.png") > 0) > 0.5


def test_a_ct_has_air_fat_soft_tissue_and_bone(real_data):
    scan = gs.read_image(real_data / "organs_totalseg/test/ct_kidney_axial_image.nii.gz")
    labels = gs.segment(scan)
    for label, (low, high) in enumerate([(-2000, -900), (-130, -70), (20, 70), (400, 4000)], 1):
        assert np.mean(labels[(scan.data > low) & (scan.data < high)] == label) > 0.9


def test_a_batch_shares_its_classes_and_each_image_has_its_own_light():
    wells = [IMAGE, IMAGE * LIGHT, IMAGE[::-1], np.where(TRUTH == 2, IMAGE - 35, IMAGE)]
    model = gs.load_model("robust").calibrated([wells[0], *wells[2:]])
    assert accuracy(model.predict(wells[1])) > 0.99
    assert accuracy(model.predict(wells[3]), np.where(TRUTH == 2, 1, TRUTH)) > 0.99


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
    assert min(dice(found == tissue, truth == tissue) for tissue in (1, 2, 3)) > least


def test_ibsr(real_data):
    image = gs.read_image(real_data / "mri_ibsr18/IBSR_16_t1.nii.gz")
    truth = gs.read_labels(real_data / "mri_ibsr18/IBSR_16_labels.nii.gz")
    labels = run(image, 3, mask=truth > 0).labels
    assert dice(labels == 2, truth == 2) > 0.93
    assert dice(labels == 3, truth == 3) > 0.87


@pytest.mark.parametrize("name", ["robust", "mixture"])
def test_the_edges_do_the_work(name):
    image, truth, _ = two_discs(0)
    model = gs.load_model(name).set_params(n_classes=3)
    assert accuracy(model.predict(image), truth + 1) > 0.98
    assert accuracy(model.set_params(smooth__weight=0).predict(image), truth + 1) < 0.9


def test_mixture_keeps_the_numbers_of_its_classes_when_one_is_smoothed_away():
    image, truth, _ = phantom(1000)
    assert accuracy(gs.segment(image, "mixture", n_classes=int(truth.max() + 1)), truth + 1) > 0.85


def test_mixture_does_not_cluster_the_noise_of_the_chroma(rng):
    truth = 1 + X // 32
    image = rng.normal(truth[..., None] * [64, 51, 38], 25).clip(0, 255)
    assert accuracy(gs.segment(image, "mixture", channel_axis=-1, rounds=1), truth) > 0.98


def test_mixture_infers_once_if_its_classes_do_not_move():
    assert len(gs.load_model("mixture").run(IMAGE + 100 * TRUTH).traces) == 1


@pytest.mark.parametrize(
    ("name", "image"), [("robust", data.immunohistochemistry()), ("mixture", data.page())]
)
def test_hot_pixels_do_not_move_classes_that_overlap(name, image):
    spoilt, axis = image.astype(np.uint16), -1 if image.ndim == 3 else None
    spoilt[*np.random.default_rng(0).integers(150, size=(2, 12))] = 65535
    assert accuracy(*(gs.segment(a, name, channel_axis=axis) for a in (image, spoilt))) > 0.995


def test_mixture_on_brainweb(real_data):
    image = gs.read_image(real_data / "mri_brainweb/brainweb_t1.nii.gz")
    truth = gs.read_labels(real_data / "mri_brainweb/brainweb_labels.nii.gz")
    labels = gs.segment(image, "mixture", mask=truth > 0)
    assert min(dice(labels == tissue, truth == tissue) for tissue in (1, 2, 3)) > 0.88
