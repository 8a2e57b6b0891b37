"""The ready models `texture` and `atlas` on their data sets.

    python -m benchmarks.texture accuracy brodatz|allen|glta   # and without each term
    python -m benchmarks.texture ablation brodatz|allen        # the paper's terms, one by one
    python -m benchmarks.texture speed brodatz|allen           # seconds, and memory at 2048²

The first, third, fifth… triples were used for tuning, so every table reports the others apart.
"""

import csv
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import graphseg as gs
from graphseg import potentials as P
from graphseg.cli.app import main as command_line

from .common import data_folder, mean_and_error, print_header, print_row, timed
from .survey.memory import command, with_peak

SETS = {
    "brodatz": ("texture_brodatz", "texture"),
    "allen": ("mouse_allen_ccf", "atlas"),
    "glta": ("sections_glta", "atlas"),
}
# The protocol of these lets the labelled region of the test section serve as its mask.
MASKED = {"glta"}


class Triple(NamedTuple):
    """The files of two training images and a test image, and of the model trained on the two."""

    images: list[Path]
    labels: list[Path]
    recipe: str
    model: Path

    def training(self):
        files = "--images", *self.images[:2], "--labels", *self.labels[:2]
        return arguments_of("train", self.recipe, *files, "--ignore", 0, "-o", self.model)

    def segmenting(self, image=None):
        output = self.model.with_suffix(".png")
        return arguments_of("segment", image or self.images[2], "-m", self.model, "-o", output)

    def trained(self):
        if not self.model.exists():
            run_here(self.training())
        return gs.load_model(self.model)

    def score(self, found):
        """Give the accuracy and the mean Dice, over the pixels whose true label is not 0."""
        truth = gs.read_labels(self.labels[2])
        found, truth = found[truth > 0], truth[truth > 0]
        dice = [
            2 * np.sum((found == k) & (truth == k)) / (np.sum(found == k) + np.sum(truth == k))
            for k in np.unique(truth)
        ]
        return np.mean(found == truth), np.mean(dice)


def read_triples(name, folder):
    root = data_folder(SETS[name][0])
    with (root / "triples.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    return [
        Triple(
            [root / "images" / f"{stem}.png" for stem in row],
            [root / "labels" / f"{stem}.png" for stem in row],
            SETS[name][1],
            folder / f"{row[2]}.gseg",
        )
        for row in rows
    ]


def arguments_of(*arguments):
    return [*map(str, arguments), "--overwrite"]


def run_here(arguments):
    with redirect_stdout(sys.stderr):
        command_line(arguments, standalone_mode=False)


def print_scores(rows):
    """Print a table from ``{name: [(accuracy, Dice) for each triple]}``."""
    print_header("", "accuracy", "tuning half", "other half", "mean Dice", "other half")
    for name, scores in rows.items():
        right, dice = np.transpose(scores)
        parts = right, right[::2], right[1::2], dice, dice[1::2]
        print_row(name, *(mean_and_error(part) for part in parts))


def solved(network, classes):
    return classes[gs.infer(network, "expansion").labels]


def network_of(grid, terms, image, weights):
    """Make a network of the terms that ``weights`` names."""
    network = gs.MarkovNetwork(grid, terms["color"].costs.shape[-1])
    for name, weight in weights.items():
        network.add(name, terms[name], image, weight=weight)
    return network


def accuracy(name, triples):
    """Score the trained model, its recipe's weights, and the model without each of its terms."""
    rows = defaultdict(list)
    for triple in triples:
        model, image = triple.trained(), gs.read_image(triple.images[2])
        mask = gs.read_labels(triple.labels[2]) > 0 if name in MASKED else None
        found = model.run(image, mask=mask)
        rows[f"`{triple.recipe}`"].append(triple.score(found.labels))
        choices = {"where the learner starts": model.weights}
        choices |= {f"without `{term}`": {term: 0} for term in found.network.terms}
        for title, choice in choices.items():
            other = found.network.with_weights(choice)
            rows[title].append(triple.score(solved(other, model.classes_)))
    print_scores(rows)
    right = {title: np.array(scores)[:, 0] for title, scores in rows.items()}
    edges, epitome = (
        mean_and_error(right[f"`{triples[0].recipe}`"] - right[f"without `{term}`"], 4)
        for term in ("smooth", "texture")
    )
    print(f"\nTriple by triple, the edges gain {edges}, and the epitome {epitome}.")


