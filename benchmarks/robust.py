"""Score the robust model with its defaults: on phantoms, on brains, and for speed.

Run as ``python -m benchmarks.robust phantoms``, or with ``peers``, ``brains``, ``invariance``
or ``speed``.
"""

import sys
import time
from functools import partial
from itertools import product

import numpy as np

import graphseg as gs

from .common import data_folder, mean_and_error, print_header, print_row, race
from .phantoms import CONDITIONS, phantom, two_discs

# The method was tuned on seeds from 1000 up, and on the first of these sets of volumes.
SEEDS = range(200)
IBSR = {"tuned on": ("01", "05", "07", "11", "16"), "held out": ("04", "06", "09", "13", "18")}
# The reference figures that come with the data, for antspyx 0.6.3.
ATROPOS = {"BrainWeb": (0.922, 0.899, 0.906), "IBSR": (0.136, 0.741, 0.861)}
ATROPOS_SECONDS = 18
MODELS = "robust", "mixture", "robust-published"


def score_phantoms():
    print_header("images", "count right", "pixels right", "worst", "images under 98%")
    for condition in CONDITIONS:
        score(condition, gs.segment, (phantom(seed, condition) for seed in SEEDS))
    score("two discs", gs.segment, map(two_discs, range(20)))
    published = partial(gs.segment, model="robust-published")
    score("two discs, as published", published, map(two_discs, range(20)))
    noise = (np.random.default_rng(seed).normal(100, 15, (256, 256)) for seed in range(20))
    score("pure noise", gs.segment, ((image, np.zeros(image.shape, int), "") for image in noise))


def score_peers():
    print_header("method and images", "count right", "pixels right", "worst", "images under 98%")
    for condition in ("clean", "outliers", "light"):
        cases = [phantom(seed, condition) for seed in SEEDS]
        for name, method in {"multi-Otsu": multi_otsu, "mixture": gaussian_mixture}.items():
            answers = [method(image, truth.max() + 1) for image, truth, _ in cases]
            right = [np.mean(a == case.truth) for a, case in zip(answers, cases, strict=True)]
            counting = cases if (name, condition) == ("mixture", "clean") else []
            counted = [count_by_bic(image) == truth.max() + 1 for image, truth, _ in counting]
            print_scores(f"{name}, {condition}", counted, right)


def score(name, segment, cases):
    counted, right = [], []
    for image, truth, _ in cases:
        labels = segment(image)
        counted.append(labels.max() == truth.max() + 1)
        if counted[-1]:
            right.append(np.mean(labels == truth + 1))
    print_scores(name, counted, right)


def print_scores(name, counted, right):
    percent = 100 * np.array(right)
    count = mean_and_error(100 * np.array(counted), 1) + "%" if counted else "given"
    low = f"{np.sum(percent < 98)} of {len(percent)}"
    print_row(name, count, mean_and_error(percent, 2) + "%", f"{percent.min():.1f}%", low)


def multi_otsu(image, n_classes):
    from skimage.filters import threshold_multiotsu

    # Its search is exhaustive, so six classes can afford few bins.
    counts, edges = np.histogram(image, 128 if n_classes < 5 else 48)
    return np.digitize(image, threshold_multiotsu(hist=(counts, edges[1:]), classes=n_classes))


def gaussian_mixture(image, n_classes):
    mixture = fit_mixture(image, n_classes)[0]
    ranks = np.argsort(np.argsort(mixture.means_.ravel()))
    return ranks[mixture.predict(image.reshape(-1, 1).astype(float))].reshape(image.shape)


def count_by_bic(image):
    return 1 + np.argmin([fit_mixture(image, count)[1] for count in range(1, 8)])


def fit_mixture(image, n_classes):
    from sklearn.mixture import GaussianMixture

    sample = np.random.default_rng(0).choice(image.ravel(), (4000, 1)).astype(float)
    mixture = GaussianMixture(n_classes, random_state=0).fit(sample)
    return mixture, mixture.bic(sample)


