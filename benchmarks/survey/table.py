"""Time a piece of work at three sizes, and print it as a row."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..common import figure, print_header, print_row, timed
from .memory import with_peak

# Small, usual, and ten times the usual.
IMAGES = (16, 16), (512, 512), (1620, 1620)
VOLUMES = (8, 8, 8), (64, 64, 64), (138, 138, 138)


@dataclass
class Job:
    """Work on inputs that are ready. Its yardstick is a peer, or else a pass over ``data``."""

    work: Callable[[], object]
    data: np.ndarray | None = None
    peer: Callable[[], object] | None = None


@dataclass
class Row:
    """``prepare(shape)`` makes the job for each of the shapes. ``peer`` names its peer."""

    name: str
    prepare: Callable[[tuple[int, ...]], Job]
    shapes: tuple[tuple[int, ...], ...] = IMAGES
    peer: str | None = None


def best_seconds(work, least_runs, patience=0.1):
    """Give the best of at least so many runs, and of as many more as fit in a moment."""
    times = []
    while len(times) < least_runs or len(times) * min(times) < patience:
        times.append(timed(work)[0])
    return min(times)


def against_peer(row, jobs, seconds):
    if not row.peer:
        return f"{figure(seconds[1] / best_seconds(jobs[1].data.copy, 2, 0.01))} passes"
    theirs = best_seconds(jobs[0].peer, 2), best_seconds(jobs[1].peer, 1)
    ratios = (f"{figure(peer / ours)}×" for peer, ours in zip(theirs, seconds, strict=True))
    return f"{', '.join(ratios)} {row.peer}"


def measure(row):
    jobs = [row.prepare(shape) for shape in row.shapes[:2]]
    seconds = [best_seconds(job.work, 2) for job in jobs]  # The first run may compile.
    against = against_peer(row, jobs, seconds)
    large = row.prepare(row.shapes[2])
    (large_seconds, _), peak = with_peak(lambda: timed(large.work))
    if large_seconds < 1:
        large_seconds = min(large_seconds, timed(large.work)[0])
    sizes = [math.prod(shape) for shape in row.shapes]
    growth = (large_seconds / sizes[2]) / (seconds[1] / sizes[1])
    times = (figure(1000 * value) for value in (*seconds, large_seconds))
    shapes = ", ".join(describe(shape) for shape in row.shapes[:2])
    return row.name, shapes, *times, f"{growth:.1f}", figure(peak / sizes[2]), against


def describe(shape):
    power = {2: "²", 3: "³"}.get(len(shape)) if len(set(shape)) == 1 else None
    return f"{shape[0]}{power}" if power else "×".join(f"{side:,}" for side in shape)


def print_table(rows):
    columns = "small, ms", "usual, ms", "tenfold, ms", "growth", "bytes a node", "against"
    print_header("work", "small and usual", *columns)
    for row in rows:
        print_row(*measure(row))