# The paper's rows, and a few weights for each: the tuning half picks among them.
ABLATION = {
    "brodatz": {
        "colour": [{"color": 1}],
        "epitome": [{"texture": 1}],
        "epitome, colour, Potts": [{"texture": 1, "color": 0.3, "potts": w} for w in (15, 30)],
    },
    "allen": {
        "colour": [{"color": 1}],
        "epitome": [{"texture": 1}],
        "colour, Potts": [{"color": 1, "potts": w} for w in (1, 3)],
        "position (share)": [{"share": 1}],
        "colour, position (share), Potts": [{"color": 1, "share": w, "potts": 1} for w in (1, 2)],
        "epitome, colour, position (share), Potts": [
            {"texture": w, "color": 0.5, "share": 1, "potts": 0.5} for w in (0.2, 0.6)
        ],
        "position (registered)": [{"position": 1}],
        "epitome, colour, position (registered), Potts": [
            {"texture": w, "color": 0.3, "position": 1, "potts": 0.3} for w in (0.1, 0.3)
        ],
    },
}


def ablation(name, triples):
    """Score the paper's system with 4 neighbours and plain Potts."""
    nodes = {"texture": P.Epitome(), "color": P.ColorGMM()}
    if name == "allen":
        nodes["texture"] = P.Epitome(rounds=4, n_patches=8000)
        nodes |= {"share": P.Position("share"), "position": P.Position("register")}
    whole = next(choices[0] for title, choices in ABLATION[name].items() if "epitome, " in title)
    tried, alternated = defaultdict(list), []
    for triple in triples:
        images = [gs.read_image(path) for path in triple.images]
        model = gs.Model(nodes, {"potts": P.Potts()}, "expansion", rounds=3)
        model.weights = dict.fromkeys(nodes, 0) | whole
        model.fit(images[:2], [gs.read_labels(path) for path in triple.labels[:2]], ignore=0)
        network = model.network(images[2])
        for title, choices in ABLATION[name].items():
            for index, choice in enumerate(choices):
                some = network_of(network.graph, network.terms, images[2], choice)
                tried[title, index].append(triple.score(solved(some, model.classes_)))
        alternated.append(triple.score(model.predict(images[2])))
    rows = {}
    for title, choices in ABLATION[name].items():
        best = np.argmax([np.mean(tried[title, i][::2], axis=0)[0] for i in range(len(choices))])
        rows[with_weights(title, choices[best])] = tried[title, best]
    print_scores(rows | {with_weights("three rounds of alternation", whole): alternated})


def with_weights(title, weights):
    return f"{title} {tuple(weights.values())}" if len(weights) > 1 else title


def most_classes(triples):
    return max(triples, key=lambda t: len(np.unique([gs.read_labels(p) for p in t.labels[:2]])))


def speed(name, triples):
    """Time the triple with the most classes, and label its test image enlarged or repeated."""
    triple = most_classes(triples)

    def seconds(work, *arguments, runs=3):
        return f"{min(timed(lambda: work(*arguments))[0] for _ in range(runs)):.2f} s"

    model, image = triple.trained(), gs.read_image(triple.images[2])  # This compiles, too.
    size = "×".join(map(str, image.shape))
    print_header(f"`{triple.recipe}`, {len(model.classes_)} classes", "")
    print_row(f"`graphseg train` on a pair of {size}", seconds(command, *triple.training(), runs=1))
    print_row("`graphseg segment`, start-up included", seconds(command, *triple.segmenting()))
    print_row("`model.predict`", seconds(model.predict, image))
    if name == "allen":
        large = image.data[np.ix_(*(np.arange(2048) * size // 2048 for size in image.shape))]
    else:
        large = np.tile(image.data, (8, 8))
    np.save(path := triple.model.with_name("large.npy"), large)
    spent, peak = with_peak(lambda: seconds(command, *triple.segmenting(path), runs=1))
    print_row("`graphseg segment` at 2048²", f"{spent}, and {peak / 1e9:.2f} GB at the peak")


def main():
    steps = {step.__name__: step for step in (accuracy, ablation, speed)}
    if len(sys.argv) != 3 or sys.argv[1] not in steps or sys.argv[2] not in SETS:
        sys.exit(__doc__)
    step, name = sys.argv[1:]
    with TemporaryDirectory() as folder:
        steps[step](name, read_triples(name, Path(folder)))


if __name__ == "__main__":
    main()
