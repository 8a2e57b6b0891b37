"""All posteriors of classic Bayesian networks: python -m benchmarks.bayesian_networks [NAME...]

Each time includes building the engine from a model in memory: for graphseg, from pgmpy's.
"""

import csv
import sys
import warnings
from functools import partial

import numpy as np
import pyagrum

import graphseg as gs

from .common import data_folder, figure, geometric_mean, print_header, print_row, race

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

NAMES = ("asia", "child", "insurance", "alarm", "hailfinder", "hepar2", "win95pts", "andes")


def one_query_each(inference, model, hidden, evidence):
    ask = inference(model)
    return [ask.query([name], evidence, show_progress=False).values for name in hidden]


def as_pyagrum(model):
    """Copy the tables, with states by number: pyAgrum's reader refuses some of the files."""
    network = pyagrum.BayesNet()
    for name, states in model.states.items():
        network.add(name, len(states))
    network.addArcs([(parent, cpd.variable) for cpd in model.cpds for parent in cpd.variables[1:]])
    for cpd in model.cpds:
        network.cpt(cpd.variable)[:] = cpd.values.T.copy()
    return network


def lazy_propagation(network, hidden, evidence):
    engine = pyagrum.LazyPropagation(network)
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in hidden]


def measure(name):
    """Give each library's seconds, and the largest difference from pgmpy's posteriors."""
    folder = data_folder("bayesian_networks")
    model = BIFReader(folder / f"{name}.bif").get_model()
    with (folder / "evidence.csv").open() as table:
        evidence = {v: state for network, v, state in csv.reader(table) if network == name}
    hidden = [variable for variable in model.nodes if variable not in evidence]
    numbered = {v: model.states[v].index(state) for v, state in evidence.items()}
    quick = {
        "graphseg": partial(one_query_each, gs.PgmpyInference, model, hidden, evidence),
        "pyAgrum": partial(lazy_propagation, as_pyagrum(model), hidden, numbered),
    }
    slow = {"pgmpy": partial(one_query_each, VariableElimination, model, hidden, evidence)}
    runs = race(quick, repeats=9) | race(slow, repeats=1 if len(model) > 100 else 3)
    posteriors = {library: np.concatenate(found) for library, (_, found) in runs.items()}
    errors = {library: abs(own - posteriors["pgmpy"]).max() for library, own in posteriors.items()}
    if max(errors.values()) > 1e-6:
        sys.exit(f"The posteriors of {name} differ: {errors}")
    return len(model), {library: seconds for library, (seconds, _) in runs.items()}, errors


def main(names):
    print_header("network", "variables", "ms", "× pgmpy", "× pyAgrum", "largest difference")
    ratios = []
    for name in names:
        size, seconds, errors = measure(name)
        ratios.append([seconds[peer] / seconds["graphseg"] for peer in ("pgmpy", "pyAgrum")])
        times = map(figure, [1000 * seconds["graphseg"], *ratios[-1]])
        print_row(name, size, *times, f"{errors['graphseg']:.0e}")
    means = (figure(geometric_mean(column)) for column in zip(*ratios, strict=True))
    print_row("geometric mean", "", "", *means, "")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
