from dataclasses import dataclass, is_dataclass
from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg import potentials as P
from graphseg.testing import check_potential, synthetic_nuclei

PICTURE, INSTANCES = synthetic_nuclei((72, 84), 7, seed=1)
IMAGE = (255 * PICTURE.values[..., 0].clip(0)).astype(np.uint8)
LABELS = 1 * (INSTANCES > 0)

# Quicker than the defaults, or the parameters that have none.
SETTINGS = {
    "Classifier": {"classifier": "logistic", "features": gs.features.Multiscale((1, 2))},
    "Epitome": {"n_patches": 300, "rounds": 1, "size": 16},
    "PatchGMM": {"components": 2},
    "Probabilities": {"source": IMAGE / 255},
    "StarConvexity": {"marks": 2 * (INSTANCES == 1)},
    "TemperedProbabilities": {"source": IMAGE[::4, ::4] / 255},
}
BUILT_IN = [
    name
    for name in P.__all__
    if is_dataclass(kind := getattr(P, name)) and issubclass(kind, P.BasePotential)
]


def test_every_built_in_potential_declares_the_contract():
    assert set(P.__all__) - set(BUILT_IN) == {"BasePotential", "Hints", "Intensities", "Report"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_potential_keeps_the_contract(name):
    potential = getattr(P, name)(**SETTINGS.get(name, {}))
    check_potential(potential, [IMAGE], [LABELS] if potential.learns else None)


@pytest.mark.parametrize(
    "potential", [P.ColorGMM(), P.Nuclei(), P.Cells()], ids=lambda p: type(p).__name__
)
def test_one_that_can_do_without_training_keeps_it_untrained(potential):
    check_potential(potential, [IMAGE])


@dataclass
class NearestMean:
    """A user's potential: no base class, and an attribute that it does not declare."""

    sharpness: float = 50.0

    def fit(self, images, labels):
        self.means_ = np.array([self.read(images[0])[labels[0] == k].mean() for k in (0, 1)])

    def read(self, image):
        return image.values

    def term(self, graph, image, n_labels):
        return gs.NodeTerm(self.sharpness * np.square(self.read(image) - self.means_))

    def reach(self, image):
        return 0


def reading(read, reach=0):
    members = {"read": staticmethod(read), "reach": lambda self, image: reach}
    return type("Faulty", (NearestMean,), members)()


def test_a_users_potential_keeps_the_contract():
    check_potential(NearestMean(), [IMAGE], [LABELS])


@pytest.mark.parametrize(
    ("check", "potential"),
    [
        ("again", reading(lambda im: im.values + np.random.default_rng().random(im.values.shape))),
        ("dtype", reading(lambda im: (im.data + im.data)[..., None] / 255)),
        ("scale", reading(lambda im: im.data[..., None] / 255)),
        ("crop", reading(lambda im: im.values + np.linspace(0, 1, im.shape[1])[:, None])),
        ("mask", reading(lambda im: ndimage.uniform_filter(im.data / im.white, 9)[..., None], 4)),
        ("tiles", reading(lambda im: ndimage.uniform_filter(im.values, (9, 1, 1)))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(check, potential):
    with pytest.raises(AssertionError, match=f"Faulty fails the check '{check}'"):
        check_potential(potential, [IMAGE], [LABELS])


def test_a_users_potential_keeps_its_training_scale(rng):
    labels = 1 * (np.indices((32, 32))[1] >= 16)
    image = rng.normal(60 + 120 * labels, 5).astype(np.uint8)
    model = gs.Model({"means": NearestMean()}, {"smooth": P.Potts()}).fit([image], [labels])
    assert not model.predict(image[:, :16]).any()
    assert model.predict(257 * image[:, 16:].astype(np.uint16)).all()
    assert type(model.run(image).potentials["means"]) is NearestMean


def test_a_users_dataclass_is_loaded_only_if_its_class_is_handed_over(tmp_path):
    model = gs.Model({"means": NearestMean(20.0)}, {"smooth": P.Potts()}).fit([IMAGE], [LABELS])
    model.save(path := tmp_path / "mine.gseg")
    with pytest.raises(gs.InputError, match=r"NearestMean.*classes=\["):
        gs.load_model(path)
    with pytest.raises(gs.InputError, match="dataclasses"):
        gs.load_model(path, classes=[print])
    loaded = gs.load_model(path, classes=[NearestMean])
    assert loaded.nodes == model.nodes
    np.testing.assert_array_equal(loaded.predict_proba(IMAGE), model.predict_proba(IMAGE))


@pytest.mark.parametrize(
    ("potentials", "n_classes"),
    [
        ({"a": P.ColorGMM(), "b": P.Robust()}, 3),
        ({"a": P.ColorGMM(), "b": P.Robust(), "c": P.Probabilities(np.ones((30, 60, 2)))}, 2),
        ({"a": P.Robust(), "b": P.Probabilities(np.ones((30, 60, 4)))}, 4),
    ],
)
def test_the_order_of_the_potentials_does_not_matter(rng, potentials, n_classes):
    image = rng.normal(np.tile(np.repeat([50, 120, 200], 20), (30, 1)), 5)
    models = (gs.Model(dict(order), rounds=1) for order in permutations(potentials.items()))
    first, *others = (model.run(image) for model in models)
    assert len(first.classes) == n_classes
    for other in others:
        np.testing.assert_array_equal(other.labels, first.labels)


def test_a_bare_potential_may_count_the_labels_as_it_is_prepared():
    class Counting:
        def prepare(self, image, hints):
            ready = Counting()
            ready.n_labels = 2
            return ready

        def term(self, graph, image, n_labels):
            return gs.NodeTerm(np.zeros((*graph.shape, n_labels)))

    assert len(gs.Model({"a": P.ColorGMM(), "b": Counting()}).run(IMAGE).classes) == 2


def test_a_method_that_returns_no_potential_is_named():
    class Forgetful:
        term = P.Potts().term

        def prepare(self, image, hints):
            pass

    with pytest.raises(gs.InputError, match=r"Forgetful\.prepare returns must be a potential"):
        gs.Model({"it": Forgetful()}, n_classes=2).run(IMAGE)
