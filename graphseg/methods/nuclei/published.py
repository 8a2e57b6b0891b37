"""The steps of Wicklein's pipeline (2006) that follow the classifier: smooth, cut and number."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.checks import check_count, check_number
from ...inference.dispatch import as_engine, infer
from ...network.grid import Grid
from ...network.network import MarkovNetwork
from ...network.terms import NodeTerm
from ...objects.labelling import Labelling, with_instances
from ...objects.step import BaseStep
from ...potentials.smoothness import Potts
from .necks import neck_cuts


@dataclass
class Smooth(BaseStep):
    """Smooth the labels with an Ising model, or with Potts's if there are more than two.

    It minimises ``Σ_i [y_i ≠ x_i] + beta · Σ_ij [y_i ≠ y_j]`` over y, where x are the given labels.

    Parameters
    ----------
    beta : float
        The cost of unequal neighbours, where changing a pixel's label costs 1. Features narrower
        than ``2 · beta`` pixels vanish.
    engine : str
        What finds the labels. The paper's is ``"gibbs"``.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.
    """

    beta: float = 0.9
    engine: str = "auto"

    def __post_init__(self) -> None:
        check_number(self.beta, "beta", 0)
        as_engine(self.engine)

    def apply(self, labelling: Labelling) -> Labelling:
        image, n_labels = labelling.image, len(labelling.classes)
        changed = labelling.labels[..., None] != np.arange(n_labels)
        network = MarkovNetwork(Grid(image.shape, None, image.spacing, image.mask), n_labels)
        network.add("labels", NodeTerm(changed.astype(np.float32)))
        network.add("smooth", Potts(), weight=self.beta)
        return replace(labelling, labels=infer(network, self.engine, init=labelling.labels).labels)


@dataclass
class CutNecks(BaseStep):
    """Cut the foreground, which is every label but the first, along its `neck_cuts`.

    Parameters
    ----------
    radius : float, optional
        The scale at which necks are found, as for `concave_points`.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.
    """

    radius: float | None = None

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 500)

    @property
    def local(self) -> bool:  # type: ignore[override]
        """Whether it can work tile by tile, which it cannot while each would find its own scale."""
        return self.radius is not None

    def apply(self, labelling: Labelling) -> Labelling:
        cuts = neck_cuts(labelling.labels > 0, self.radius, spacing=labelling.image.spacing)
        return replace(labelling, labels=labelling.labels * ~(cuts & (labelling.labels > 0)))


@dataclass
class Components(BaseStep):
    """Number the foreground's face-connected components. Each takes its commonest class.

    Parameters
    ----------
    least : int
        Parts of fewer pixels are dropped.
    """

    least: int = 1

    def __post_init__(self) -> None:
        check_count(self.least, "least")

    def apply(self, labelling: Labelling) -> Labelling:
        from scipy.ndimage import label

        parts = label(labelling.labels > 0)[0]
        kept = np.bincount(parts.ravel()) >= self.least
        kept[0] = False
        return with_instances(labelling, (np.cumsum(kept, dtype=np.int32) * kept)[parts])
