"""What every benchmark shares: the data folder, fair timing, and the table it prints."""

import os
import sys
import time
from pathlib import Path

import numpy as np


def data_folder(name):
    """Give the folder of one real data set under GRAPHSEG_DATA."""
    if "GRAPHSEG_DATA" not in os.environ:
        sys.exit(f"Set GRAPHSEG_DATA to the folder that holds {name}/.")
    return Path(os.environ["GRAPHSEG_DATA"], name)


def timed(work):
    """Give the seconds that a call took, and its answer."""
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer


def race(contestants, repeats=3):
    """Run named callables in turn, several times, and give each one's best seconds and answer."""
    best = {}
    for _ in range(repeats):
        for name, work in contestants.items():
            seconds, answer = timed(work)
            if name not in best or seconds < best[name][0]:
                best[name] = seconds, answer
    return best


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def mean_and_error(values, digits=3):
    """Format a mean with its standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def figure(value):
    """Give three digits at most, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def print_header(*columns):
    """Begin a Markdown table."""
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
