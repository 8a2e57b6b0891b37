"""Time the ready models beside the classical pipelines that they beat.

    python -m benchmarks.ready_speed [CASE...]

Each labels one image of a data set, and the same enlarged or repeated to 8 or 9 times its size.
"""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import graphseg as gs

from . import classical
from .common import data_folder, print_header, print_row, race, timed
from .survey.memory import command, with_peak


class Case(NamedTuple):
    """A model and its peer, ready to label an image. ``extra`` holds any scribbles or mask."""

    model: gs.Model
    peer: Any
    image: np.ndarray
    extra: dict = {}  # noqa: RUF012

    @property
    def is_rgb(self):
        return self.image.shape[-1] == 3


def read(folder, *names):
    return [gs.read_image(data_folder(folder) / name).data for name in names]


def enlarged(array, factor, ndim=2):
    """Enlarge labels by their nearest pixel."""
    return array[np.ix_(*(np.arange(n * factor) // factor for n in array.shape[:ndim]))]


def interpolated(image, factor, ndim=2):
    from scipy.ndimage import zoom

    return zoom(image, [factor] * ndim + [1] * (image.ndim - ndim), order=1)


def photograph():
    image, marks = read("grabcut50", "images/106024.jpg", "scribbles1/106024.png")
    for factor in 1, 3:
        large = enlarged(marks, factor)
        model, peer = gs.load_model("scribbles"), classical.GrabCut(large)
        yield Case(model, peer, interpolated(image, factor), {"scribbles": large})


def organ():
    names = (f"test/ct_spleen_axial_{kind}.nii.gz" for kind in ("image", "marks"))
    volume, marks = read("organs_totalseg", *names)
    for factor in 1, 2:
        large = enlarged(marks, factor, 3)
        model, peer = gs.load_model("scribbles"), classical.RandomWalker(large)
        yield Case(model, peer, interpolated(volume, factor, 3), {"scribbles": large})


def repeated(recipe, peer, images, labels, new):
    model = gs.load_model(recipe).set_params(learner=None).fit(images, labels, ignore=0)
    peer.fit(images, labels)
    for count in 1, 3:
        yield Case(model, peer, np.tile(new, (count, count)))


def membranes():
    folder = data_folder("pixels_isbi2012")
    image, marks = read("pixels_isbi2012", "train/z00_image.tif", "train/z00_marks.tif")
    new = gs.read_image(min(folder.glob("test/*_image.tif"))).data
    return repeated("pixels", classical.Forest(), [image], [marks], new)


def triple(folder, *stems):
    return (read(folder, *(f"{kind}/{s}.png" for s in stems)) for kind in ("images", "labels"))


def mosaic():
    images, labels = triple(
        "texture_brodatz", *(f"mosaic_03_{s}" for s in ("train_a", "train_b", "test"))
    )
    return repeated("texture", classical.GaborForest(50), images[:2], labels[:2], images[2])


def sections(folder, *stems):
    """Give the images and labels at both sizes, each time with `atlas` trained on two of them."""
    images, labels = triple(folder, *stems)
    for factor in 1, 3:
        large, drawn = (
            [interpolated(x, factor) for x in images],
            [enlarged(a, factor) for a in labels],
        )
        model = gs.load_model("atlas").set_params(learner=None).fit(large[:2], drawn[:2], ignore=0)
        yield model, large, drawn


def template():
    stems = (f"coronal_{number}" for number in (124, 136, 130))
    for model, images, labels in sections("mouse_allen_ccf", *stems):
        yield Case(model, classical.RegisteredForest(50).fit(images[:2], labels[:2]), images[2])


def stain():
    for model, images, labels in sections("sections_glta", "s044", "s054", "s049"):
        mask = labels[2] > 0
        yield Case(model, classical.Interpolation(labels[:2], mask), images[2], {"mask": mask})


CASES = {
    photograph: ("`scribbles`", "grabCut"),
    organ: ("`scribbles`", "random walker"),
    membranes: ("`pixels`", "forest"),
    mosaic: ("`texture`", "Gabor forest, Potts"),
    template: ("`atlas`", "optical flow, forest"),
    stain: ("`atlas`", "interpolated labels"),
}


def by_call(case, repeats):
    image = gs.Image(case.image, channel_axis=-1 if case.is_rgb else None)
    own = partial(case.model.predict, image, **case.extra)
    times = race({"own": own, "peer": partial(case.peer.predict, case.image)}, repeats)
    return times["own"][0], times["peer"][0]


def by_command(case, folder):
    """Give the seconds of both commands, from files to a file, and the peak memory of ours."""
    image, model, peer, output = (folder / n for n in ("in.npy", "m.gseg", "m.pickle", "out.npy"))
    np.save(image, case.image)
    case.model.save(model, overwrite=True)
    peer.write_bytes(pickle.dumps(case.peer))
    line = ["segment", image, "-m", model, "-o", output, "--overwrite"]
    line += ["--axes", "YXS" if case.is_rgb else "ZYX"[-case.image.ndim :]]
    for option, array in case.extra.items():
        np.save(path := folder / f"{option}.npy", array)
        line += [f"--{option}", path]
    (own, _), peak = with_peak(partial(timed, partial(command, *line)))
    script = [sys.executable, "-m", "benchmarks.classical", peer, image, output]
    return own, timed(partial(subprocess.run, script, check=True))[0], peak


def main(names):
    print_header("model", "against", "image", "call, s", "ratio", "command, s", "ratio", "peak, MB")
    for make, titles in CASES.items():
        for size, case in enumerate(make() if make.__name__ in names or not names else ()):
            own, theirs = by_call(case, repeats=1 if size else 2)
            with TemporaryDirectory() as folder:
                own_line, their_line, peak = by_command(case, Path(folder))
            print_row(
                *titles,
                "×".join(map(str, case.image.shape)),
                *(f"{own:.2f}", f"{theirs / own:.2f}×"),
                *(f"{own_line:.2f}", f"{their_line / own_line:.2f}×", f"{peak / 1e6:.0f}"),
            )


if __name__ == "__main__":
    main(sys.argv[1:])
