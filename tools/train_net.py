#!/usr/bin/env python
"""Train or evaluate a scene graph model. The same program as `sgg-d2 train`."""

import sys

from sgg_d2.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
