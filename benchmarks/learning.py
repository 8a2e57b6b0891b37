"""The learners on known answers.

python -m benchmarks.learning [beta] [solvers] [grid] [letters]
"""

import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import graphseg as gs
from graphseg import potentials as P

from .common import data_folder, mean_and_error, print_header, print_row, race


def beta():
    """Recover the coupling of 64² Ising fields, one field at a time."""
    print_header("true β", "`PseudoLikelihood`", "`MaxLikelihood`")
    for true in 0.3, 0.6, 0.85:
        net = gs.MarkovNetwork(gs.Grid((64, 64)), 2).add("ising", P.Potts())
        runs = (
            gs.infer(net.with_weights([true]), "swendsen-wang", sweeps=50, seed=seed)
            for seed in range(8)
        )
        fields = [run.details["last"] for run in runs]
        found = [
            [learner().fit([net], [field])[0] for field in fields]
            for learner in (gs.PseudoLikelihood, gs.MaxLikelihood)
        ]
        print_row(true, *map(mean_and_error, found))


def blobs(seed, size, n_labels, noise, grain):
    """Give regions about ``grain`` pixels wide under Gaussian noise, and their labels."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(seed)
    fields = gaussian_filter(rng.normal(size=(n_labels, size, size)), (0, grain, grain))
    labels = fields.argmax(axis=0)
    return labels + noise * rng.normal(size=labels.shape), labels


def solvers():
    """Solve the same binary AMN by the exact QP and by cutting planes."""
    print_header("nodes", "the QP's objective", "the cutting planes'")
    for size in 16, 48, 96:
        image, labels = blobs(0, size, 2, 0.7, 3)
        net = gs.MarkovNetwork(gs.Grid(labels.shape), 2)
        net.add("nodes", P.AMN(), image).add("edges", P.AMNEdges(), image)
        learners = gs.MaxMargin(method="qp"), gs.MaxMargin()
        for learner in learners:
            learner.fit([net], [labels])
        print_row(f"{size**2:,}", *(f"{learner.curve_.objective[-1]:.5f}" for learner in learners))


def grid():
    """Set learned weights against the Potts weight that is best on the test images themselves."""
    learners = "`MaxMargin`", "`PseudoLikelihood`"
    print_header("classes, noise, grain", "best weight", "its accuracy", *learners)
    for case in (2, 0.5, 1), (2, 2.0, 8), (4, 0.4, 2), (4, 1.0, 10):
        images, labels = zip(*(blobs(seed, 96, *case) for seed in range(10)), strict=True)
        tests = list(zip(images[2:], labels[2:], strict=True))

        def scores(model, tests=tests):
            return [model.score([image], [truth]) for image, truth in tests]

        model = gs.Model({"color": P.ColorGMM(1)}, {"smooth": P.Potts()}, "expansion")
        model.fit(images[:2], labels[:2])
        searched = {
            weight: scores(model.set_params(smooth__weight=weight))
            for weight in 2 ** np.arange(-3, 3.5, 0.5)
        }
        best = max(searched, key=lambda weight: np.mean(searched[weight]))
        learned = [
            scores(model.set_params(weights={}, learner=learner).fit(images[:2], labels[:2]))
            for learner in (gs.MaxMargin(), gs.PseudoLikelihood())
        ]
        print_row(str(case)[1:-1], f"{best:.2g}", *map(mean_and_error, [searched[best], *learned]))


def read_words(folder):
    """Give the training fold's words and letters, and the other nine folds'."""
    with np.load(folder / "letters.npz") as data:
        pixels = np.unpackbits(data["pixels"], axis=1)
        starts = np.flatnonzero(np.diff(data["word"])) + 1
        words = np.split(np.column_stack([pixels, np.ones(len(pixels))]), starts)
        letters, trains = np.split(data["labels"], starts), data["fold"][[0, *starts]] == 1
    parts = np.flatnonzero(trains), np.flatnonzero(~trains)
    return [([words[i] for i in part], [letters[i] for i in part]) for part in parts]


def word_network(word, mask=None):
    net = gs.MarkovNetwork(gs.Grid(len(word), mask=mask), 26)
    return net.add("pixels", gs.NodeFeatureTerm(word)).add("transitions", gs.TableFeatureTerm())


def letters_right(weights, words, letters):
    """Read all the words as one chain, with a masked node after each."""
    mask = np.concatenate([np.arange(len(word) + 1) < len(word) for word in words])
    rows = np.zeros((len(mask), words[0].shape[1]))
    rows[mask] = np.concatenate(words)
    found = gs.infer(word_network(rows, mask).with_weights(weights), "exact").labels
    return found[mask] == np.concatenate(letters)


def letters():
    """Train chains on 704 handwritten words, against python-crfsuite."""
    import pycrfsuite

    (words, truths), tests = read_words(data_folder("ocr_letters"))
    owners = np.repeat(np.arange(len(tests[1])), [len(truth) for truth in tests[1]])

    def ours(learner):
        return learner.fit([word_network(word) for word in words], truths)

    def inked(word):
        return [np.flatnonzero(letter).astype(str).tolist() for letter in word]

    with TemporaryDirectory() as folder:
        trainer = pycrfsuite.Trainer(verbose=False)
        trainer.set_params({"feature.possible_states": 1, "feature.possible_transitions": 1})
        for word, truth in zip(words, truths, strict=True):
            trainer.append(inked(word), truth.astype(str).tolist())
        runs = {
            f"`{kind.__name__}()`": partial(ours, kind())
            for kind in (gs.MaxMargin, gs.MaxLikelihood)
        }
        found = race(runs | {"crfsuite": partial(trainer.train, f"{folder}/model")})
        tagger = pycrfsuite.Tagger()
        tagger.open(f"{folder}/model")
        theirs = np.concatenate([tagger.tag(inked(word)) for word in tests[0]]).astype(int)
    print_header("", "letters right", "training", "against crfsuite")
    for name, (seconds, weights) in found.items():
        right = (
            letters_right(weights, *tests) if name in runs else theirs == np.concatenate(tests[1])
        )
        # The letters of a word err together, so the standard error is taken over words.
        error = np.linalg.norm(np.bincount(owners, right - right.mean())) / len(right)
        ratio = found["crfsuite"][0] / seconds
        print_row(name, f"{right.mean():.3f} ± {error:.3f}", f"{seconds:.2f} s", f"{ratio:.1f}×")


if __name__ == "__main__":
    for part in beta, solvers, grid, letters:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
            print()
