"""A learner's objective, step by step."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.display.axes import axes_or_new
from ..core.errors import InputError
from ..learning.base import BaseLearner
from ..learning.objective import LearningCurve
from ..model.model import Model


def learning_curve(source: Model | BaseLearner | LearningCurve, ax: Axes | None = None) -> Axes:
    """Draw the curve of a fitted `Model` or learner, or a `LearningCurve`; its bound is dashed."""
    curve = source.curve_ if isinstance(source, Model | BaseLearner) else source
    if not isinstance(curve, LearningCurve):
        raise InputError("There is no learning curve to draw. Fit a model that has a learner.")
    ax = axes_or_new(ax)
    steps = np.arange(1, len(curve.objective) + 1)
    (line,) = ax.plot(steps, curve.objective, marker=".", label=curve.measure)
    if curve.lower_bound is not None:
        ax.plot(steps, curve.lower_bound, "--", color=line.get_color(), label="lower bound")
        ax.legend(frameon=False)
    ax.set(xlabel="step", ylabel=f"{curve.measure}, for each node", ylim=(0, None))
    ax.set_title(str(curve), fontsize="medium")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
