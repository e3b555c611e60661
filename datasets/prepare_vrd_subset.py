#!/usr/bin/env python
"""Cut the VRD 600/200 subset from the test photographs of Visual Relationship Detection's public download."""

import argparse
import sys
from pathlib import Path

from sgg_d2 import InputError
from sgg_d2.data.formats.vrd_subset import write_subset

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path, help="the folder of the four JSON files and sg_test_images")
    parser.add_argument("output", type=Path, help="a new folder, such as subset/vrd")
    arguments = parser.parse_args()
    try:
        for split, count in write_subset(arguments.download, arguments.output).items():
            print(f"vrd_{split}: {count} images")
    except (InputError, OSError) as error:
        sys.exit(str(error))
