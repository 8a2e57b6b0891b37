import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg import potentials as P
from graphseg.widget.painting import under_stroke

TRUTH = np.repeat([[1, 2]], 20, axis=1).repeat(30, axis=0)


@pytest.fixture
def image(rng):
    return TRUTH + rng.normal(0, 0.1, TRUTH.shape)


def painted(image, *arguments, **options):
    painter = gs.paint(image, *arguments, **options)
    painter.stroke(1, [(5, 5), (25, 5)], 2)
    painter.stroke(2, [(5, 35), (25, 35)], 2)
    return painter


points = st.tuples(st.floats(-9, 20), st.floats(-9, 20))


@given(st.lists(points, min_size=1, max_size=3), st.floats(3, 6), st.floats(1, 4))
def test_a_stroke_covers_the_pixels_within_its_radius(line, radius, tall):
    line, steps = np.array(line), (tall, 1.0)
    dense = np.concatenate([line, *map(np.linspace, line, line[1:], [2000] * 2)])
    pixels = np.moveaxis(np.indices((9, 12)), 0, -1)[..., None, :]
    distance = np.linalg.norm((pixels - dense) * steps, axis=-1).min(axis=-1)
    clear = np.abs(distance - radius) > 0.05
    assert (under_stroke((9, 12), steps, line, radius) == (distance < radius))[clear].all()


@pytest.mark.parametrize(
    "model",
    ["lookalikes", "scribbles", gs.Model({"pixels": P.Classifier("svm", "intensity")})],
    ids=["lookalikes", "scribbles", "svm"],
)
def test_the_model_and_the_marks_give_the_labels_again(image, model, tmp_path):
    painter = painted(image, model)
    assert (painter.labels == TRUTH).mean() > 0.99
    painter.model.save(tmp_path / "mine.gseg")
    again = gs.segment(image, tmp_path / "mine.gseg", scribbles=painter.scribbles)
    assert np.array_equal(again, painter.labels)
    assert isinstance(model, str) or model.fitted_ is None


def test_the_default_model_labels_another_image_without_marks(image):
    assert (painted(image).model.predict(image[:, ::-1]) == TRUTH[:, ::-1]).mean() > 0.99


def test_undo_takes_back_strokes_erasures_and_clearing(image):
    painter = painted(image)
    marks, labels = painter.scribbles, painter.labels
    painter.stroke(2, [(15, 0), (15, 10)])
    assert painter.labels[15, 5] == 2
    painter.stroke(0, [(5, 35)])
    assert painter.scribbles[5, 35] == 0
    painter.clear()
    with pytest.raises(gs.InputError, match="at least two classes"):
        _ = painter.labels
    for _ in range(3):
        painter.undo()
    assert np.array_equal(painter.scribbles, marks) and np.array_equal(painter.labels, labels)
    for _ in range(3):
        painter.undo()
    assert not painter.scribbles.any()


def test_a_stroke_in_a_volume_is_round_and_stays_in_its_slice():
    painter = gs.paint(np.zeros((9, 20, 20)), spacing=(3, 1, 1))
    painter.stroke(1, [(4, 7, 10)], radius=6, axis=1)
    z, y, x = np.nonzero(painter.scribbles)
    assert (set(z), set(y), set(x)) == (set(range(2, 7)), {7}, set(range(4, 17)))


def test_marks_correct_a_trained_model_which_stays_as_it_is(image):
    model = gs.load_model("lookalikes").fit([image], [10 * TRUTH])
    start = np.zeros_like(TRUTH)
    painter = gs.paint(image, model, scribbles=start)
    assert painter.labels[3, 3] == 10
    painter.stroke(20, [(3, 3)])
    assert painter.labels[3, 3] == 20
    assert painter.model.fitted_ is model.fitted_ and not start.any()


def test_an_added_class_can_be_painted(image):
    painter = painted(image)
    painter._obey(None, {"id": 0, "action": "add", "arguments": {}}, [])
    painter.stroke(3, [(15, 15)])
    assert painter.model.classes_.tolist() == [1, 2, 3]


def test_a_failure_is_shown_and_the_marks_are_kept(image):
    class Broken:
        def term(self, graph, image, n_labels):
            raise ValueError("no costs today")

    painter = gs.paint(image, gs.Model({"mine": Broken()}))
    for value in 1, 2:
        stroke = {"value": value, "points": [(9, 9 * value)]}
        painter._obey(None, {"id": value, "action": "stroke", "arguments": stroke}, [])
    assert painter._state["status"] == "no costs today"
    assert set(np.unique(painter.scribbles)) == {0, 1, 2}


MISUSES = {
    "Paint with one of": lambda: gs.paint(np.eye(5)).stroke(3, [(1, 1)]),
    r"is \(y, x\)": lambda: gs.paint(np.eye(5)).stroke(1, [(1, 1, 1)]),
    "one slice": lambda: gs.paint(np.zeros((5, 5, 5))).stroke(1, [(1, 1, 1), (2, 1, 1)]),
    "at least 1": lambda: gs.paint(np.eye(5), names={0: "ground", 1: "cell"}),
    "a name to each": lambda: gs.paint(np.eye(5), names=["cell"]),
    "must be the same": lambda: gs.paint(np.eye(5), scribbles=np.eye(4)),
    "an image or a volume": lambda: gs.paint(np.arange(5)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_explained(message):
    with pytest.raises(gs.InputError, match=message):
        MISUSES[message]()
