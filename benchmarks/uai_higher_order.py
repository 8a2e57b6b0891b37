"""auto on factor graphs of the UAI 2014 competition: python -m benchmarks.uai_higher_order map|mar

map: the best labelling in 10 seconds, beside toulbar2's in as many. mar: the marginals in 10
seconds, against the published ones. Further words pick the networks whose names hold them.
"""

import csv
import sys
from collections import Counter, defaultdict

import numpy as np

import graphseg as gs

from .common import data_folder, mean_and_error, print_header, print_row
from .uai import LISTED_TO, check_bounds, marginal_error

FOLDER = "uai_higher_order"


def load(name):
    evidence = data_folder(FOLDER) / f"{name}.uai.evid"
    return gs.read_uai(evidence.with_suffix(""), evidence if evidence.exists() else None)


def families(words):
    """Give the rows of the listed answers, by family."""
    grouped = defaultdict(list)
    with (data_folder(FOLDER) / "answers.csv").open() as table:
        for row in csv.DictReader(table):
            if not words or any(word in row["instance"] for word in words):
                grouped[row["instance"].split("_")[1]].append(row)
    return grouped


def report_map(words):
    print_header("family", "as low as toulbar2", "lower", "proved", "by toulbar2", "longest, s")
    rows = {}
    for family, listed in families(words).items():
        rows[family] = []
        for row in listed:
            result = gs.infer(load(row["instance"]), time_limit=10)
            check_bounds(row["instance"], result, float(row["best_energy"]))
            excess = result.energy - float(row["toulbar2_10s_energy"])
            proofs = result.status == "optimal", row["proved_in_10s"] == "yes"
            rows[family].append((excess < LISTED_TO, excess < -LISTED_TO, *proofs, result.seconds))
    rows["all"] = [row for family in rows.values() for row in family]
    for family, found in rows.items():
        *counts, seconds = np.transpose(found)
        print_row(family, *(f"{c.sum():.0f}/{len(c)}" for c in counts), f"{seconds.max():.2f}")
    print("\nNo bound exceeded a known energy.")


def report_mar(words):
    print_header("family", "mean error", "engines")
    for family, listed in families(words).items():
        names = [row["instance"] for row in listed if row["instance"].startswith("mar")]
        results = [gs.infer(load(name), task="mar", time_limit=10) for name in names]
        errors = [
            marginal_error(name, result.marginals, FOLDER)
            for name, result in zip(names, results, strict=True)
        ]
        if errors:
            varies = np.ptp(errors) > 1e-4
            figure = mean_and_error(errors, 4) if varies else f"{np.mean(errors):.2g}"
            engines = Counter(f"{result.engine} ({result.status})" for result in results)
            print_row(family, figure, ", ".join(f"{n} {name}" for name, n in engines.items()))


def main(report="map", *words):
    (report_map if report == "map" else report_mar)(words)


if __name__ == "__main__":
    main(*sys.argv[1:])
