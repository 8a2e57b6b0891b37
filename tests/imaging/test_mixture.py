import numpy as np
import pytest

from graphseg.imaging.mixture import fit_gaussians


@pytest.mark.parametrize("n_points", [300, 100_000])
def test_each_labels_gaussian_has_its_points_moments(rng, n_points):
    labels = rng.choice([0, 1, 3], n_points)
    points = (rng.normal(size=(3, 3)) @ rng.normal(size=(3, n_points)) + labels).astype(np.float32)
    fits = fit_gaussians(points, labels, 4, floor=0.25)
    assert fits[2] is None
    for label in 0, 1, 3:
        own = points[:, labels == label]
        assert fits[label].means[0] == pytest.approx(own.mean(axis=1), abs=1e-3)
        expected = np.cov(own, bias=True) + 0.25 * np.eye(3)
        assert fits[label].covariances[0] == pytest.approx(expected, abs=1e-3)
