"""Four energies of the Middlebury MRF benchmark: python -m benchmarks.middlebury ENGINE [NAME...]

trws runs with its defaults, and auto with 10 seconds. The data are from Szeliski et al. (2008).
"""

import sys

import numpy as np

import graphseg as gs

from .common import data_folder, print_header, print_row

# The lowest energy and the highest bound that the data set lists.
LISTED = {
    "tsukuba": (369_252, 369_217.6),
    "venus": (3_048_539, 3_047_916),
    "teddy": (1_342_814, 1_336_874),
    "penguin": (15_349_777, 15_343_532),
}


def load(name):
    with np.load(data_folder("middlebury") / f"{name}.npz") as arrays:
        costs, table = arrays["unary"], arrays["pairwise"]
        height, width, _ = costs.shape
        down, right = arrays["weight_down"], arrays["weight_right"]
    strength = [down[: height - 1, :width], right[:height, : width - 1]]
    return gs.MarkovNetwork.from_arrays(costs, table, strength)


def main(engine="auto", *names):
    print_header(
        "energy", "engine", "reached", "against listed", "bound", "against listed", "s", "status"
    )
    for name in names or LISTED:
        result = gs.infer(load(name), engine, time_limit=10 if engine == "auto" else None)
        energy, bound = LISTED[name]
        print_row(
            name,
            engine,
            f"{result.energy:,.0f}",
            f"{result.energy / energy - 1:+.3%}",
            f"{result.lower_bound:,.1f}",
            f"{result.lower_bound / bound - 1:+.3%}",
            f"{result.seconds:.1f}",
            result.status,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
