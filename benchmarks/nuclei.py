"""The models `nuclei` and `cells` on ten public sets, their speed, and necks under noise.

python -m benchmarks.nuclei [accuracy] [noise] [speed] [classical] [large]
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np

import graphseg as gs
from benchmarks.common import (
    data_folder,
    figure,
    mean_and_error,
    print_header,
    print_row,
    race,
    timed,
)
from benchmarks.nuclei_baselines import best_baseline
from benchmarks.survey.memory import high_water, with_peak
from graphseg.core.cache import caching
from graphseg.methods.nuclei.necks import concave_points
from graphseg.metrics import instance_scores
from graphseg.objects import Components
from graphseg.testing.phantoms import synthetic_nuclei

STACKS = "nuclei3d_bbbc050"
SETS = (
    *("nuclei2d_dsb2018", "histology_dsb2018", STACKS, "nuclei_nih3t3", "nuclei_monuseg"),
    *("nuclei_gowt1", "nuclei3d_plantseg", "cells_isbi2012", "cells3d_plantseg", "cells_alizarine"),
)


def cases(name, part):
    """Give the images of one part of a set, and their labels."""
    paths = sorted((data_folder(name) / part).glob("*_image.*"))
    labels = [path.with_name(path.name.replace("_image", "_labels")) for path in paths]
    return list(map(gs.read_image, paths)), list(map(gs.read_labels, labels))


def model_for(name):
    return gs.load_model("cells" if name.startswith("cells") else "nuclei")


def mean_f1(found, truths):
    scores = [instance_scores(*pair).f1 for pair in zip(found, truths, strict=True)]
    return mean_and_error(scores) if len(scores) > 1 else f"{scores[0]:.3f}"


@caching()
def with_and_without_edges(model, image):
    """Give the objects; and without any edge term, the fragments and the connected components."""
    whole = model.run(image)
    cheapest = np.int32(whole.network.flatten().costs.argmin(axis=-1))
    alone = replace(whole.labelling, labels=np.where(whole.labelling.labels < 0, -1, cheapest))
    unmerged = replace(model.objects[0], eagerness=1e3)
    return whole.instances, *(step.apply(alone).instances for step in (unmerged, Components(10)))


def accuracy_row(name):
    images, truths = cases(name, "test")
    found = zip(*(with_and_without_edges(model_for(name), image) for image in images), strict=True)
    untrained, *ablated = (mean_f1(objects, truths) for objects in found)
    seconds, model = timed(partial(model_for(name).fit, *cases(name, "train")))
    trained = mean_f1(map(model.predict, images), truths)
    return name, len(images), untrained, trained, f"{seconds:.0f}", *ablated


def accuracy():
    ablations = "no edges: fragments", "no edges: components"
    print_header("set", "images", "untrained", "trained", "training, s", *ablations)
    for name in SETS:
        print_row(*accuracy_row(name))


def speed():
    print_header("work", "seconds")
    model = gs.load_model("nuclei")
    for radius in (7, 15):
        image = synthetic_nuclei((1024, 1024), 50_000 // radius**2, radius)[0]
        seconds = race({"": lambda image=image: model.predict(replace(image))})[""][0]
        print_row(f"1024², nuclei of radius {radius}", f"{seconds:.2f}")


def classical():
    """Time the first test image of each set, beside the classical pipeline that does best there."""
    print_header("set", "seconds", "before the watershed", "its seconds", "times as slow")
    for name in SETS:
        (image, *_), (labels, *_) = cases(name, "test")
        kind, pipeline = best_baseline(name, image, labels)
        model = model_for(name)
        ours = race({"": lambda model=model, image=image: model.predict(replace(image))}, 2)[""][0]
        work = partial(pipeline, image.values.squeeze())
        theirs = race({"": work}, 1 if kind == "forest" else 2)[""][0]
        print_row(name, figure(ours), kind, figure(theirs), figure(ours / theirs))


def large():
    def volume(shape, count):
        return synthetic_nuclei(shape, count, 9, spacing=(2, 1, 1), types=2)

    def run(model, image):
        found = model.run(image)
        return found.instances, found.table

    model = gs.load_model("nuclei")
    run(model, volume((24, 80, 80), 16)[0])
    print_header("two channels", "nuclei", "seconds", "peak GB", "F1", "SEG")
    image, truth = volume((100, 512, 512), 2000)
    (seconds, (instances, _)), _ = with_peak(partial(timed, partial(run, model, image)))
    peak, scores = high_water() / 1e9, instance_scores(instances, truth)
    figures = (f"{value:.2f}" for value in (seconds, peak, scores.f1, scores.seg))
    print_row("100×512×512", 2000, *figures)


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
    parts = {part.__name__: part for part in (accuracy, noise, speed, classical, large)}
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
