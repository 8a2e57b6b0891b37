import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg import potentials as P


def ball(rng, shape, noise=0.45):
    places = np.indices(shape)
    truth = (
        sum((at - side / 2) ** 2 / (side / 3) ** 2 for at, side in zip(places, shape, strict=True))
        < 1
    )
    marks = np.zeros(shape, int)
    marks[tuple(slice(side // 2 - 2, side // 2 + 2) for side in shape)], marks[..., :2] = 2, 1
    return 3 + truth + rng.normal(0, noise, shape), truth.astype(int), marks


def unary(image, **grid):
    return gs.MarkovNetwork.from_arrays((image[..., None] - [3, 4]) ** 2, strength=0, **grid)


@pytest.mark.parametrize("shape", [(40, 48), (14, 20, 20)])
def test_superpixels_clean_up_noisy_costs(rng, shape):
    (noisy, truth, _), (clear, *_) = ball(rng, shape), ball(rng, shape, noise=0.03)
    network = unary(noisy).add("regions", P.RegionPotts(size=5), clear)
    assert (gs.infer(unary(noisy)).labels != truth).mean() > 0.1
    assert (gs.infer(network).labels != truth).mean() < 0.02


def test_superpixels_ignore_what_lies_outside_the_mask(rng):
    image, mask = ball(rng, (30, 30))[0], np.tri(30, k=8, dtype=bool)
    grid, potential = gs.Grid((30, 30), mask=mask), P.RegionPotts(size=6)
    a, b = (gs.Image(np.where(mask, image, fill), mask=mask) for fill in (0, 3))
    np.testing.assert_allclose(*(potential.term(grid, each, 2).strength for each in (a, b)))


@pytest.mark.parametrize("contrast", [0, 3])
@pytest.mark.parametrize("shape", [(40, 48), (14, 20, 20)])
def test_a_star_has_no_island_and_no_hole(rng, shape, contrast):
    image, truth, marks = ball(rng, shape, noise=0.3)
    network = unary(image, mask=np.indices(shape).sum(axis=0) > 3)
    labels = gs.infer(network.add("star", P.StarConvexity(1, contrast, marks), image)).labels
    assert ndimage.label(labels == 1, np.ones((3,) * len(shape)))[1] == 1
    assert ((labels == 1) != truth).mean() < 0.6 * ((image > 3.5) != truth).mean()


def test_straight_rays_stay_near_their_lines():
    marks = np.zeros((201, 201), int)
    marks[100, 100] = 2
    parents = P.StarConvexity(contrast=0, marks=marks).term(gs.Grid(marks.shape), None, 2).parents
    for column in range(0, 201, 7):
        node, direction = column, np.array([100, 100 - column]) / np.hypot(100, 100 - column)
        while node >= 0:
            y, x = np.subtract(divmod(node, 201), 100)
            assert abs(y * direction[1] - x * direction[0]) < 4  # Steps of 45° would stray by 20.
            node = parents.flat[node]
        assert (y, x) == (0, 0)


def test_a_geodesic_star_follows_a_bent_object():
    image = np.ones((40, 40))
    image[5:35, 5:12] = image[5:35, 28:35] = image[28:35, 5:35] = 2
    marks = np.zeros((40, 40), int)
    marks[6, 8] = 2
    errors = []
    for contrast in 0, 10:
        network = unary(image + 2).add("star", P.StarConvexity(1, contrast, marks), image)
        errors.append((gs.infer(network).labels != image - 1).mean())
    assert errors[0] > 0.05 and errors[1] == 0


def test_a_star_needs_a_mark_of_its_object(rng):
    image, _, marks = ball(rng, (12, 12))
    with pytest.raises(gs.InputError, match="needs scribbles"):
        unary(image).add("star", P.StarConvexity(), image)
    with pytest.raises(gs.InputError, match="no scribble has the value 2"):
        unary(image).add("star", P.StarConvexity(marks=marks == 1), image)


@pytest.mark.parametrize("sketch", [None, 900])
def test_in_a_recipe(rng, tmp_path, sketch):
    image, truth, marks = ball(rng, (64, 64), noise=0.3)
    marks[24:40, 31] = 2
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        f"{f'sketch = {sketch}' if sketch else ''}\n"
        '[nodes.color]\ntype = "ColorGMM"\n'
        '[edges.regions]\ntype = "RegionPotts"\nsize = 4\n'
        '[edges.used]\ntype = "LabelCost"\nweight = 5\n'
        '[edges.star]\ntype = "StarConvexity"\n'
    )
    found = gs.load_model(recipe).run(image, scribbles=marks)
    assert (found.labels != truth + 1).mean() < 0.04
    assert (found.probabilities.argmax(axis=-1) + 1 == found.labels).mean() > 0.98


@pytest.mark.parametrize("contrast", [0, 3])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_star_holds_at_full_size_after_a_sketch(rng, contrast, n_classes):
    image, truth, marks = ball(rng, (128, 128), noise=0.5)
    marks[44:84, 63] = 2
    marks[60, 80] = 1  # The sketch puts the object behind this, and finer paths cannot pass it.
    if n_classes == 3:
        image[-12:] += 5
        marks[-4, 20:100] = 3
    star = P.StarConvexity(contrast=contrast)
    model = gs.Model({"color": P.ColorGMM()}, {"star": star}, sketch=1000)
    labels = model.run(image, scribbles=marks).labels
    alone = gs.MarkovNetwork(gs.Grid(image.shape), n_classes)
    alone.add("star", P.StarConvexity(contrast=contrast, marks=marks), image)
    assert alone.energy(labels - 1) == 0 and (labels == marks)[marks > 0].all()
    assert ((labels == 2) != truth).mean() < 0.1


def test_a_star_names_the_labels_that_contradict_it():
    star = gs.StarTerm([-1, 0, 1, 2, 3, 4, 5]).bind(gs.Grid(7), 3)
    conflicts = star.conflicts(np.array([1, -1, 2, -1, 1, -1, 0]))
    assert np.flatnonzero(conflicts).tolist() == [2, 4]


@pytest.mark.parametrize("learner", [gs.MaxMargin, gs.PseudoLikelihood])
def test_a_learner_finds_that_regions_help(rng, learner):
    networks, labels = [], []
    for _ in range(2):
        (noisy, truth, _), (clear, *_) = ball(rng, (24, 24)), ball(rng, (24, 24), noise=0.03)
        network = gs.MarkovNetwork(gs.Grid((24, 24)), 2)
        network.add("nodes", gs.NodeTerm((noisy[..., None] - [3, 4]) ** 2))
        networks.append(network.add("regions", P.RegionPotts(size=4), clear))
        labels.append(truth)
    nodes, regions = learner().fit(networks, labels)
    assert regions > 0.1 * nodes > 0
