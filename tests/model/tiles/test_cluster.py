import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import graphseg as gs
from graphseg import potentials as P


@pytest.mark.filterwarnings("ignore")
def test_a_worker_that_dies_in_mid_run_changes_nothing(tmp_path, rng):
    @dataclass
    class Fatal:
        """Ends the first worker that is given the last corner."""

        tombstone: str
        n_labels = 2

        def within(self, region, shape):
            if min(span.start for span in region) > 16 and not Path(self.tombstone).exists():
                Path(self.tombstone).touch()
                os._exit(1)
            return self

        def reach(self, image):
            return 0

        def term(self, graph, image, n_labels):
            return gs.NodeTerm(np.stack([image.data, -image.data], axis=-1))

    data = rng.normal(size=(48, 48))
    model = gs.Model({"data": Fatal(str(tmp_path / "died"))}, {"smooth": P.Potts()})
    expected = model.predict(data)
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        labels = model.predict(data, tile=16, scheduler=cluster.scheduler_address)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(labels, expected)
