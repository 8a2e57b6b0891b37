"""Time and memory of tiled runs, and their agreement with whole ones.

python -m benchmarks.tiles scale 256 512 1024    # a uint8 cube of each side, in two classes
python -m benchmarks.tiles workers 512           # one worker against two
python -m benchmarks.tiles agreement             # tiled against whole
"""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zarr
from scipy import ndimage

import graphseg as gs
from benchmarks.common import data_folder, print_header, print_row
from graphseg.io.imagefile import ImageFile
from graphseg.model.tiles.run import segment_in_tiles
from graphseg.model.tiles.source import Source

BLOCK = 128


def blob_block(n_classes, seed=0):
    """Give labels that wrap around, so that copies of them join into one large texture."""
    field = np.random.default_rng(seed).normal(size=(BLOCK,) * 3)
    field = ndimage.gaussian_filter(field, 4, mode="wrap")
    return np.digitize(field, np.quantile(field, np.arange(1, n_classes) / n_classes))


def write_volume(path, side, n_classes=2, separation=2.5):
    """Write blobs with fresh noise throughout, their means `separation` deviations apart."""
    rng, means = np.random.default_rng(1), (70 + 50 * blob_block(n_classes)).astype(np.float32)
    volume = zarr.create_array(path, shape=(side,) * 3, chunks=(BLOCK,) * 3, dtype=np.uint8)
    for index in product(range(side // BLOCK), repeat=3):
        noise = rng.standard_normal(means.shape, np.float32) * (50 / separation)
        volume.blocks[index] = np.clip(means + noise, 0, 255).astype(np.uint8)


def run_command(volume, *options):
    """Give the whole command's seconds, its peak memory in GB, and its summary."""
    output = volume.with_name("labels.ome.zarr")
    line = [sys.executable, "-m", "graphseg", "segment", volume, "-m", "mixture", "--classes", "2"]
    line += ["--tile", str(BLOCK), "-o", output, "--overwrite", "--json", *options]
    start = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        summary = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, summary


def fixed_seconds(folder, *options):
    """Time the command on a volume of 16³ in eight tiles, after a run that loads the kernels."""
    write_volume(folder / "block.zarr", BLOCK)
    run_command(folder / "block.zarr", *options, "--tile", "64")
    zarr.create_array(folder / "tiny.zarr", data=zarr.open(folder / "block.zarr")[:16, :16, :16])
    return min(run_command(folder / "tiny.zarr", *options, "--tile", "8")[0] for _ in range(2))


def scale(folder, sides):
    columns = "seconds", "ns a voxel", "the same, less start-up", "peak GB", "unproved voxels"
    print_header("volume", *columns)
    start_up, rates = fixed_seconds(folder), []
    for side in map(int, sides):
        write_volume(volume := folder / f"{side}.zarr", side)
        runs = [run_command(volume) for _ in range(3 if side < 512 else 1)]
        seconds, memory, summary = min(runs, key=lambda run: run[0])
        rates.append(np.array([seconds, seconds - start_up]) * 1e9 / side**3)
        each = (f"{rate:.0f}" for rate in rates[-1])
        print_row(f"{side}³", f"{seconds:.1f}", *each, f"{memory:.2f}", summary["unproved"])
    whole, net = np.max(rates, axis=0) / np.min(rates, axis=0)
    print(
        f"\nStart-up, which is the same command on 16³, takes {start_up:.2f} s. The time a voxel "
        f"varies by {whole:.2f}× with it, and by {net:.2f}× without."
    )


def workers(folder, sides):
    from distributed import LocalCluster

    write_volume(folder / "volume.zarr", int(sides[0]))
    write_volume(folder / "small.zarr", BLOCK)
    private = {"host": "127.0.0.1", "dashboard_address": None}
    private["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    seconds = []
    for count in 1, 2:
        with LocalCluster(n_workers=count, threads_per_worker=1, **private) as cluster:
            options = "--scheduler", cluster.scheduler_address
            run_command(folder / "small.zarr", *options, "--tile", "64")  # To load the kernels.
            seconds.append(run_command(folder / "volume.zarr", *options)[0])
    print_header("volume", "one worker, s", "two workers, s", "ratio")
    print_row(f"{sides[0]}³", *(f"{s:.1f}" for s in seconds), f"{seconds[0] / seconds[1]:.2f}")


def in_tiles(model, path, tile, folder):
    file, output = ImageFile(path), folder / "labels.ome.zarr"
    segment_in_tiles(model.pipeline(), Source.of_files(file), file.outline, output, tile=tile)
    return gs.read_labels(output)


def agreement(folder, _):
    print_header("model", "input", "tile", "tiled against whole")
    write_volume(folder / "blobs.zarr", 256, n_classes=3, separation=3)
    np.save(folder / "small.npy", zarr.open(folder / "blobs.zarr")[:128, :128, :128])
    model, small = gs.load_model("mixture").set_params(n_classes=2), folder / "small.npy"
    whole = model.run(gs.read_image(small))
    energy = whole.network.energy(in_tiles(model, small, 48, folder) - 1)
    print_row(
        "`mixture`, two classes",
        "blobs 128³",
        48,
        f"energy {energy:.3f} against {whole.result.energy:.3f}",
    )
    scan = min(data_folder("mri_ibsr18").glob("*_t1.nii.gz"))
    volumes = ("blobs 256³, three classes", folder / "blobs.zarr", 128), ("IBSR 01", scan, 64)
    for name, path, tile in volumes:
        model = gs.load_model("robust")
        same = np.mean(in_tiles(model, path, tile, folder) == model.predict(gs.read_image(path)))
        print_row("`robust`", name, tile, f"{same:.3%} of voxels")
    for name, tile in ("nuclei2d_dsb2018", 100), ("nuclei3d_bbbc050", 64):
        paths, model = sorted(data_folder(name).glob("test/*_image.*"))[:8], gs.load_model("nuclei")
        tiled = sum(int(in_tiles(model, path, tile, folder).max()) for path in paths)
        count = sum(int(model.predict(gs.read_image(path)).max()) for path in paths)
        print_row("`nuclei`", f"{len(paths)} of {name}", tile, f"{tiled} objects against {count}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        parts = {"scale": scale, "workers": workers, "agreement": agreement}
        parts[sys.argv[1]](Path(scratch), sys.argv[2:])
