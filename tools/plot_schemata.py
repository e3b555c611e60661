#!/usr/bin/env python
"""Plot a trained Schemata model's object and predicate schemata in two dimensions."""

import argparse
import sys
from pathlib import Path

from sgg_d2 import InputError, Predictor
from sgg_d2.modeling.relations.heads import SchemataHead
from sgg_d2.visualization.schemata_plot import plot_schemata


def main(model: Path, output: Path) -> None:
    predictor = Predictor(model)
    head = predictor.model.roi_heads.relation_branch.head
    if not isinstance(head, SchemataHead):
        raise InputError(f"{model} has no schemata: its head is {type(head).__name__}")
    objects, predicates = (
        layer.weight[:-1].numpy(force=True) for layer in (head.object_schemata, head.predicate_schemata)
    )
    vocabulary = predictor.vocabulary
    plot_schemata(
        {"Objects": (vocabulary.objects, objects), "Predicates": (vocabulary.predicates, predicates)}
    ).savefig(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, type=Path, metavar="DIR", help="a training output folder")
    parser.add_argument("--output", default="schemata.png", type=Path, metavar="FILE", help="a PNG, SVG or PDF file")
    try:
        main(**vars(parser.parse_args()))
    except (InputError, OSError) as error:
        sys.exit(str(error))
