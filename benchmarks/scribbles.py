"""The ready model ``scribbles`` on the GrabCut photographs, beside ``cv2.grabCut``, and on organs.

python -m benchmarks.scribbles [graphseg | cv2.grabCut | organs | parts | time]

Every second photograph, from the first, was used for tuning.
"""

import sys
from functools import partial
from itertools import product

import numpy as np

import graphseg as gs

from .common import data_folder, mean_and_error, print_header, print_row, timed

ORGANS = "ct_kidney", "ct_spleen", "mr_liver"


def cases(scribble_set):
    folder = data_folder("grabcut50")
    for path in sorted((folder / "images").iterdir()):
        marks = gs.read_labels(folder / f"scribbles{scribble_set}" / f"{path.stem}.png")
        yield gs.read_image(path).data, marks, gs.read_labels(folder / "truth" / f"{path.stem}.png")


def iou(found, truth):
    scored, wanted = truth != 128, truth == 255
    return (found & wanted).sum() / ((found | wanted) & scored).sum()


def ours(pixels, marks):
    return gs.segment(pixels, scribbles=marks, channel_axis=-1) == 2


def opencv(pixels, marks):
    import cv2

    state = np.array([cv2.GC_PR_BGD, cv2.GC_BGD, cv2.GC_FGD], np.uint8)[marks]
    cv2.grabCut(pixels, state, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
    return np.isin(state, (cv2.GC_FGD, cv2.GC_PR_FGD))


METHODS = {"graphseg": ours, "cv2.grabCut": opencv}


def print_scores(name):
    print_header("set", "method", "IoU, all", "IoU, tuning half", "IoU, other half")
    for scribble_set in (1, 2):
        scores = [iou(METHODS[name](*case), truth) for *case, truth in cases(scribble_set)]
        columns = scores, scores[::2], scores[1::2]
        print_row(scribble_set, name, *(mean_and_error(column, 4) for column in columns))


def organ_scores(model):
    folder = data_folder("organs_totalseg") / "test"
    for organ, planes in product(ORGANS, ("axial", "ortho")):
        stem = folder / f"{organ}_{planes}"
        marks, truth = (gs.read_labels(f"{stem}_{kind}.nii.gz") for kind in ("marks", "labels"))
        found = model.predict(gs.read_image(f"{stem}_image.nii.gz"), scribbles=marks) == 2
        yield 2 * np.sum(found & (truth > 0)) / (found.sum() + np.sum(truth > 0))


def print_organs():
    print_header(*(f"{organ}, axial / ortho" for organ in ORGANS), "mean Dice")
    dice = list(organ_scores(gs.load_model("scribbles")))
    print_row(*(f"{a:.3f} / {b:.3f}" for a, b in np.reshape(dice, (3, 2))), mean_and_error(dice))


def print_parts():
    print_header("model", "photographs, set 1", "set 2", "organs")
    for name, model in variants().items():
        columns = [
            [
                iou(model.predict(x, scribbles=marks, channel_axis=-1) == 2, truth)
                for x, marks, truth in cases(n)
            ]
            for n in (1, 2)
        ]
        print_row(name, *map(mean_and_error, [*columns, list(organ_scores(model))]))


def variants():
    def changed(**params):
        return gs.load_model("scribbles").set_params(**params)

    return {
        "without the edge term": changed(smooth__weight=0),
        "without `Proximity`": changed(near__weight=0),
        "with `StarConvexity`": changed(
            nodes={**changed().nodes, "star": gs.potentials.StarConvexity()}
        ),
    }


def print_times():
    print_header("set", *(f"{name}, s" for name in METHODS), "ratio")
    ours(*next(cases(1))[:2])  # Compile.
    for scribble_set in (1, 2):
        some = list(cases(scribble_set))[1::3]
        seconds = [[timed(partial(m, *case))[0] for m in METHODS.values()] for *case, _ in some]
        own, theirs = np.transpose(seconds)
        ratio = f"{theirs.mean() / own.mean():.1f}×"
        print_row(scribble_set, mean_and_error(own), mean_and_error(theirs), ratio)


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else "graphseg"
    parts = {"time": print_times, "organs": print_organs, "parts": print_parts}
    parts.get(chosen, partial(print_scores, chosen))()
