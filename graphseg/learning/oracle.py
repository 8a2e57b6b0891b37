"""Find best labellings for a learner, again and again, as quickly as each network allows."""

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UnsupportedNetworkError
from ..inference.base import Engine
from ..inference.dispatch import infer, infer_with_hints
from ..inference.result import Result
from ..network.network import MarkovNetwork


class Oracle:
    """Solves one network under changing weights, with the user's engine or else with cuts."""

    def __init__(self, engine: str | Engine | None, seed: int) -> None:
        self._engine = engine
        self._seed = seed

    def __call__(self, network: MarkovNetwork, init: NDArray[np.int32] | None = None) -> Result:
        if self._engine is None:
            try:
                return infer(
                    network, "graphcut" if network.n_labels == 2 else "expansion", init=init
                )
            except UnsupportedNetworkError:
                self._engine = "auto"
        return infer_with_hints(network, self._engine, init=init, seed=self._seed or None)