def score_brains():
    print_header("volumes", "Dice CSF", "gray", "white", "lowest gray, white")
    brainweb = data_folder("mri_brainweb") / "brainweb"
    for name, drift in {"BrainWeb": 0, "BrainWeb, ±20% ramp added": 0.2}.items():
        print_row(name, *(f"{dice:.3f}" for dice in score_brain(brainweb, drift)), "")
    folder = data_folder("mri_ibsr18")
    sets = {name: [score_brain(folder / f"IBSR_{n}") for n in ns] for name, ns in IBSR.items()}
    sets["all ten"] = [row for rows in sets.values() for row in rows]
    for name, rows in sets.items():
        dice = np.transpose(rows)
        lowest = f"{dice[1].min():.3f}, {dice[2].min():.3f}"
        print_row(f"IBSR, {name}", *map(mean_and_error, dice), lowest)
    for name, dice in ATROPOS.items():
        print_row(f"Atropos, {name}", *dice, "")


def score_brain(stem, drift=0.0):
    image, truth = gs.read_image(f"{stem}_t1.nii.gz"), gs.read_labels(f"{stem}_labels.nii.gz")
    data = image.data * np.linspace(1 - drift, 1 + drift, image.shape[-1]) if drift else image.data
    labels = gs.segment(gs.Image(data, spacing=image.spacing), n_classes=3, mask=truth > 0)
    pairs = ((labels == tissue, truth == tissue) for tissue in (1, 2, 3))
    return [2 * np.sum(a & b) / (a.sum() + b.sum()) for a, b in pairs]


def score_invariance():
    from skimage import data

    def framed(image):
        return np.pad(image, [(20, 20), (20, 20), (0, 0)][: image.ndim])

    def with_hot_pixels(image):
        spoilt = image.astype(np.uint16)
        spoilt[*np.random.default_rng(0).integers(150, size=(2, 12))] = 65535
        return spoilt

    def repeated(image):
        return np.tile(image, (2, 2, 1)[: image.ndim])

    transposed = partial(np.swapaxes, axis1=0, axis2=1)
    changes = {
        "flipped": (np.fliplr, np.fliplr),
        "transposed": (transposed, transposed),
        "framed": (framed, lambda labels: labels[20:-20, 20:-20]),
        "12 hot pixels": (with_hot_pixels, np.asarray),
        "repeated 2×2": (repeated, lambda labels: labels[: len(labels) // 2, : len(labels.T) // 2]),
    }
    print_header("model, image", *changes)
    for model, name in product(MODELS, ("immunohistochemistry", "coins", "cell", "page")):
        image = getattr(data, name)()
        segment = partial(gs.segment, model=model, channel_axis=-1 if image.ndim == 3 else None)
        labels = segment(image)
        others = (back(segment(change(image))) for change, back in changes.values())
        print_row(f"{model}, {name}", *(_difference(labels, other) for other in others))


def _difference(labels, other):
    count = "" if other.max() == labels.max() else f", {other.max()} classes for {labels.max()}"
    return f"{100 * np.mean(other != labels):.2f}%{count}"


def time_samples():
    from skimage import data

    print_header("image", "classes", "seconds")
    arrays = {name: getattr(data, name)() for name in ("page", "coins", "cell", "retina")}
    arrays["ihc"] = data.immunohistochemistry()
    arrays["ihc, a corner"] = arrays["ihc"][:128, :128]
    arrays["ihc, 8×8 times"] = np.tile(arrays["ihc"], (8, 8, 1))
    for name, array in arrays.items():
        work = partial(gs.segment, array, channel_axis=-1 if array.ndim == 3 else None)
        seconds, labels = race({name: work}, repeats=3)[name]
        print_row(f"{name}, {array.shape[0]}×{array.shape[1]}", labels.max(), f"{seconds:.2f}")
    time_brains()


def time_brains():
    seconds = []
    for path in sorted(data_folder("mri_ibsr18").glob("*_t1.nii.gz")):
        image, truth = gs.read_image(path), gs.read_labels(str(path).replace("_t1", "_labels"))
        work = partial(gs.segment, image, n_classes=3, mask=truth > 0)
        if not seconds:
            work()  # It may compile.
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    print(
        f"\nAn IBSR volume takes {mean_and_error(seconds, 2)} CPU seconds. Atropos's reference "
        f"figure, from another machine, is {ATROPOS_SECONDS}."
    )


PARTS = {
    "phantoms": score_phantoms,
    "peers": score_peers,
    "brains": score_brains,
    "invariance": score_invariance,
    "speed": time_samples,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
