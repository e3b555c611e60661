"""Names come from files and go to a terminal, which would obey the control characters in them."""

import logging


def printable(text: str) -> str:
    """`text` with its control characters spelt out."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class EscapeControls(logging.Filter):
    """Makes this package's log messages `printable`. detectron2's hold colours of their own."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("sgg_d2"):
            record.msg, record.args = printable(record.getMessage()), None
        return True
