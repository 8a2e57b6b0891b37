"""The model `nuclei` on three public sets, its speed, and necks under noise.

python -m benchmarks.nuclei [accuracy] [marks] [published] [speed] [large] [noise]
"""

import resource
import sys

import numpy as np

import graphseg as gs
from benchmarks.common import (
    data_folder,
    mean_and_error,
    print_header,
    print_row,
    race,
    timed,
)
from graphseg.features.necks import concave_points
from graphseg.metrics import instance_scores
from graphseg.testing.phantoms import synthetic_nuclei

STACKS = "nuclei3d_bbbc050"
SETS = (STACKS, "nuclei2d_dsb2018", "histology_dsb2018")


def cases(name, part):
    """Give the images of one part of a set, and their labels."""
    paths = sorted((data_folder(name) / part).glob("*_image.*"))
    labels = [path.with_name(path.name.replace("_image", "_labels")) for path in paths]
    return list(map(gs.read_image, paths)), list(map(gs.read_labels, labels))


def print_scores(name, how, model):
    images, truths = cases(name, "test")
    scores = list(map(instance_scores, map(model.predict, images), truths))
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
        print_scores(name, "untrained", gs.load_model("nuclei"))
    for name in SETS:
        print_scores(name, "trained", gs.load_model("nuclei").fit(*cases(name, "train")))


def marks():
    print_score_header()
    print_scores(STACKS, "300 marks a class", fit_on_marks(gs.load_model("nuclei")))


def published():
    print_score_header()
    print_scores(STACKS, "published, 300 marks", fit_on_marks(gs.load_model("nuclei-published")))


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
    model = gs.load_model("nuclei")
    model.run(synthetic_nuclei((20, 64, 64), 8, types=2)[0]).table.head()
    print_header("two channels", "nuclei", "seconds, with the table", "peak GB", "F1", "SEG")
    for side, count in ((162, 200), (512, 2000)):
        image, truth = synthetic_nuclei((100, side, side), count, 9, spacing=(2, 1, 1), types=2)
        seconds, found = timed(lambda image=image: model.run(image))
        seconds += timed(lambda found=found: found.table)[0]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        scores = instance_scores(found.instances, truth)
        figures = (f"{value:.2f}" for value in (seconds, peak, scores.f1, scores.seg))
        print_row(f"100×{side}×{side}", count, *figures)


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
    parts = {part.__name__: part for part in (accuracy, marks, published, speed, large, noise)}
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
