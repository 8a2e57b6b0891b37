"""Time the painting widget's update on 512×512 samples: from a stroke to the encoded picture."""

import numpy as np

import graphseg as gs
from benchmarks.common import print_header, print_row, timed
from graphseg import potentials as P

MODELS = {
    "lookalikes": "lookalikes",
    "scribbles": "scribbles",
    "forest": gs.Model({"pixels": P.Classifier()}, {"smooth": P.ContrastPotts()}),
}
STROKES = 4


def update_seconds(image, model, n_classes):
    """Paint short strokes at random, each in the class that clustering gives its first pixel."""
    rng, classes = np.random.default_rng(0), gs.segment(image, "mixture", n_classes=n_classes)
    painter = gs.paint(image, model, names={k: str(k) for k in range(1, n_classes + 1)})

    def stroke(value):
        start = rng.choice(np.argwhere(classes == value))
        painter.stroke(value, [start, start + rng.normal(0, 10, 2)])

    values = [1 + turn % n_classes for turn in range(n_classes + STROKES)]
    return [timed(lambda value=value: stroke(value))[0] for value in values][n_classes:]


def main():
    print_header("model", "classes", "median, s", "slowest, s")
    images = [gs.sample(name) for name in ("astronaut", "camera", "ihc")]
    for name, model in MODELS.items():
        for n_classes in (2,) if name == "forest" else (2, 4):
            seconds = [update_seconds(image, model, n_classes) for image in images]
            print_row(name, n_classes, f"{np.median(seconds):.2f}", f"{np.max(seconds):.2f}")


if __name__ == "__main__":
    main()
