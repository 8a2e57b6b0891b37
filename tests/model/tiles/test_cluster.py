import os
from dataclasses import dataclass
from pathlib import Path

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster

import graphseg as gs
from graphseg import potentials as P
from graphseg.model.tiles.workers import Workers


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


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            scheduler_kwargs=scheduler,
            local_directory=tmp_path_factory.mktemp("dask"),
            **local,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("on_the_cluster", [True, False])
def test_a_persisted_array_is_read(client, rng, on_the_cluster):
    truth = 1 + (np.indices((32, 32))[1] > 12)
    image = (2 * dask.array.from_array(rng.normal(truth, 0.05), chunks=16)).persist()
    model = gs.load_model("mixture").set_params(n_classes=2)
    found = model.predict(image + 1, tile=16, scheduler=client if on_the_cluster else None)
    np.testing.assert_array_equal(found, truth)


class Unloadable:
    def __reduce__(self):
        return open, ("/no/such/folder/image.npy",)


@pytest.mark.filterwarnings("ignore")
def test_an_input_that_a_worker_cannot_see_is_an_error(client, tmp_path):
    with pytest.raises(gs.InputError, match=r"cannot see .*gone\.zarr"):
        Workers(client, (tmp_path / "gone.zarr",)).map(max, 0, [1], "Reading")
    with pytest.raises(gs.InputError, match=r"cannot load .*image\.npy"):
        Workers(client).map(max, Unloadable(), [1], "Reading")
    assert Workers(client).map(max, 2, [1, 3], "Reading") == [2, 3]
