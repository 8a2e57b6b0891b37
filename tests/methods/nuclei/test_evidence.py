import numpy as np
import pytest

from graphseg.methods.nuclei.splitting import Samples, learn_weights


@pytest.mark.parametrize(("count", "least", "most"), [(30, 0, 0.2), (30_000, 2.1, np.log(9))])
def test_only_many_lessons_move_a_weight_to_their_own_log_odds(count, least, most):
    batch = Samples({"bias": np.ones(count)}, np.arange(count) % 10 > 0, np.ones(count))
    assert least < learn_weights([batch], {"bias": 0.0})["bias"] < most
