import numpy as np

import graphseg as gs
from graphseg.objects import Components, CutNecks, Smooth


def after(steps, labels, n_labels=2):
    class Given:
        def term(self, graph, image, n_labels):
            return gs.NodeTerm(1 - np.eye(n_labels)[labels])

    return gs.Model({"given": Given()}, n_classes=n_labels, objects=steps).run(labels)


def test_smoothing_removes_specks_and_fills_holes(rng):
    clean = np.pad(np.ones((20, 20), int), 10)
    noisy = clean ^ (rng.random(clean.shape) < 0.1)
    assert np.mean(after([Smooth()], noisy).labels - 1 != clean) < 0.01
    assert np.array_equal(after([Smooth(beta=0)], noisy).labels - 1, noisy)


def test_a_cut_survives_the_second_smoothing_and_each_part_gets_a_class():
    y, x = np.ogrid[-25:26, -45:46]
    pair = (np.hypot(y, np.abs(x) - 17) < 20) * np.where(x < 8, 1, 2)
    assert after([Components()], pair, 3).instances.max() == 1
    found = after([CutNecks(), Smooth(), Components()], pair, 3)
    assert found.table["class"].tolist() == [2, 3]
    assert found.labels[25, 50] == 3
