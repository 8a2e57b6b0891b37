"""Make the weights that come with graphseg for one network.

    python -m training.make_weights nuclei2d --data FOLDER

There are two stages. `unet` trains the U-Net with PyTorch, and `objectness` fits the classifier of
its segments. Each replaces its file in the package.

FOLDER holds ``nuclei_pool_dsb2018`` (BBBC038, CC0) and ``nuclei3d_bbbc050/train`` (BBBC050,
CC BY 3.0). Nothing else is read, and the networks for cells see generated images only.
"""

import argparse
from pathlib import Path

import numpy as np

from graphseg.methods.nuclei.affinities import RADII
from graphseg.methods.nuclei.unet import WEIGHTS, shipped
from training.examples import read_reals, reals
from training.objectness import objectness_layers

STAGES = "unet", "objectness"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=RADII)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--stages", choices=STAGES, nargs="+", default=STAGES)
    parser.add_argument("--seconds", type=float, default=380, help="of training")
    parser.add_argument("--resume", action="store_true", help="start from the shipped weights")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    name, seed = options.name, options.seed
    if name.startswith("nuclei"):
        reals.extend(read_reals(options.data, len(RADII[name])))
    if "unet" in options.stages:
        from training.optimisation import optimise

        np.savez_compressed(WEIGHTS / f"{name}.npz", *optimise(options))
        shipped.cache_clear()
    if "objectness" in options.stages:
        np.savez(WEIGHTS / f"{name}_objectness.npz", *objectness_layers(name, seed))


if __name__ == "__main__":
    main()
