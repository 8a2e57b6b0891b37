import numpy as np

from graphseg import Image
from graphseg.methods.atlas.atlas import Atlas


def test_pixels_of_a_class_that_others_lack_do_not_pull():
    labels = np.repeat([0, 2, 1], 4)
    atlas = Atlas.of(Image(np.ones(12)), labels, n_labels=4)
    assert atlas.classes.tolist() == [True, True, True, False]
    *sides, trust = atlas.regions(np.array([True, True, False, False]))
    np.testing.assert_array_equal(np.less(sides, 0), [labels == 0, labels == 1])
    np.testing.assert_array_equal(trust, labels != 2)
