"""The one exception that stands for a user's mistake, and the limits past which input is refused."""

MAX_OBJECTS_PER_IMAGE = 500
MAX_IMAGE_PIXELS = 150_000_000
MAX_ANNOTATION_BYTES = 2 * 1024**3


class InputError(ValueError):
    """A file, config or argument is wrong. The command line prints the message with no traceback."""


def check_object_count(count: int, where: str) -> None:
    """Refuse a graph whose pairs, which grow with the square of `count`, would exhaust memory."""
    if count > MAX_OBJECTS_PER_IMAGE:
        raise InputError(f"{where} has {count} objects; the limit is {MAX_OBJECTS_PER_IMAGE} an image")
