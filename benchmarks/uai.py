"""The engines on networks of the UAI 2014 competition: python -m benchmarks.uai auto|map|mar

auto: each network, with 10 seconds. map and mar: the main engines on every family,
or those whose names follow.
"""

import csv
import sys
from collections import defaultdict

import numpy as np

import graphseg as gs
from graphseg.inference.dispatch import as_engine

from .common import data_folder, mean_and_error, print_header, print_row

# The listed energies have six decimals.
LISTED_TO = 1e-5
MAP_SECONDS = 0.25
FOR_MAP = "auto", "expansion", "qpbo", "icm", "lns", "gibbs", "ilp", "trws", "bp", "meanfield"
FOR_MARGINALS = "auto", "gibbs", "metropolis", "swendsen-wang", "bp", "meanfield"


def instances():
    """Give each network's name, the network, its best known energy, and if that is proved."""
    folder = data_folder("uai")
    with (folder / "answers.csv").open() as table:
        for row in csv.DictReader(table):
            network = gs.read_uai(folder / f"{row['instance']}.uai")
            yield row["instance"], network, float(row["best_energy"]), row["proved"] == "yes"


def families(track=""):
    grouped = defaultdict(list)
    for instance in instances():
        if instance[0].startswith(track):
            grouped[instance[0].rpartition("_")[0]].append(instance)
    return grouped


def check_bounds(name, result, best):
    if any((step.lower_bound or -np.inf) > best + LISTED_TO for step in result.trace):
        sys.exit(f"A bound of {result.engine} exceeds the best known energy of {name}.")


def report_auto():
    print_header("family", "best known energy", "proved here", "longest, s")
    found = []
    for title, family in families().items():
        results = [gs.infer(network, time_limit=10) for _, network, *_ in family]
        reached = 0
        for (name, _, best, proved), result in zip(family, results, strict=True):
            check_bounds(name, result, best)
            reached += result.energy < best + LISTED_TO
            found += [result.energy < best + LISTED_TO] * proved
        optimal = sum(result.status == "optimal" for result in results)
        longest = f"{max(result.seconds for result in results):.2f}"
        print_row(title, f"{reached}/{len(family)}", f"{optimal}/{len(family)}", longest)
    print(f"\nThe optimum was found on {sum(found)} of the {len(found)} where one is known.")
    print("No bound exceeded a known energy.")


def map_cell(engine, family):
    """Give how many networks got their best known energy, and the worst excess of the rest."""
    excess = []
    for name, network, best, _ in family:
        if engine.supports(network):
            result = engine.run(network)
            check_bounds(name, result, best)
            excess.append(result.energy - best)
    if not excess:
        return "refused"
    worst = f", +{max(excess):.3g}" if max(excess) > LISTED_TO else ""
    return f"{sum(e <= LISTED_TO for e in excess)}/{len(excess)}{worst}"


def marginal_error(name, marginals, folder="uai"):
    numbers = iter((data_folder(folder) / f"{name}.uai.MAR").read_text().split()[2:])
    true = [[float(next(numbers)) for _ in range(int(next(numbers)))] for _ in marginals]
    errors = (
        np.abs(ours[: len(theirs)] - theirs) for ours, theirs in zip(marginals, true, strict=True)
    )
    return np.concatenate(list(errors)).mean()


def mar_cell(engine, family):
    """Give the mean absolute error of the marginals, and how many runs said that they failed."""
    runs = {name: engine.run(net) for name, net, *_ in family if engine.supports(net)}
    if not runs:
        return "refused"
    errors = [marginal_error(name, result.marginals) for name, result in runs.items()]
    figure = mean_and_error(errors, 4) if len(errors) > 1 else f"{errors[0]:.4f}"
    unsettled = sum(result.status == "not_converged" for result in runs.values())
    refused = len(family) - len(runs)
    return figure + f", {unsettled} n" * (unsettled > 0) + f", {refused} r" * (refused > 0)


def report_engines(task, cell, grouped, names, **options):
    print_header("engine", *(f"{name} ({len(family)})" for name, family in grouped.items()))
    for name in names:
        engine = as_engine(name, task=task, **options)
        if task in engine.tasks:
            print_row(name, *(cell(engine, family) for family in grouped.values()))


def main(report="auto", *names):
    if report == "auto":
        report_auto()
    elif report == "map":
        report_engines("map", map_cell, families(), names or FOR_MAP, time_limit=MAP_SECONDS)
    else:
        report_engines("mar", mar_cell, families("mar"), names or FOR_MARGINALS)


if __name__ == "__main__":
    main(*sys.argv[1:])
