"""The model `pixels` on strokes: python -m benchmarks.pixels

Every second test image, from the first, was used for tuning. The others are reported apart.
"""

import numpy as np

import graphseg as gs

from .common import data_folder, mean_and_error, print_header, print_row

# The class that is scored.
SETS = {"pixels_drive": 2, "pixels_isbi2012": 1}
VARIANTS = {
    "`pixels`": {},
    "without `ridges`": {"ridges": 0},
    "without edge terms": {"ridges": 0, "smooth": 0},
}


def dice(found, truth, value):
    ours, true = (found == value) & (truth > 0), truth == value
    return 2 * np.sum(ours & true) / (ours.sum() + true.sum())


def scores(folder, value, variants, part=slice(None)):
    """Train on a set's strokes, and give each variant's Dice on each test image."""
    (image,), (marks,) = (folder.glob(f"train/*_{kind}.*") for kind in ("image", "marks"))
    model = gs.load_model("pixels").fit([gs.read_image(image)], [gs.read_labels(marks)])
    found = {name: [] for name in variants}
    for path in sorted(folder.glob("test/*_image.*"))[part]:
        network = model.network(gs.read_image(path))
        truth = gs.read_labels(path.with_name(path.name.replace("_image", "_labels")))
        for name, weights in variants.items():
            labels = model.solve(network.with_weights(weights)).labels + 1
            found[name].append(dice(labels, truth, value))
    return found


def main():
    print_header("set", "model", "all images", "not tuned on")
    for name, value in SETS.items():
        for variant, found in scores(data_folder(name), value, VARIANTS).items():
            print_row(f"`{name}`", variant, mean_and_error(found), mean_and_error(found[1::2]))


if __name__ == "__main__":
    main()
