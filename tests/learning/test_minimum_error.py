import numpy as np
import pytest

import graphseg as gs
from graphseg.core.errors import InputError
from graphseg.learning import MinimumError
from graphseg.learning.validation import Trial
from graphseg.network.feature_terms import EdgeFeatureTerm

TRUTH = (np.indices((48, 48)) // 8).sum(axis=0) % 2


def network(seed, smooth=1.0, junk=None, truth=TRUTH, noise=0.7):
    """Costs that are the true ``−log`` likelihoods of noisy labels, with Potts smoothing."""
    rng = np.random.default_rng(seed)
    values = truth + rng.normal(0, noise, truth.shape)
    net = gs.MarkovNetwork(gs.Grid(truth.shape), 2)
    net.add("data", gs.NodeTerm((values[..., None] - [0, 1]) ** 2 / (2 * noise**2)))
    if junk is not None:
        net.add("junk", gs.NodeTerm(rng.normal(size=(*truth.shape, 2))), weight=junk)
    if smooth is not None:
        net.add("smooth", gs.EdgeTerm(), weight=smooth)
    return net


def accuracy(net):
    return (gs.infer(net, "graphcut").labels == TRUTH).mean()


@pytest.mark.parametrize("start", [{"smooth": 0.1}, {"smooth": 20}, {"junk": 4}])
def test_poor_weights_become_as_good_as_a_grid_search(start):
    learner = MinimumError()
    weights = learner.fit([network(seed, **start) for seed in range(2)], [TRUTH] * 2)
    best = max(accuracy(network(9, smooth)) for smooth in (0.5, 0.7, 1, 1.4, 2))
    assert accuracy(network(9, **start)) < best - 0.1
    assert accuracy(network(9, **start).with_weights(weights)) > best - 0.03
    assert (np.diff(learner.curve_.objective) <= 0).all()


def test_good_weights_keep_their_proportions():
    data, smooth = MinimumError().fit([network(0)], [TRUTH])
    assert smooth == pytest.approx(data)


@pytest.mark.parametrize("start", [0.25, 5.0])
def test_true_likelihoods_are_calibrated_to_a_weight_of_one(start):
    bare = network(0, smooth=None).with_weights([start])
    assert MinimumError().fit([bare], [TRUTH]) == pytest.approx([1], abs=0.12)


def test_scattered_marks_teach_the_smoothing(rng):
    marks = np.where(rng.random(TRUTH.shape) < 0.3, TRUTH, -1)
    weights = MinimumError().fit([network(seed, 0.2) for seed in range(3)], [marks] * 3)
    assert accuracy(network(9).with_weights(weights)) > accuracy(network(9, 0.2)) + 0.04


def test_a_label_that_is_found_too_seldom_gets_more_reward():
    net = network(0, smooth=None)
    ones = tuple(np.ones((*shape, 1)) for shape in net.graph.block_shapes)
    net.add("rewards", EdgeFeatureTerm(ones), weight=[1.5, 0.75])
    _, common, rare = MinimumError().fit([net], [TRUTH])
    assert rare / common > 0.7


def test_it_stops_at_its_limit_and_says_so():
    learner = MinimumError(max_iterations=2)
    learner.fit([network(0, 0.01)], [TRUTH])
    assert (len(learner.curve_.objective), learner.curve_.converged) == (2, False)
    with pytest.raises(InputError, match="evidence"):
        MinimumError(evidence=-1)


@pytest.mark.parametrize(
    ("errors", "beats"),
    [
        ([8] * 16, True),
        ([9.9] * 16, False),  # Significant, but too small.
        ([0] * 3 + [10] * 13, False),  # Large enough, but in too few bands.
    ],
)
def test_a_change_must_be_both_significant_and_large_enough(errors, beats):
    old, new = (Trial(None, [], np.array(bands) / 1000, None) for bands in ([10] * 16, errors))
    assert new.beats(old, evidence=2, share=0.1) == beats
