"""Seconds to convert a 100×100 grid to each other form and back: python -m benchmarks.exchange"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import graphseg as gs

from .common import print_header, print_row, timed


def forms(path):
    """Give each form's way out and way back."""
    network = gs.MarkovNetwork
    return {
        "pgmpy": (network.to_pgmpy, network.from_pgmpy),
        "networkx": (network.to_networkx, network.from_networkx),
        "UAI": (partial(gs.write_uai, path=path, overwrite=True), lambda _: gs.read_uai(path)),
    }


def main():
    rng = np.random.default_rng(0)
    seconds, _ = timed(gs.MarkovNetwork.from_arrays([[0, 1]]).to_pgmpy)
    print(f"Importing pgmpy takes a further {seconds:.1f} s, once.\n")
    print_header("form", "labels", "to, s", "from, s", "relative error in energy")
    for n_labels in (2, 8):
        strength = [rng.random((99, 100)), rng.random((100, 99))]
        network = gs.MarkovNetwork.from_arrays(rng.random((100, 100, n_labels)), None, strength)
        labels = rng.integers(n_labels, size=(100, 100))
        with TemporaryDirectory() as folder:
            for name, (export, restore) in forms(Path(folder, "grid.uai")).items():
                there, exported = timed(partial(export, network))
                back, restored = timed(partial(restore, exported))
                error = abs(restored.energy(labels.ravel()) / network.energy(labels) - 1)
                print_row(name, n_labels, f"{there:.2f}", f"{back:.2f}", f"{error:.0e}")


if __name__ == "__main__":
    main()
