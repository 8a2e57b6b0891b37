"""Expansion, swap and ICM beside GCO; colour and edge potentials; the models made of them."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import bkgco
import numpy as np
import tifffile

import graphseg as gs
from graphseg import potentials as P
from graphseg.core.image import as_image

from ..classical import GrabCut
from ..expansion import by_gco, by_graphseg
from . import inputs
from .memory import command
from .table import Job, Row

IMAGES = (16, 16), (256, 256), (810, 810)
SMALLER = (16, 16), (96, 96), (304, 304)
VOLUMES = (8, 8, 8), (40, 40, 40), (86, 86, 86)
SMALLER_VOLUMES = (8, 8, 8), (24, 24, 24), (52, 52, 52)


def whole(values):
    return np.asarray(np.multiply(values, 100) + 0.5, np.int32)


def table_of(n_labels, power, most):
    apart = np.abs(np.subtract.outer(*[np.arange(n_labels, dtype=np.int32)] * 2))
    return np.minimum(apart**power, most)


def on_grid(
    shape,
    engine,
    n_labels,
    neighbours=4,
    strength=0.5,
    signal=1,
    table=None,
):
    costs = whole(inputs.costs(inputs.regions(shape, n_labels), n_labels, signal).clip(0))
    strengths = [whole(strength * w) for w in gs.Grid(shape, neighbours).boundary_weights]
    arrays = costs, table and table_of(n_labels, *table), strengths, neighbours
    return Job(partial(by_graphseg, engine, *arrays), costs, partial(by_gco, engine, *arrays))


def gco_on_edges(engine, costs, edges, strength):
    with bkgco.GCO(*costs.shape, np.int32) as solver:
        solver.set_data_cost(costs)
        solver.set_neighbors(edges.astype(np.int32), strength)
        solver.set_smooth_cost(table_of(costs.shape[1], 1, 1))
        getattr(solver, engine)()
        return solver.get_labeling()


def on_mesh(shape, engine, n_labels, kind="Potts"):
    """GCO takes neither a table for each edge nor infinity, and gets the same costs without."""
    edges, labels = inputs.mesh(shape, n_labels)
    costs = whole(inputs.costs(labels, n_labels).clip(0))
    strength = whole(np.random.default_rng(4).uniform(0.1, 0.6, len(edges)))
    rigid = np.arange(len(edges)) % 20 == 0
    if kind == "infinite":
        term, strength = (
            gs.EdgeTerm(strength=np.where(rigid, np.inf, strength)),
            strength + 10**4 * rigid,
        )
    elif kind == "tables":
        term = gs.EdgeTerm(np.float32(strength[:, None, None] * table_of(n_labels, 1, 1)))
    else:
        term = gs.EdgeTerm(strength=strength)

    def ours():
        network = gs.MarkovNetwork(gs.Graph(len(costs), edges), n_labels)
        return gs.infer(network.add("nodes", gs.NodeTerm(costs)).add("edges", term), engine)

    return Job(ours, costs, partial(gco_on_edges, engine, costs, edges, np.int32(strength)))


def masked(shape, radius):
    costs, mask = (
        whole(inputs.costs(inputs.regions(shape, 4), 4).clip(0)),
        inputs.ball(shape, radius),
    )
    edges = gs.Grid(shape, mask=mask).edges

    def ours():
        return gs.infer(gs.MarkovNetwork.from_arrays(costs, strength=50, mask=mask), "expansion")

    strength = np.full(len(edges), 50, np.int32)
    return Job(ours, peer=lambda: gco_on_edges("expansion", costs[mask], edges, strength))


def picture(shape, n_classes):
    """Give an image, in colour if it is flat; its labels; and marks on a few of its rows."""
    labels = inputs.regions(shape, n_classes, grain=max(shape[0] // 16, 1))
    marks = np.zeros(shape, np.uint8)
    rows = slice(2, None, max(shape[-2] // 8, 4))
    marks[..., rows, :] = labels[..., rows, :] + 1
    in_color = len(shape) == 2
    pixels = inputs.image(labels, 3 if in_color else None)
    return pixels, labels, marks, {"channel_axis": -1} if in_color else {}


def gaussians(pixels, shape):
    from sklearn.mixture import GaussianMixture

    points = pixels.reshape(np.prod(shape), -1).astype(np.float32)
    return (
        GaussianMixture(3, random_state=0).fit(points[:: len(points) // 6000 + 1]).predict(points)
    )


def walker(pixels, marks):
    from skimage.segmentation import random_walker

    return random_walker(pixels / 255, marks, mode="cg_j")


def model(shape, name, n_classes=2):
    pixels, _, marks, options = picture(shape, n_classes)
    if name == "mixture":
        return Job(
            partial(gs.segment, pixels, name, **options), peer=partial(gaussians, pixels, shape)
        )
    peer = partial(GrabCut(marks).predict, pixels) if options else partial(walker, pixels, marks)
    return Job(partial(gs.segment, pixels, name, scribbles=marks, **options), pixels, peer)


def by_command(shape, name):
    (pixels, _, marks, options), folder = picture(shape, 3), TemporaryDirectory()
    image, painted = Path(folder.name, "image.tif"), Path(folder.name, "marks.tif")
    tifffile.imwrite(image, pixels, photometric="rgb" if options else "minisblack")
    tifffile.imwrite(painted, marks, photometric="minisblack")
    line = ["segment", image, "-m", name, *([] if name == "mixture" else ["--scribbles", painted])]

    def run():
        with TemporaryDirectory(dir=folder.name) as out:
            command(*line, "-o", Path(out, "labels.tif"))

    return Job(run, pixels)


def potential(shape, make, neighbours=None, n_labels=4):
    """Make a potential, with what it learns, and then its term."""
    pixels, labels, marks, options = picture(shape, n_labels)
    scores, grid = inputs.costs(labels, n_labels).clip(0), gs.Grid(shape, neighbours)

    def term():
        image = as_image(pixels, **options)
        return make(image, labels, marks, scores).term(grid, image, n_labels)

    return Job(term, scores)


def prepared(kind):
    def make(image, labels, marks, scores):
        return kind().prepare(image, P.Hints(scores.shape[-1], np.int32(marks) - 1))

    return make


def moves(name, engine, n_labels, shapes=IMAGES, where=on_grid, **options):
    prepare = partial(where, engine=engine, n_labels=n_labels, **options)
    return Row(
        f"`{engine}`, K={n_labels}{name and ', '}{name}", prepare, shapes, engine != "icm" and "GCO"
    )


def term(name, make, shapes=((16, 16), (512, 512), (1620, 1620)), **options):
    return Row(name, partial(potential, make=make, **options), shapes)


ROWS = [
    moves("", "expansion", 3),
    moves("", "expansion", 16),
    moves("", "expansion", 64, SMALLER),
    moves("8 neighbours", "expansion", 4, neighbours=8),
    moves("6 neighbours", "expansion", 4, VOLUMES, neighbours=6),
    moves("26 neighbours", "expansion", 4, SMALLER_VOLUMES, neighbours=26),
    moves("flat costs", "expansion", 4, SMALLER, signal=0),
    moves("very strong", "expansion", 4, SMALLER, strength=20),
    moves("truncated linear", "expansion", 16, SMALLER, strength=0.2, table=(1, 4)),
    Row("`expansion`, K=4, mask of 64%", partial(masked, radius=0.45), IMAGES, "GCO"),
    Row("`expansion`, K=4, mask of 3%", partial(masked, radius=0.1), IMAGES, "GCO"),
    moves("mesh", "expansion", 2, where=on_mesh),
    moves("mesh", "expansion", 4, SMALLER, on_mesh),
    moves("mesh", "expansion", 32, SMALLER, on_mesh),
    moves("mesh, a table an edge", "expansion", 8, SMALLER, on_mesh, kind="tables"),
    moves("mesh, infinite edges", "expansion", 8, SMALLER, on_mesh, kind="infinite"),
    moves("", "swap", 4),
    moves("truncated square", "swap", 64, SMALLER, strength=0.1, table=(2, 7)),
    moves("mesh", "swap", 16, SMALLER, on_mesh),
    moves("", "icm", 4),
    moves("", "icm", 64, SMALLER),
    moves("26 neighbours", "icm", 4, VOLUMES, neighbours=26),
    moves("mesh", "icm", 4, SMALLER, on_mesh),
    term("`ContrastPotts`, 8 neighbours", lambda *_: P.ContrastPotts(), neighbours=8),
    term("`ContrastPotts`, 26 neighbours", lambda *_: P.ContrastPotts(), VOLUMES, neighbours=26),
    term("`Scribbles`", lambda image, labels, marks, scores: P.Scribbles(marks)),
    term("`Probabilities`", lambda *given: P.Probabilities(given[-1])),
    term("`Probabilities`, logits", lambda *given: P.Probabilities(given[-1], logits=True)),
    term("`ColorGMM`, trained", lambda image, labels, *_: P.ColorGMM().fit([image], [labels])),
    term("`ColorGMM`, clustering", lambda *_: P.ColorGMM()),
    term("`Geodesic`", prepared(P.Geodesic)),
    Row("model `mixture`", partial(model, name="mixture", n_classes=3), peer="GaussianMixture"),
    Row(
        "model `mixture`, 3D",
        partial(model, name="mixture", n_classes=3),
        VOLUMES,
        "GaussianMixture",
    ),
    Row("model `scribbles`", partial(model, name="scribbles"), IMAGES, "grabCut"),
    Row("model `scribbles`, 3D", partial(model, name="scribbles"), VOLUMES, "random_walker"),
    Row("model `lookalikes`", partial(model, name="lookalikes"), IMAGES, "grabCut"),
    Row(
        "model `lookalikes`, 3D, 4 classes",
        partial(model, name="lookalikes", n_classes=4),
        VOLUMES,
        "random_walker",
    ),
    Row("command, `mixture`", partial(by_command, name="mixture")),
    Row("command, `scribbles`", partial(by_command, name="scribbles")),
    Row("command, `lookalikes`, 3D", partial(by_command, name="lookalikes"), VOLUMES),
]
