"""The ready model ``scribbles`` on the GrabCut photographs, beside ``cv2.grabCut``, and on organs.

python -m benchmarks.scribbles [accuracy | grabcut]

Every second photograph, from the first, was used for tuning.
"""

import sys
from functools import partial
from itertools import islice, product

import numpy as np

import graphseg as gs

from .classical import GrabCut
from .common import data_folder, mean_and_error, print_header, print_row, timed

ORGANS = "ct_kidney", "ct_spleen", "mr_liver"
VARIANTS = {"": {}, " without edges": {"smooth__weight": 0}}


def cases(scribble_set):
    folder = data_folder("grabcut50")
    for path in sorted((folder / "images").iterdir()):
        marks = gs.read_labels(folder / f"scribbles{scribble_set}" / f"{path.stem}.png")
        yield gs.read_image(path).data, marks, gs.read_labels(folder / "truth" / f"{path.stem}.png")


def iou(labels, truth):
    found, scored, wanted = labels == 2, truth != 128, truth == 255
    return (found & wanted).sum() / ((found | wanted) & scored).sum()


def photograph_scores(model, photographs):
    for pixels, marks, truth in photographs:
        yield iou(model.predict(pixels, scribbles=marks, channel_axis=-1), truth)


def organ_scores(model):
    folder = data_folder("organs_totalseg") / "test"
    for organ, planes in product(ORGANS, ("axial", "ortho")):
        stem = folder / f"{organ}_{planes}"
        marks, truth = (gs.read_labels(f"{stem}_{kind}.nii.gz") for kind in ("marks", "labels"))
        found = model.predict(gs.read_image(f"{stem}_image.nii.gz"), scribbles=marks) == 2
        yield 2 * np.sum(found & (truth > 0)) / (found.sum() + np.sum(truth > 0))


def accuracy():
    print_header("", "sparse", "not tuned on", "detailed", "not tuned on", "organs", "worst organ")
    for recipe, (variant, params) in product(("scribbles", "lookalikes"), VARIANTS.items()):
        model, name = gs.load_model(recipe).set_params(**params), f"`{recipe}`{variant}"
        sparse, detailed = (list(photograph_scores(model, cases(n))) for n in (1, 2))
        organs = list(organ_scores(model))
        columns = sparse, sparse[1::2], detailed, detailed[1::2], organs
        print_row(name, *map(mean_and_error, columns), f"{min(organs):.3f}")


def grabcut():
    print_header("scribbles", "grabCut's IoU", "grabCut, s", "`scribbles`, s", "ratio")
    segment = partial(gs.segment, channel_axis=-1)
    for scribble_set, name in enumerate(("sparse", "detailed"), 1):
        rows = []
        for pixels, marks, truth in islice(cases(scribble_set), 1, None, 2):
            if not rows:
                segment(pixels, scribbles=marks)  # Load the kernels.
            theirs, labels = timed(partial(GrabCut(marks).predict, pixels))
            own, _ = timed(partial(segment, pixels, scribbles=marks))
            rows.append((iou(labels, truth), theirs, own))
        _, theirs, own = np.mean(rows, axis=0)
        print_row(name, *map(mean_and_error, np.transpose(rows)), f"{theirs / own:.1f}×")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (accuracy, grabcut)}
    steps.get(sys.argv[-1], lambda: sys.exit(__doc__))()
