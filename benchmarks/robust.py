"""Score the robust model with its defaults: on phantoms, on real data, and for speed.

Run as ``python -m benchmarks.robust phantoms``, or with ``peers``, ``brains``, ``pictures``,
``invariance`` or ``speed``.
"""

import sys
import time
from functools import partial
from itertools import product

import numpy as np

import graphseg as gs

from .common import data_folder, mean_and_error, print_header, print_row, race
from .phantoms import CONDITIONS, lattice, phantom, stitched, two_discs

# The method was tuned on seeds from 1000 up, and on the first of these sets of volumes.
SEEDS, FEW_SEEDS = range(60), range(20)
IBSR = {"tuned on": ("01", "05", "07", "11", "16"), "held out": ("04", "06", "09", "13", "18")}
# The reference figures that come with the data, for antspyx 0.6.3.
ATROPOS = {"BrainWeb": (0.922, 0.899, 0.906, 5), "IBSR": (0.136, 0.741, 0.861, 18)}
MODELS = "robust", "mixture", "robust-published"


def score_phantoms():
    print_header("images", "count right", "pixels right", "worst", "images under 98%")
    for condition in CONDITIONS:
        score(condition, gs.segment, (phantom(seed, condition) for seed in SEEDS))
    score("mosaic of 2×2", gs.segment, (stitched(seed, (2, 2)) for seed in FEW_SEEDS))
    kinds = product(("wells", "soft discs", "spots"), (False, True))
    score("lattice", gs.segment, (lattice(*kind) for kind in kinds))
    score("two discs", gs.segment, map(two_discs, range(5)))
    published = partial(gs.segment, model="robust-published")
    score("two discs, as published", published, map(two_discs, range(5)))


def score_peers():
    def ready(model, **options):
        return lambda image, count: gs.segment(image, model, n_classes=count, **options) - 1

    methods = {
        "`robust`": ready("robust"),
        "`robust`, no edges": ready("robust", smooth__weight=0),
        "`mixture`": ready("mixture"),
        "`mixture`, no edges": ready("mixture", smooth__weight=0),
        "multi-Otsu": multi_otsu,
        "scikit-learn's mixture": gaussian_mixture,
    }
    sets = [[phantom(seed, kind) for seed in FEW_SEEDS] for kind in ("clean", "light")]
    print_header("pixels right", "clean", "light")
    for name, method in methods.items():
        right = [[100 * np.mean(method(a, int(b.max()) + 1) == b) for a, b, _ in s] for s in sets]
        print_row(name, *(mean_and_error(percent, 1) + "%" for percent in right))


def score(name, segment, cases):
    counted, right = [], []
    for image, truth, _ in cases:
        labels = segment(image)
        counted.append(labels.max() == truth.max() + 1)
        if counted[-1]:
            right.append(np.mean(labels == truth + 1))
    percent = 100 * np.array(right)
    count = mean_and_error(100 * np.array(counted), 1) + "%"
    low = f"{np.sum(percent < 98)} of {len(percent)}"
    print_row(name, count, mean_and_error(percent, 2) + "%", f"{percent.min():.1f}%", low)


def multi_otsu(image, n_classes):
    from skimage.filters import threshold_multiotsu

    # Its search is exhaustive, so six classes can afford few bins.
    counts, edges = np.histogram(image, 128 if n_classes < 5 else 48)
    return np.digitize(image, threshold_multiotsu(hist=(counts, edges[1:]), classes=n_classes))


def gaussian_mixture(image, n_classes):
    from sklearn.mixture import GaussianMixture

    sample = np.random.default_rng(0).choice(image.ravel(), (4000, 1)).astype(float)
    mixture = GaussianMixture(n_classes, random_state=0).fit(sample)
    ranks = np.argsort(np.argsort(mixture.means_.ravel()))
    return ranks[mixture.predict(image.reshape(-1, 1).astype(float))].reshape(image.shape)


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


def score_brains():
    print_header("volumes", "Dice CSF", "gray", "white", "CPU seconds")
    brainweb = data_folder("mri_brainweb") / "brainweb"
    score_brain(brainweb)  # It may compile.
    variants = {
        "BrainWeb": {},
        "BrainWeb, ±20% ramp added": {"drift": 0.2},
        "BrainWeb, no edges": {"smooth__weight": 0},
        "BrainWeb, `mixture`": {"model": "mixture"},
        "BrainWeb, `mixture`, no edges": {"model": "mixture", "smooth__weight": 0},
    }
    for name, options in variants.items():
        print_row(name, *(f"{value:.3f}" for value in score_brain(brainweb, **options)))
    folder = data_folder("mri_ibsr18")
    sets = {name: [score_brain(folder / f"IBSR_{n}") for n in ns] for name, ns in IBSR.items()}
    sets["all ten"] = [row for rows in sets.values() for row in rows]
    stems = (folder / f"IBSR_{n}" for n in IBSR["held out"])
    sets["held out, no edges"] = [score_brain(stem, smooth__weight=0) for stem in stems]
    for name, rows in sets.items():
        print_row(f"IBSR, {name}", *map(mean_and_error, np.transpose(rows)))
    for name, figures in ATROPOS.items():
        print_row(f"Atropos, {name}", *figures)


def score_brain(stem, drift=0.0, **options):
    image, truth = gs.read_image(f"{stem}_t1.nii.gz"), gs.read_labels(f"{stem}_labels.nii.gz")
    data = image.data * np.linspace(1 - drift, 1 + drift, image.shape[-1]) if drift else image.data
    image, start = gs.Image(data, spacing=image.spacing), time.process_time()
    labels = gs.segment(image, n_classes=3, mask=truth > 0, **options)
    seconds = time.process_time() - start
    return [*(dice(labels == tissue, truth == tissue) for tissue in (1, 2, 3)), seconds]


def score_pictures():
    """Score the darkest class as vessels or stained nuclei, and the others as fluorescent ones."""
    print_header("images", "Dice", "no edges")
    sets = {
        "DRIVE, vessels": ("pixels_drive", slice(1, None, 2), lambda a, b: (a == 1, b == b.max())),
        "DSB, stained": ("histology_dsb2018", slice(None), lambda a, b: (a == 1, b > 0)),
        "DSB 2018, fluorescent": (
            "nuclei2d_dsb2018",
            slice(1, None, 2),
            lambda a, b: (a > 1, b > 0),
        ),
    }
    for name, (folder, chosen, regions) in sets.items():
        rows = []
        for path in sorted(data_folder(folder).glob("test/*_image.*"))[chosen]:
            image, truth = (
                gs.read_image(path),
                gs.read_labels(str(path).replace("_image", "_labels")),
            )
            found = (gs.segment(image, smooth__weight=weight) for weight in (1, 0))
            rows.append([dice(*regions(labels, truth)) for labels in found])
        print_row(f"{name} ({len(rows)})", *map(mean_and_error, np.transpose(rows)))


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
        "repeated 2×2": (repeated, lambda a: a[len(a) // 2 :, len(a.T) // 2 :]),
    }
    print_header("model, image", *changes)
    for model, name in product(MODELS, ("immunohistochemistry", "coins", "page")):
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
    for name, array in arrays.items():
        work = partial(gs.segment, array, channel_axis=-1 if array.ndim == 3 else None)
        seconds, labels = race({name: work}, repeats=2)[name]
        print_row(f"{name}, {array.shape[0]}×{array.shape[1]}", labels.max(), f"{seconds:.2f}")


PARTS = {
    "phantoms": score_phantoms,
    "peers": score_peers,
    "brains": score_brains,
    "pictures": score_pictures,
    "invariance": score_invariance,
    "speed": time_samples,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
