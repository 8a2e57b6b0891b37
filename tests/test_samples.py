import numpy as np
import pytest
import skimage.data

from graphseg import InputError
from graphseg.samples import SAMPLES, sample, sample_path


def test_every_sample_comes_with_scikit_image():
    assert all(sample_path(name).is_file() for name in SAMPLES)


def test_a_sample_is_scikit_images_own():
    np.testing.assert_array_equal(sample("ihc").data, skimage.data.immunohistochemistry())


def test_a_misspelt_sample_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'coins'"):
        sample("coin")


def test_the_stereo_pair_of_the_course_comes_with_scikit_image_too():
    folder = sample_path("ihc").parent
    assert len(list(folder.glob("motorcycle_*"))) == 3
