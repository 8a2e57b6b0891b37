import numpy as np
import pytest
from matplotlib import pyplot

from graphseg import Image
from graphseg.core.display.pictures import label_colors
from graphseg.core.errors import InputError
from graphseg.features import learn_epitome
from graphseg.plot.epitomes import epitome


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("shape", "drawn"), [((30,), (1, 6)), ((9, 9), (6, 6)), ((6, 6, 6), (12, 18))]
)
def test_mean_variance_and_classes_are_drawn(rng, shape, drawn):
    learned = learn_epitome([rng.random(shape)], [np.zeros(shape, int)], size=6, patch=2, rounds=1)
    axes = epitome(learned, classes=[7])
    assert [ax.get_title() for ax in axes] == ["mean", "variance", "classes"]
    assert {ax.images[0].get_array().shape[:2] for ax in axes} == {drawn}
    np.testing.assert_allclose(axes[2].images[0].get_array()[0, 0], label_colors(7) / 255)


def test_a_colour_epitome_without_labels_has_two_pictures(rng):
    learned = learn_epitome([Image(rng.random((9, 9, 3)), channel_axis=-1)], size=6, rounds=1)
    mean, _ = epitome(learned)
    np.testing.assert_allclose(mean.images[0].get_array(), learned.mean)
    with pytest.raises(InputError, match="needs 2 axes"):
        epitome(learned, [mean])
