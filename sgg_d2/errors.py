"""The one exception that stands for a user's mistake, and the limits past which input is refused."""

import re

MAX_OBJECTS_PER_IMAGE = 500
MAX_IMAGE_PIXELS = 150_000_000
MAX_ANNOTATION_BYTES = 2 * 1024**3


class InputError(ValueError):
    """A file, config or argument is wrong. The command line prints the message with no traceback."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a command as Ctrl-C does."""


#: Errors that are no fault of the code, so that a traceback would only hide the message.
EXPECTED_ERRORS = (InputError, OSError, FloatingPointError)


def one_line(error: Exception) -> str | None:
    """The message of an expected error, also of one passed on from another process; None for any other."""
    message = str(error)
    # PyTorch passes a worker's error on as the text of its traceback.
    if "Traceback (most recent call last)" in message:
        found = re.search(r"^(?:sgg_d2\.errors\.InputError|OSError|FloatingPointError): (.*)", message, re.M | re.S)
        return found[1].strip() if found else None
    return message if isinstance(error, EXPECTED_ERRORS) else None


def check_object_count(count: int, where: str) -> None:
    """Refuse a graph whose pairs, which grow with the square of `count`, would exhaust memory."""
    if count > MAX_OBJECTS_PER_IMAGE:
        raise InputError(f"{where} has {count} objects; the limit is {MAX_OBJECTS_PER_IMAGE} an image")
