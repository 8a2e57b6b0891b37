import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P
from graphseg.learning.safeguard import learn_weights

from .test_learners import LEARNERS, accuracy, noisy_discs


@pytest.mark.parametrize("learner", LEARNERS)
def test_scattered_marks_still_give_useful_smoothing(rng, learner):
    net, labels = noisy_discs(rng, 64)
    marks = np.where(rng.random(labels.shape) < 0.04, labels, -1)
    weights, curve = learn_weights(learner(), [net], [marks])
    assert accuracy(weights, *noisy_discs(rng, 64)) > 0.94
    assert "search" in curve.replaced_by


def test_marks_without_borders_make_a_table_smooth(rng):
    net, labels = noisy_discs(rng, 64)
    net = gs.MarkovNetwork(net.graph, 2).add("good", net.terms["good"])
    net.add("table", gs.TableFeatureTerm())
    marks = np.where(rng.random(labels.shape) < 0.04, labels, -1)
    assert accuracy(learn_weights(gs.PseudoLikelihood(), [net], [marks])[0], net, labels) > 0.94


def test_a_loose_bound_does_not_leave_a_models_weights_at_zero(rng):
    """With six classes and weak evidence no label is ever likelier than not: the hinge gives up."""
    labels = rng.integers(6, size=3000)
    costs = -0.6 * (0.6 * np.eye(6)[labels] + rng.normal(size=(3000, 6)))
    net = gs.MarkovNetwork(gs.Graph(3000), 6).add("weak", gs.NodeTerm(costs))
    net.add("noise", gs.NodeTerm(9 * rng.normal(size=(3000, 6))))
    net.add("bias", gs.NodeFeatureTerm(np.ones((3000, 1))))
    own = gs.MaxMargin().fit(iter([net]), [labels])
    guarded, curve = learn_weights(gs.MaxMargin(), [net], [labels])
    assert abs(own[0]) < 0.05 < 0.5 < guarded[0]
    assert curve.replaced_by == "logistic regression"
    unguarded, curve = learn_weights(gs.MaxMargin(safeguard=False), [net], [labels])
    assert np.array_equal(unguarded, own) and not curve.replaced_by


@pytest.mark.parametrize("scribbled", [False, True])
def test_a_model_says_when_it_set_its_learner_aside(rng, caplog, scribbled):
    truth = 1 + np.indices((32, 32))[1] // 16
    labels = truth * (np.indices(truth.shape)[1] % 16 == 8) if scribbled else truth
    images = list(truth + rng.normal(0, 0.5, (2, 32, 32)))
    model = gs.Model({"color": P.ColorGMM(1)}, {"smooth": P.Potts()}, learner=gs.MaxMargin())
    model.fit(images, [labels] * 2, ignore=0)
    assert ("show no border" in caplog.text) == bool(model.curve_.replaced_by) == scribbled
    assert model.learner.curve_ is None
