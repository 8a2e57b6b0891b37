"""The ready models `texture` and `atlas` on their data sets.

    python -m benchmarks.texture accuracy brodatz|allen FOLDER   # train and segment, by the CLI
    python -m benchmarks.texture weights brodatz|allen FOLDER    # learned against a grid search
    python -m benchmarks.texture ablation brodatz|allen FOLDER   # the paper's terms, one by one
    python -m benchmarks.texture speed brodatz|allen FOLDER      # seconds for one triple
    python -m benchmarks.texture memory brodatz|allen FOLDER     # a 2048² image

FOLDER keeps the trained models from one step to the next. The first, third, fifth… triples were
used for tuning, so every table reports the others apart.
"""

import csv
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphseg as gs
from graphseg import potentials as P
from graphseg.cli.app import main as command_line

from .common import data_folder, mean_and_error, print_header, print_row, timed

SETS = {"brodatz": ("texture_brodatz", "texture"), "allen": ("mouse_allen_ccf", "atlas")}
POTTS_GRID = {"brodatz": (6, 12, 24, 48), "allen": (0, 0.15, 0.3, 0.6, 1.2, 2.4)}


class Triple(NamedTuple):
    """The files of two training images and a test image, and of the model trained on the two."""

    images: list[Path]
    labels: list[Path]
    recipe: str
    model: Path

    def training(self):
        files = "--images", *self.images[:2], "--labels", *self.labels[:2]
        return command("train", self.recipe, *files, "--ignore", 0, "-o", self.model)

    def segmenting(self, image=None):
        output = self.model.with_suffix(".png")
        return command("segment", image or self.images[2], "-m", self.model, "-o", output)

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


def command(*arguments):
    return [*map(str, arguments), "--overwrite"]


def run_here(arguments):
    with redirect_stdout(sys.stderr):
        command_line(arguments, standalone_mode=False)


def run_apart(arguments):
    """Run the command line in a process of its own, and give its seconds and peak memory in GB."""
    program = [Path(sys.executable).with_name("graphseg"), *arguments]
    seconds, (_, status, usage) = timed(
        lambda: os.wait4(subprocess.Popen(program, stdout=subprocess.DEVNULL).pid, 0)
    )
    if status:
        sys.exit(f"This failed: graphseg {' '.join(arguments)}")
    return seconds, usage.ru_maxrss * 1024 / 1e9


def print_scores(rows):
    """Print a table from ``{name: [(accuracy, Dice) for each triple]}``."""
    print_header("", "accuracy", "tuning half", "other half", "mean Dice", "other half")
    for name, scores in rows.items():
        right, dice = np.transpose(scores)
        parts = right, right[::2], right[1::2], dice, dice[1::2]
        print_row(name, *(mean_and_error(part, 4) for part in parts))


def solved(network, classes):
    return classes[gs.infer(network, "expansion").labels]


def network_of(grid, terms, image, weights):
    """Make a network of the terms that ``weights`` names."""
    network = gs.MarkovNetwork(grid, terms["color"].costs.shape[-1])
    for name, weight in weights.items():
        network.add(name, terms[name], image, weight=weight)
    return network


def accuracy(name, triples):
    scores = []
    for triple in triples:
        triple.trained()
        run_here(triple.segmenting())
        scores.append(triple.score(gs.read_labels(triple.model.with_suffix(".png"))))
        print(triple.model.stem, np.round(scores[-1], 4), file=sys.stderr, flush=True)
    print_scores({triples[0].recipe: scores})


def weights(name, triples):
    """Set the learned weights against the recipe's node weights with any one Potts weight."""
    rows = defaultdict(list)
    for triple in triples:
        model, image = triple.trained(), gs.read_image(triple.images[2])
        network = model.network(image)
        terms = {**network.terms, "potts": P.Potts()}
        choices = {"learned": model.weights_, "where the learner starts": model.weights}
        for potts in POTTS_GRID[name]:
            choices[f"Potts {potts}"] = {
                **{n: model.weights[n] for n in model.nodes},
                "potts": potts,
            }
        for title, choice in choices.items():
            found = solved(network_of(network.graph, terms, image, choice), model.classes_)
            rows[title].append(triple.score(found))
    print_scores(rows)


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
        nodes |= {"share": P.Position("share"), "position": P.Position()}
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
        rows[f"{title} {tuple(choices[best].values())}"] = tried[title, best]
    print_scores(rows | {f"three rounds of alternation {tuple(whole.values())}": alternated})


def most_classes(triples):
    return max(triples, key=lambda t: len(np.unique([gs.read_labels(p) for p in t.labels[:2]])))


def speed(name, triples):
    """Time the triple with the most classes."""
    triple = most_classes(triples)
    print_header(triple.recipe, "seconds")
    print_row("graphseg train", f"{run_apart(triple.training())[0]:.1f}")
    print_row("graphseg segment", f"{min(run_apart(triple.segmenting())[0] for _ in range(3)):.2f}")
    model, image = triple.trained(), gs.read_image(triple.images[2])
    print_row("predict", f"{min(timed(lambda: model.predict(image))[0] for _ in range(3)):.2f}")


def memory(name, triples):
    """Label that triple's test image at 2048²: a section enlarged, or a mosaic repeated."""
    triple = most_classes(triples)
    n_classes, image = len(triple.trained().classes_), gs.read_image(triple.images[2])
    if name == "allen":
        large = image.data[np.ix_(*(np.arange(2048) * size // 2048 for size in image.shape))]
    else:
        large = np.tile(image.data, (8, 8))
    np.save(path := triple.model.with_name("large.npy"), large)
    seconds, peak = run_apart(triple.segmenting(path))
    print(f"2048², {n_classes} classes: {peak:.2f} GB at the peak, {seconds:.0f} s")


def main():
    steps = {step.__name__: step for step in (accuracy, weights, ablation, speed, memory)}
    if len(sys.argv) != 4 or sys.argv[1] not in steps or sys.argv[2] not in SETS:
        sys.exit(__doc__)
    step, name, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    steps[step](name, read_triples(name, Path(folder)))


if __name__ == "__main__":
    main()
