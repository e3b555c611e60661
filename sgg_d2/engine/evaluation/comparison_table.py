"""A comparison of runs as plain text, Markdown or LaTeX."""

import re

from tabulate import tabulate

from .comparing import Cell, Table

_TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
_NOTE = "In brackets: the difference from the first run, and its 95% interval over images. A star: that excludes 0."


def format_comparison(table: Table, style: str = "text", *, with_note: bool = True) -> str:
    """`style` is "text", "markdown" or "latex". Names are never read as markup."""
    columns = list(dict.fromkeys(key for cells in table.values() for key in cells))
    rows = [["Run", *(f"{_TASK_NAMES.get(task, task)} {metric}" for task, metric in columns)]]
    rows += [[name, *(_text(cells.get(key)) for key in columns)] for name, cells in table.items()]
    rows = [[" ".join(entry.split()) for entry in row] for row in rows]
    if style == "markdown":
        rows = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", name), *others] for name, *others in rows]
    layout = {"text": "simple", "markdown": "github", "latex": "latex_booktabs"}[style]
    text = tabulate(rows[1:], rows[0], layout, disable_numparse=True)
    if not (with_note and any(cell.interval for cells in table.values() for cell in cells.values())):
        return text
    return text + ("\n% " if style == "latex" else "\n\n") + _NOTE


def _text(cell: Cell | None) -> str:
    if cell is None or cell.difference is None:
        return "" if cell is None else f"{cell.value:.1f}"
    if cell.interval is None:
        return f"{cell.value:.1f} ({cell.difference:+.1f})"
    low, high = cell.interval
    return f"{cell.value:.1f} ({cell.difference:+.1f}; {low:+.1f} to {high:+.1f})" + " *" * (low > 0 or high < 0)
