"""Tensors are taken wherever arrays are."""

import numpy as np
import pytest

import graphseg as gs
from graphseg import potentials as P

torch = pytest.importorskip("torch")


def network(t):
    return gs.MarkovNetwork.from_arrays(
        t(COSTS),
        t(1 - np.eye(2)),
        [t(np.ones(s)) for s in [(15, 16), (16, 15)]],
        mask=t(IMAGE >= 0),
    )


def features(t):
    net = gs.MarkovNetwork(gs.Graph(3, t([(0, 1), (1, 2)])), 2).add(
        "x", gs.NodeFeatureTerm(t(np.eye(3)))
    )
    net.add("table", gs.TableFeatureTerm(t([[1], [2]])), weight=t([1, 2, 3, 4]))
    return net.add("factor", gs.FactorTerm(t([(0, 1, 2)]), t(np.ones((2, 2, 2)))), weight=t(2))


def trained(t, batch):
    model = gs.Model({"color": P.ColorGMM(1)}, {"smooth": P.Potts()})
    return model.fit(batch([IMAGE] * 2), batch([LABELS] * 2)).predict(t(IMAGE), spacing=t([1, 1]))


LABELS = np.indices((16, 16))[1] // 8
IMAGE = 20 * LABELS + np.random.default_rng(0).integers(12, size=LABELS.shape)
COSTS = np.stack([IMAGE, 31 - IMAGE], axis=-1)
USES = {
    "infer": lambda t: gs.infer(network(t), "icm", init=t(LABELS)).labels,
    "energy": lambda t: network(t).condition(t(LABELS)).energy(t(LABELS)),
    "rows": lambda t: gs.MarkovNetwork.from_arrays([t(row) for row in COSTS]).energy(LABELS),
    "terms": lambda t: features(t).energy(t([0, 1, 1])),
    "learner": lambda t: gs.PseudoLikelihood().fit([features(t)] * 2, t([[0, 1, 1]] * 2)),
    "segment": lambda t: gs.segment(t(IMAGE), model="mixture", n_classes=2),
    "refine": lambda t: gs.refine(t(COSTS / 32), t(IMAGE)),
    "fit on lists": lambda t: trained(t, lambda arrays: list(map(t, arrays))),
    "fit on a batch": lambda t: trained(t, t),
    "measure": lambda t: gs.measure(t(LABELS), t(IMAGE)).to_numpy(),
    "metrics": lambda t: repr(gs.metrics.class_scores(t(LABELS), t(IMAGE > 10))),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_bfloat16_tensor_that_needs_gradients_gives_what_its_array_does(use):
    def tensor(values):
        return torch.tensor(np.array(values), dtype=torch.bfloat16, requires_grad=True)

    np.testing.assert_array_equal(use(tensor), use(lambda values: np.array(values, np.float32)))
