"""The machine and the versions that the figures belong to: python -m benchmarks.machine"""

import platform
from importlib.metadata import version

import psutil

from graphseg.core.parallel import available

PACKAGES = [
    "numpy",
    "numba",
    "scipy",
    "scikit-image",
    "scikit-learn",
    "PyMaxflow",
    "bkgco",
    "cvxpy",
    "highspy",
    "pgmpy",
    "pyagrum",
    "networkx",
    "opencv-python-headless",
    "dask",
    "zarr",
]

if __name__ == "__main__":
    memory = psutil.virtual_memory().total / 1e9
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{available()} {platform.machine()} cores and {memory:.0f} GB;", end=" ")
    print(f"Python {platform.python_version()}, {versions}.")
