"""`python -m sgg_d2`, the form that torchrun starts."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
