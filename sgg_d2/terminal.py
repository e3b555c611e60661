"""What reaches the terminal."""

import logging
import warnings


def printable(text: str) -> str:
    """`text` with its control characters spelt out: names come from files, and a terminal would obey them."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class EscapeControls(logging.Filter):
    """Makes this package's log messages `printable`. detectron2's hold colours of their own."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("sgg_d2"):
            record.msg, record.args = printable(record.getMessage()), None
        return True


def ignore_library_warnings() -> None:
    """None is for users to act on: most are about detectron2's code, and we have our own limit on pixels."""
    for message in (
        "torch.meshgrid: in an upcoming",
        "TypedStorage is deprecated",
        "`torch.jit.script(_method)?` is ",
        "Image size .* decompression bomb",
    ):
        warnings.filterwarnings("ignore", message)
