"""Draw the README's picture of four jobs: python docs/images/jobs.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data, draw

import graphseg as gs


def tissue(before, after):
    image = gs.sample("ihc")
    found = gs.load_model("robust").run(image)
    before.imshow(image.data)
    # Each class in its own mean colour, so that the picture needs no legend.
    colors = [image.data[found.labels == value].mean(axis=0) for value in found.classes]
    after.imshow(np.uint8(colors)[np.searchsorted(found.classes, found.labels)])
    return "Tissue classes", "with no labels or settings"


def objects(before, after):
    image = gs.sample("gravel").data[:200, :200]
    found = gs.load_model("cells").run(image)
    before.imshow(image, cmap="gray")
    gs.plot.overlay(image, found.instances, after, alpha=0.55)
    return "Touching objects", "cells, nuclei or grains"


def cut_out(before, after):
    image = gs.sample("coffee").data[:, 90:490]
    marks = np.zeros(image.shape[:2], int)
    strokes = {
        1: [
            [(15, 10), (120, 12)],
            [(10, 330), (60, 385), (110, 390)],
            [(390, 390), (392, 150), (385, 50), (335, 8)],
        ],
        2: [[(60, 130), (130, 200), (240, 200), (290, 250)], [(150, 40), (290, 70), (350, 170)]],
    }
    for value, lines in strokes.items():
        for line in lines:
            for point in np.concatenate(
                [np.linspace(*line[i : i + 2]) for i in range(len(line) - 1)]
            ):
                marks[draw.disk(point, 5, shape=marks.shape)] = value
    labels = gs.segment(image, scribbles=marks, channel_axis=-1)
    before.imshow(np.choose(marks[..., None], [image, (0, 110, 255), (255, 230, 0)]))
    after.imshow(np.where(labels[..., None] == 2, image, 255))
    return "A cut-out", "from a few strokes"


def stereo(before, after):
    left, right = data.stereo_motorcycle()[:2]
    shifts, shown = np.arange(4, 62), np.s_[:, 130:630]

    def census(view):
        windows = sliding_window_view(np.pad(view.mean(axis=-1), 2, "edge"), (5, 5))
        return (windows > windows[..., 2:3, 2:3]).reshape(*view.shape[:2], -1)

    ours, theirs = census(left), census(right)
    costs = np.stack([(ours != np.roll(theirs, d, axis=1))[shown].sum(-1) for d in shifts], -1)
    table = np.minimum(np.abs(shifts[:, None] - shifts), 6)
    result = gs.infer(gs.MarkovNetwork.from_arrays(costs, table, strength=3), "expansion")
    before.imshow(left[shown])
    after.imshow(result.labels, cmap="magma")
    return "Stereo depth", "from costs of your own"


if __name__ == "__main__":
    figure, axes = plt.subplots(2, 4, figsize=(10, 5.6), layout="constrained")
    for job, (before, after) in zip((tissue, objects, cut_out, stereo), axes.T, strict=True):
        name, how = job(before, after)
        before.set_title(name, fontweight="bold", pad=22)
        before.text(0.5, 1.03, how, ha="center", transform=before.transAxes)
    for panel in axes.flat:
        panel.set_axis_off()
    figure.savefig(Path(__file__).with_name("jobs.jpg"), dpi=110, pil_kwargs={"quality": 88})
