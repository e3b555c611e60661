#!/usr/bin/env python
"""Turn the NYU Depth v2 downloads in a folder into the data sets nyu_support_train and nyu_support_test."""

import argparse
import sys
from pathlib import Path

from sgg_d2 import InputError
from sgg_d2.data.formats.nyu_source import prepare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="$DETECTRON2_DATASETS/nyu, with the downloads in it")
    try:
        for dataset in prepare(parser.parse_args().folder):
            print(
                f"{len(dataset.graphs)} images, {len(dataset.triples())} relations", *dataset.describe_notes(), sep="\n"
            )
    except (InputError, OSError) as error:
        sys.exit(str(error))
