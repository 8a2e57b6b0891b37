"""The bound of TRW-S beside cvxpy's linear program, on 128² with K=4: python -m benchmarks.bounds

HiGHS alone is timed, unless --clarabel is given: then the faster of the two counts.
"""

import sys

import cvxpy
import numpy as np
from skimage import color, data

import graphseg as gs

from .common import geometric_mean, print_header, print_row, race, timed

SIDE, N_LABELS = 128, 4

# The image, the noise added to it, and the strength of the Potts edges.
CASES = [
    ("camera", 0.0, 1.0),
    ("coins", 0.1, 3.0),
    ("astronaut", 0.0, 2.0),
    ("coffee", 0.1, 1.0),
    ("chelsea", 0.0, 2.0),
    ("immunohistochemistry", 0.05, 1.0),
]


def image_costs(name, noise):
    image = getattr(data, name)()
    gray = color.rgb2gray(image) if image.ndim == 3 else image / 255
    step = min(gray.shape) // SIDE
    gray = gray[::step, ::step][:SIDE, :SIDE]
    gray = gray + noise * np.random.default_rng(0).normal(size=gray.shape)
    means = np.quantile(gray, (np.arange(N_LABELS) + 0.5) / N_LABELS)
    return (gray[..., None] - means) ** 2 / (2 * 0.1**2)


def cvxpy_bound(costs, strength, solver="HIGHS"):
    first, second = gs.Grid(costs.shape[:2]).edges.T
    shares = cvxpy.Variable((costs[..., 0].size, costs.shape[-1]), nonneg=True)
    energy = cvxpy.sum(cvxpy.multiply(costs.reshape(shares.shape), shares))
    energy += strength / 2 * cvxpy.sum(cvxpy.abs(shares[first] - shares[second]))
    return cvxpy.Problem(cvxpy.Minimize(energy), [cvxpy.sum(shares, axis=1) == 1]).solve(solver)


def compare(name, noise, strength, solvers):
    costs = image_costs(name, noise)

    def ours(engine):
        return gs.infer(gs.MarkovNetwork.from_arrays(costs, strength=strength), engine)

    seconds, trws = race({"trws": lambda: ours("trws")}, repeats=5)["trws"]
    ilp = ours("ilp")
    peer, bound = min(timed(lambda s=s: cvxpy_bound(costs, strength, s)) for s in solvers)
    print_row(
        f"{name}, noise {noise}, strength {strength}",
        f"{peer:.2f}",
        f"{seconds:.3f}",
        f"{peer / seconds:.0f}×",
        f"{max(1 - trws.lower_bound / bound, 0):.4%}",
        f"{ilp.seconds:.3f}, {ilp.status}",
    )
    return peer / seconds


def main():
    solvers = ["HIGHS", "CLARABEL"] if "--clarabel" in sys.argv else ["HIGHS"]
    print_header("case", "cvxpy, s", "trws, s", "ratio", "bound below cvxpy's", "ilp, s")
    ratios = [compare(*case, solvers) for case in CASES]
    print(
        f"\nThe geometric mean is {geometric_mean(ratios):.0f}×, and the least {min(ratios):.0f}×."
    )


if __name__ == "__main__":
    main()
