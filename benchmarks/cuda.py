"""Binary cuts on a GPU, beside PyMaxflow and our own CPU solver: python -m benchmarks.cuda"""

import os
import sys
from functools import partial

import numpy as np
from numba import cuda

import graphseg as gs
from graphseg.inference import cuda_cut

from .common import figure, print_header, print_row, race
from .cuts import by_pymaxflow, describe, make_case

CASES = [
    ("blobs 160", 6, 0.5, 1, True, np.float32),
    ("blobs 160", 6, 1.5, 1, False, np.float32),
    ("blobs 256", 6, 0.5, 1, True, np.float32),
    ("rocket", 4, 0.1, 2, True, np.float32),
    ("retina", 4, 0.1, 2, True, np.float32),
    ("retina 4096", 4, 0.1, 2, True, np.float32),
]


def from_host(costs, strength, neighbours, device):
    network = gs.MarkovNetwork.from_arrays(costs, None, strength, neighbours)
    return gs.infer(network, "graphcut", device=device).labels


def compare(case):
    (costs, strength), neighbours = make_case(*case), case[1]
    there = cuda.to_device(costs), [cuda.to_device(s) if s.ndim else s for s in strength]
    ours = {
        device: partial(from_host, costs, strength, neighbours, device)
        for device in ("cpu", "cuda")
    }
    ours["there"] = lambda: cuda_cut(*there, connectivity=neighbours).labels
    best = race({"peer": partial(by_pymaxflow, costs, strength, neighbours)}, 1) | race(ours, 5)
    seconds, (theirs, on_cpu, on_gpu, left_there) = zip(*best.values(), strict=True)
    assert (on_cpu == on_gpu).all() and (on_cpu == left_there.copy_to_host()).all()
    energy = gs.MarkovNetwork.from_arrays(costs, None, strength, neighbours).energy
    assert energy(on_gpu) <= energy(theirs) * (1 + 1e-9)
    times = (figure(1e3 * value) for value in seconds)
    print_row(describe(costs.shape[:-1], *case), *times, f"{seconds[0] / seconds[-1]:.0f}×")


if __name__ == "__main__":
    if not cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU.")
    name = cuda.get_current_device().name
    print(
        f"On an {name if isinstance(name, str) else name.decode()}, with {os.cpu_count()} cores.\n"
    )
    print_header(
        "case", "PyMaxflow, ms", "our CPU, ms", "GPU from NumPy, ms", "data on the GPU, ms", "ratio"
    )
    for case in CASES:
        compare(case)
