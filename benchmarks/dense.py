"""The dense CRF beside pydensecrf2, and `gs.refine` on real maps.

python -m benchmarks.dense [time | refine | learned]
"""

import sys
from functools import partial

import numpy as np
from scipy import ndimage

import graphseg as gs
from graphseg import potentials as P

from . import refine_sets
from .common import data_folder, figure, print_header, print_row, race, timed
from .survey.memory import with_peak

ITERATIONS = 5
LEARNERS = {
    "MinimumError()": gs.MinimumError(),
    "MinimumError(evidence=0, tolerance=0)": gs.MinimumError(evidence=0, tolerance=0),
}


def photograph():
    case = refine_sets.voc7_noisy(data_folder(""))[3]
    zoom = *np.divide(case.truth.shape, case.scores.shape[:2]), 1
    return case.image, -np.log(ndimage.zoom(case.scores, zoom, order=1)), 80


def volume():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal((112,) * 3, np.float32), 5)
    truth = np.digitize(field, np.quantile(field[::4], [0.25, 0.5, 0.75])).astype(np.uint8)
    image = (50 + 50 * truth + 15 * rng.standard_normal(truth.shape, np.float32)).clip(0, 255)
    costs = rng.standard_normal((*truth.shape, 4), np.float32) - np.eye(4, dtype=np.float32)[truth]
    return image.astype(np.uint8)[..., None], costs, 10


def ours(image, costs, sigma):
    net = gs.MarkovNetwork.from_arrays(costs, strength=0)
    net.add("appearance", P.DenseCRF(sigma, 13 / image.max()), image, weight=10)
    net.add("smoothness", P.DenseCRF(3), weight=3)
    return gs.infer(net, "meanfield", max_iterations=ITERATIONS).labels


def peer(image, costs, sigma):
    from pydensecrf import densecrf, utils

    *shape, n_labels = costs.shape
    flat = len(shape) == 2
    crf = (
        densecrf.DenseCRF2D(*shape[::-1], n_labels)
        if flat
        else densecrf.DenseCRF(int(np.prod(shape)), n_labels)
    )
    crf.setUnaryEnergy(np.ascontiguousarray(costs.reshape(-1, n_labels).T))
    if flat:
        crf.addPairwiseBilateral(sigma, 13, image.copy(), 10)
        crf.addPairwiseGaussian(3, 3)
    else:
        crf.addPairwiseEnergy(utils.create_pairwise_bilateral([sigma] * 3, [13], image, 3), 10)
        crf.addPairwiseEnergy(utils.create_pairwise_gaussian([3] * 3, shape), 3)
    return np.argmax(crf.inference(ITERATIONS), axis=0).reshape(shape)


def print_times():
    print_header(
        "case", "graphseg, s", "pydensecrf2, s", "ratio", "equal labels", "bytes a node, each"
    )
    for make in photograph, volume:
        inputs = make()
        runs = race({m: partial(m, *inputs) for m in (ours, peer)})
        (own, labels), (theirs, other) = runs.values()
        sizes = [figure(with_peak(partial(m, *inputs))[1] / labels.size) for m in runs]
        name = f"{'×'.join(map(str, labels.shape))}, K = {inputs[1].shape[-1]}"
        cells = (
            figure(own),
            figure(theirs),
            f"{theirs / own:.1f}×",
            f"{np.mean(labels == other):.2%}",
        )
        print_row(name, *cells, " and ".join(sizes))


def score_with_error(score, cases, found):
    """Give a score with its jackknife standard error over the images."""
    n = len(cases)
    others = [score(cases[:i] + cases[i + 1 :], found[:i] + found[i + 1 :]) for i in range(n)]
    return f"{score(cases, found):.3f} ± {np.std(others) * np.sqrt(n - 1):.3f}"


def print_scores():
    print_header("set", "cases", "no edges", "`gs.refine`", "seconds")
    raw = gs.load_model("refine").set_params(smooth__weight=0)
    for read, score in refine_sets.SETS.items():
        every = read(data_folder(""))
        before = [gs.refine(case.scores, case.image, model=raw) for case in every]
        seconds, after = zip(
            *(timed(lambda c=case: gs.refine(c.scores, c.image)) for case in every), strict=True
        )
        for name, wanted in ("tuning", [True]), ("other", [False]), ("all", [True, False]):
            picked = [i for i, case in enumerate(every) if case.tuning in wanted]
            cases, *found = ([part[i] for i in picked] for part in (every, before, after))
            cells = (score_with_error(score, cases, labels) for labels in found)
            typical = figure(np.median([seconds[i] for i in picked]))
            print_row(read.__name__, f"{len(cases)} {name}", *cells, typical)


def print_learned():
    print_header("set", "learner", "learned weight of the edges", "on the other cases")
    for read in refine_sets.camvid_dinov2, refine_sets.grabcut50_coarse:
        every, model = read(data_folder("")), gs.load_model("refine")
        tuning, other = ([c for c in every if c.tuning == wanted] for wanted in (True, False))
        networks = [
            model.set_params(scores__source=case.scores).network(case.image, channel_axis=-1)
            for case in tuning
        ]
        for name, learner in LEARNERS.items():
            on_scores, on_edges = learner.fit(networks, [case.truth for case in tuning])
            model.set_params(smooth__weight=on_edges / on_scores)
            found = [gs.refine(case.scores, case.image, model=model) for case in other]
            cell = score_with_error(refine_sets.SETS[read], other, found)
            print_row(read.__name__, f"`{name}`", figure(on_edges / on_scores), cell)


if __name__ == "__main__":
    {"time": print_times, "refine": print_scores, "learned": print_learned}[sys.argv[1]]()
