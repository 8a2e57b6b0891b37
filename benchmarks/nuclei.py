"""The model `nuclei` on three public sets, its speed, and necks under noise.

python -m benchmarks.nuclei [accuracy] [folds] [noise] [speed] [large] [first]
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from tifffile import imwrite

import graphseg as gs
from benchmarks.common import (
    data_folder,
    mean_and_error,
    print_header,
    print_row,
    race,
    timed,
)
from benchmarks.survey.memory import command, high_water, with_peak
from graphseg.methods.nuclei.necks import concave_points
from graphseg.metrics import instance_scores
from graphseg.testing.phantoms import synthetic_nuclei

STACKS = "nuclei3d_bbbc050"
SETS = (STACKS, "nuclei2d_dsb2018", "histology_dsb2018")


def cases(name, part):
    """Give the images of one part of a set, and their labels."""
    paths = sorted((data_folder(name) / part).glob("*_image.*"))
    labels = [path.with_name(path.name.replace("_image", "_labels")) for path in paths]
    return list(map(gs.read_image, paths)), list(map(gs.read_labels, labels))


def scores_of(model, images, truths):
    return list(map(instance_scores, map(model.predict, images), truths))


def print_scores(name, how, scores):
    means = [mean_and_error([getattr(s, field) for s in scores]) for field in ("f1", "seg", "iou")]
    errors = [
        sum(getattr(s, f) for s in scores) for f in ("merges", "splits", "misses", "spurious")
    ]
    print_row(name, how, *means, " / ".join(map(str, errors)))


def print_score_header():
    print_header("set", "model", "F1", "SEG", "IoU", "merged / split / missed / spurious")


def fit_on_marks(model, count=300):
    """Train on ``count`` random voxels a class, spread evenly over the training stacks."""
    images, truths = cases(STACKS, "train")
    rng, marks = np.random.default_rng(0), [np.zeros(truth.shape, np.uint8) for truth in truths]
    for mark, truth in zip(marks, truths, strict=True):
        for value, where in ((1, truth == 0), (2, truth > 0)):
            mark.flat[rng.choice(np.flatnonzero(where), count // len(marks), False)] = value
    return model.fit(images, marks, label_kind="classes", ignore=0)


def accuracy():
    print_score_header()
    for name in SETS:
        models = {"untrained": gs.load_model("nuclei")}
        models["trained"] = gs.load_model("nuclei").fit(*cases(name, "train"))
        if name == STACKS:
            for model in ("nuclei", "nuclei-published"):
                models[f"`{model}`, 300 marks a class"] = fit_on_marks(gs.load_model(model))
        for how, model in models.items():
            print_scores(name, how, scores_of(model, *cases(name, "test")))


def folds():
    """Score the training stacks, each by a model that was trained on the other embryos."""
    images, truths = cases(STACKS, "train")
    embryos = [Path(image.name).name.split("_")[1] for image in images]
    print_score_header()
    print_scores(STACKS, "untrained", scores_of(gs.load_model("nuclei"), images, truths))
    scores = []
    for embryo in sorted(set(embryos)):
        parts = {True: ([], []), False: ([], [])}
        for image, truth, own in zip(images, truths, embryos, strict=True):
            parts[own == embryo][0].append(image)
            parts[own == embryo][1].append(truth)
        scores += scores_of(gs.load_model("nuclei").fit(*parts[False]), *parts[True])
    print_scores(STACKS, "trained on the other embryos", scores)


def speed():
    images, truths = cases(STACKS, "train")
    models = {"untrained": gs.load_model("nuclei")}
    models["trained"] = gs.load_model("nuclei").fit(images[:2], truths[:2])
    image = max(zip(*cases(STACKS, "test"), strict=True), key=lambda case: case[1].max())[0]
    print_header("stack", "model", "seconds")
    runs = {how: lambda model=model: model.predict(image) for how, model in models.items()}
    for how, (seconds, _) in race(runs).items():
        print_row("×".join(map(str, image.shape)), how, f"{seconds:.2f}")


def large():
    def volume(shape, count):
        return synthetic_nuclei(shape, count, 9, spacing=(2, 1, 1), types=2)

    def run(model, image):
        found = model.run(image)
        return found.instances, found.table

    image, truth = volume((24, 80, 80), 16)
    models = {"untrained": gs.load_model("nuclei")}
    models["trained"] = gs.load_model("nuclei").fit([image], [truth])
    for model in models.values():
        run(model, image)
    print_header("two channels", "nuclei", "model", "seconds", "peak GB", "F1", "SEG")
    for side, count in ((162, 200), (512, 2000)):
        image, truth = volume((100, side, side), count)
        for how, model in models.items():
            work = partial(run, model, replace(image))
            (seconds, (instances, _)), _ = with_peak(partial(timed, work))
            peak, scores = high_water() / 1e9, instance_scores(instances, truth)
            figures = (f"{value:.2f}" for value in (seconds, peak, scores.f1, scores.seg))
            print_row(f"100×{side}×{side}", count, how, *figures)


def first():
    """Time a command with nothing compiled, and then again."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        stack, out, table = (Path(folder, name) for name in ("in.tif", "out.tif", "out.csv"))
        imwrite(stack, synthetic_nuclei((20, 64, 64), 8)[0].data)
        options = "-m", "nuclei", "-o", out, "--table", table, "--overwrite"
        cold, warm = (timed(partial(command, "segment", stack, *options))[0] for _ in range(2))
    print(f"On a small stack, `graphseg segment -m nuclei --table` takes {cold:.1f} s on its first")
    print(f"run, which compiles, and {warm:.1f} s after that.")


def noise():
    """Count the trials in which both sides of a neck are marked, and those with a stray mark."""
    y, x = np.ogrid[-70:71, -100:101]
    pair, rng = np.hypot(y, abs(x) - 40) < 50, np.random.default_rng(0)
    print_header("pixels replaced by coin flips", "neck found, of 20", "stray marks, of 20")
    for share in (0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95):
        found = stray = 0
        for _ in range(20):
            flips, replaced = rng.random((2, *pair.shape))
            rows, columns = np.nonzero(
                concave_points(np.where(replaced < share, flips < 0.5, pair))
            )
            sides = [np.hypot(rows - neck, columns - 100) < 15 for neck in (40, 100)]
            found += all(side.any() for side in sides)
            stray += not (sides[0] | sides[1]).all()
        print_row(f"{share:.0%}", f"`{'█' * found:<20}` {found}", stray)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, folds, noise, speed, large, first)}
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
