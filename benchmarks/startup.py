"""How long the command takes to start, and a batch of small images to finish."""

import compileall
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import PIL.Image

import graphseg as gs
from benchmarks.common import print_header, print_row, timed

GRAPHSEG = [sys.executable, "-m", "graphseg"]


def seconds(line, repeats=3, **environment):
    def run():
        subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)

    return f"{min(timed(run)[0] for _ in range(repeats)):.2f}"


def small_images(folder):
    """Write 100 different crops of a real image, each 128 pixels a side."""
    data, paths = gs.sample("ihc").data, [folder / f"{i}.png" for i in range(100)]
    for i, path in enumerate(paths):
        PIL.Image.fromarray(data[i // 10 * 42 :, i % 10 * 42 :][:128, :128]).save(path)
    return paths


def main(folder):
    compileall.compile_dir(Path(gs.__file__).parent, quiet=1)  # As pip does when it installs.
    print_header("command", "seconds")
    print_row("`import graphseg`", seconds([sys.executable, "-c", "import graphseg"]))
    print_row("`graphseg --help`", seconds([*GRAPHSEG, "--help"]))
    print_row("`graphseg info sample:ihc`", seconds([*GRAPHSEG, "info", "sample:ihc"]))
    print_row("`graphseg list`", seconds([*GRAPHSEG, "list"]))
    segment, cache = [*GRAPHSEG, "segment"], {"NUMBA_CACHE_DIR": str(folder / "cache")}
    sample = [*segment, "sample:ihc"]
    print_row("`graphseg segment sample:ihc`, first run", seconds(sample, 1, **cache))
    print_row("the same, later", seconds(sample, **cache))
    paths, output = small_images(folder), ["-o", f"{folder / 'labels'}/", "--overwrite"]
    print_row("one image of 128²", seconds([*segment, paths[0], *output], 2, **cache))
    batch = [*segment, *paths, *output]
    print_row("100 such images", seconds(batch, 1, **cache))
    print_row("the same, `--threads 1`", seconds([*batch, "--threads", "1"], 1, **cache))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
