import os
import signal
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")

# A suite started in the background inherits a Ctrl-C that is ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No deadline, because the first example of a property may compile a kernel.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real labelled sets. A test that takes it is skipped without one."""
    if not os.environ.get("GRAPHSEG_DATA"):
        pytest.skip("set GRAPHSEG_DATA to run the tests on real data")
    return Path(os.environ["GRAPHSEG_DATA"])


@pytest.fixture
def sprinkler():
    """A pgmpy Bayesian network with named states, mixed sizes and a zero."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork

    states = {"sky": ["sun", "cloud", "rain"], "hose": ["on", "off"], "grass": ["wet", "dry"]}
    wet = np.array([0.9, 0, 0.9, 0.1, 0.99, 0.8])
    model = DiscreteBayesianNetwork([("sky", "hose"), ("sky", "grass"), ("hose", "grass")])
    model.add_cpds(
        TabularCPD("sky", 3, [[0.5], [0.3], [0.2]], state_names=states),
        TabularCPD("hose", 2, [[0.4, 0.2, 0], [0.6, 0.8, 1]], ["sky"], [3], states),
        TabularCPD("grass", 2, [wet, 1 - wet], ["sky", "hose"], [3, 2], states),
    )
    return model
