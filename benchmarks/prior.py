#!/usr/bin/env python
"""Train on 90% of a table's distinct triples, and score the prior on class pairs that training never saw."""

import argparse
import csv
from pathlib import Path

import numpy as np
from tabulate import tabulate

from sgg_d2 import Predictor
from sgg_d2.data import load_triples
from sgg_d2.data.triples import Triples
from sgg_d2.engine import load_config
from sgg_d2.engine.training.launch import Job, run


def count_baselines(
    triples: Triples, rows: np.ndarray, counts: np.ndarray, queries: np.ndarray
) -> dict[str, np.ndarray]:
    """(Q, P) scores that back off to the subject and to the object, in each way that is usual."""
    shape, found = (len(triples.vocabulary.objects), len(triples.vocabulary.predicates)), {}
    for weighting, weights in (("counts", counts), ("distinct triples", np.ones(len(rows)))):
        overall = np.bincount(rows[:, 1], weights, minlength=shape[1]) + 1e-9
        overall /= overall.sum()
        ends = []
        for end in (0, 2):
            table = np.tile(overall, (shape[0], 1))
            np.add.at(table, (rows[:, end], rows[:, 1]), weights)
            ends.append((table / table.sum(axis=1, keepdims=True))[queries[:, end]])
        found[f"mean of P(p|s) and P(p|o), by {weighting}"] = ends[0] + ends[1]
        found[f"P(p|s) P(p|o) / P(p), by {weighting}"] = ends[0] * ends[1] / overall
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a triples file")
    parser.add_argument("--output", type=Path, default=Path("output/prior"), metavar="DIR")
    parser.add_argument("--validate", action="store_true", help="set the tenth aside, and score another one")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE")
    arguments = parser.parse_intermixed_args()
    triples = load_triples(arguments.table)
    objects, predicates = triples.vocabulary.objects, triples.vocabulary.predicates
    tenth = np.random.default_rng(0).permutation(len(triples.rows)) % 10
    kept, held_out = tenth > arguments.validate, triples.rows[tenth == arguments.validate]
    rows, counts = triples.rows[kept], triples.counts[kept]
    seen = set(map(tuple, rows[:, ::2].tolist()))
    queries = np.array([row for row in held_out.tolist() if (row[0], row[2]) not in seen])

    arguments.output.mkdir(parents=True)
    with (table := arguments.output / "train.csv").open("w", newline="", encoding="utf-8") as file:
        named = [(objects[s], predicates[p], objects[o], count) for (s, p, o), count in zip(rows, counts, strict=True)]
        csv.writer(file).writerows([("subject", "predicate", "object", "count"), *named])
    settings = ["DATASETS.TRAIN", str(table), "OUTPUT_DIR", str(arguments.output), *arguments.settings]
    run(Job(cfg=load_config("schemata_triples", settings)))

    predictor = Predictor(arguments.output)
    priors = [predictor.prior(objects[subject], objects[end]) for subject, _, end in queries]
    scores = {"Schemata": np.array([[prior.get(name, 0) for name in predicates] for prior in priors])}
    report = []
    for name, values in (scores | count_baselines(triples, rows, counts, queries)).items():
        ranks = (values >= np.take_along_axis(values, queries[:, 1:2], axis=1)).sum(axis=1)
        report.append([name, 100 * np.mean(ranks == 1), 100 * np.mean(ranks <= 3), 100 * np.mean(1 / ranks)])
    print(tabulate(report, [f"{len(queries)} triples", "Top 1", "Top 3", "MRR"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
