"""The ready models `texture` and `atlas` on their data sets.

    python -m benchmarks.texture accuracy brodatz|allen|glta   # and without each term
    python -m benchmarks.texture ablation brodatz|allen        # the paper's terms, one by one

The first, third, fifth… triples were used for tuning, so the tables report the others apart.
"""

import csv
import sys
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

import graphseg as gs
from graphseg import potentials as P

from .common import data_folder, mean_and_error, print_header, print_row, timed

SETS = {
    "brodatz": ("texture_brodatz", "texture"),
    "allen": ("mouse_allen_ccf", "atlas"),
    "glta": ("sections_glta", "atlas"),
}
# The protocol of these lets the labelled region of the test section serve as its mask.
MASKED = {"glta"}


class Triple(NamedTuple):
    """Two training images and a test image, with their labels."""

    images: list[gs.Image]
    labels: list[np.ndarray]

    def fit(self, model):
        return model.fit(self.images[:2], self.labels[:2], ignore=0)

    def score(self, found):
        """Give the accuracy and the mean Dice, over the pixels whose true label is not 0."""
        found, truth = (array[self.labels[2] > 0] for array in (found, self.labels[2]))
        dice = [
            2 * np.sum((found == k) & (truth == k)) / (np.sum(found == k) + np.sum(truth == k))
            for k in np.unique(truth)
        ]
        return np.mean(found == truth), np.mean(dice)


def read_triples(name):
    root = data_folder(SETS[name][0])
    with (root / "triples.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    return [
        Triple(
            [gs.read_image(root / "images" / f"{stem}.png") for stem in row],
            [gs.read_labels(root / "labels" / f"{stem}.png") for stem in row],
        )
        for row in rows
    ]


def solved(network, classes):
    return classes[gs.infer(network, "expansion").labels]


def accuracy(name, triples):
    """Score the trained model, and the same without each of its terms."""
    rows, training, recipe = defaultdict(list), [], SETS[name][1]
    for triple in triples:
        seconds, model = timed(partial(triple.fit, gs.load_model(recipe)))
        training.append(seconds)
        mask = triple.labels[2] > 0 if name in MASKED else None
        found = model.run(triple.images[2], mask=mask)
        rows[f"`{recipe}`"].append(triple.score(found.labels))
        for term in found.network.terms if recipe == "atlas" else model.nodes:
            labels = solved(found.network.with_weights({term: 0}), model.classes_)
            rows[f"without `{term}`"].append(triple.score(labels))
        if recipe == "atlas":
            found = model.set_params(position__stiffness=0).run(triple.images[2], mask=mask)
        labels = solved(found.network.with_weights({"smooth": 0}), model.classes_)
        rows["without edges"].append(triple.score(labels))
    print_header("", "accuracy", "not tuned on", "mean Dice")
    for title, scores in rows.items():
        right, dice = np.transpose(scores)
        print_row(title, *map(mean_and_error, (right, right[1::2], dice)))
    gain = mean_and_error(np.subtract(rows[f"`{recipe}`"], rows["without edges"])[:, 0], 4)
    print(f"\nTriple by triple, the edges gain {gain}. Training takes {np.median(training):.1f} s.")


# The paper's rows. The weights were chosen on the triples that are left out here.
ABLATION = {
    "brodatz": {
        "colour": {"color": 1},
        "epitome": {"texture": 1},
        "epitome, colour, Potts": {"texture": 1, "color": 0.3, "potts": 30},
    },
    "allen": {
        "colour": {"color": 1},
        "epitome": {"texture": 1},
        "colour, Potts": {"color": 1, "potts": 3},
        "position": {"share": 1},
        "colour, position, Potts": {"color": 1, "share": 2, "potts": 1},
        "epitome, colour, position, Potts": {
            "texture": 0.2,
            "color": 0.5,
            "share": 1,
            "potts": 0.5,
        },
    },
}


def ablation(name, triples):
    """Score the paper's system, with 4 neighbours and plain Potts, on every second triple."""
    nodes = {"texture": P.Epitome(), "color": P.ColorGMM()}
    if name == "allen":
        nodes |= {"texture": P.Epitome(rounds=4, n_patches=8000), "share": P.Position("share")}
    rows = defaultdict(list)
    for triple in triples[1::2]:
        model = triple.fit(gs.Model(nodes, {"potts": P.Potts()}))
        network = model.network(triple.images[2])
        for title, weights in ABLATION[name].items():
            some = network.with_weights(dict.fromkeys(network.terms, 0) | weights)
            rows[title].append(triple.score(solved(some, model.classes_)))
    print_header("terms", "weights", "accuracy", "mean Dice")
    for title, scores in rows.items():
        weights = ", ".join(map(str, ABLATION[name][title].values()))
        print_row(title, weights, *map(mean_and_error, np.transpose(scores)))


def main():
    match sys.argv[1:]:
        case ["accuracy", name] if name in SETS:
            accuracy(name, read_triples(name))
        case ["ablation", name] if name in ABLATION:
            ablation(name, read_triples(name))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
