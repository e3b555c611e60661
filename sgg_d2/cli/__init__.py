"""The `sgg-d2` command. These modules parse arguments and print; the work is done elsewhere."""

import argparse
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..errors import Terminated, one_line
from ..terminal import EscapeControls, ignore_library_warnings, printable
from . import compare, data, evaluate, export, import_detector, predict, prior, train


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="sgg-d2", description="Scene graph generation with detectron2.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (predict, train, evaluate, compare, data, export, import_detector, prior):
        module.add_parser(commands)
    arguments = parser.parse_args(argv)
    handler = logging.StreamHandler()
    handler.addFilter(EscapeControls())
    logging.basicConfig(format="%(message)s", handlers=[handler])
    ignore_library_warnings()
    try:
        with _sigterm_as_interrupt():
            return arguments.run(arguments) or 0
    except BrokenPipeError:
        return 141  # The reader has had enough, as in `sgg-d2 ... | head`.
    except Exception as error:
        if (message := one_line(error)) is None:
            raise
        print(printable(f"sgg-d2: {message}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("sgg-d2: interrupted", file=sys.stderr)
        return 143 if isinstance(stop, Terminated) else 130


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
