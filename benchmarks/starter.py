#!/usr/bin/env python
"""The starter model's PredCls recall on a data set's own names, with its photographs and with blanks in their place."""

import argparse

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from sgg_d2 import NamedGraph, Predictor
from sgg_d2.data import load_dataset, read_image
from sgg_d2.evaluation import Scorer

METRICS = ("R@20", "mR@20")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument("settings", nargs=argparse.REMAINDER, metavar="KEY VALUE")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.dataset, with_images=True)
    predictor = Predictor(None, arguments.settings, predicates=dataset.vocabulary.predicates)
    scorers = {name: Scorer(dataset.graphs, dataset.vocabulary) for name in ("photographs", "blanks")}
    for number, truth in enumerate(tqdm(dataset.graphs, disable=None)):
        pixels, labels = read_image(truth.file_name), NamedGraph(truth, dataset.vocabulary).labels()
        for scorer, image in zip(scorers.values(), (pixels, np.full_like(pixels, 128)), strict=True):
            graph = predictor(image, truth.boxes, labels).graph
            graph.classes = truth.classes  # The same names, in the data set's numbering.
            scorer.add(number, graph)
    rows = [[name, *map(scorer.metrics().get, METRICS)] for name, scorer in scorers.items()]
    print(tabulate(rows, ["PredCls with", *METRICS], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
