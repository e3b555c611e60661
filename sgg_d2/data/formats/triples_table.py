"""Triples in a CSV or TSV file: subject, predicate, object and an optional count."""

import contextlib
import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import read_text
from ...structures import Vocabulary
from ...structures.vocabulary import distinct_names, match_names, name_key
from ..triples import Triples

SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = ("subject", "predicate", "object", "count")
_DELIMITERS = ",\t;|"
_ROWS_SEARCHED = 200
_NOT_A_COUNT = r"(^|\W)(id|idx|index|row|line|year|date|page|frame|image)\W*$|^\W*$|^unnamed"
# What other programs call the middle column.
_PREDICATE_HEADERS = ("predicate", "pred", "p", "relation", "relationship", "rel", "r", "property", "verb", "edge")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    columns: list[int]
    width: int
    header_line: int = 0


def read(path: Path) -> Triples:
    text = read_text(path)
    layout = _find_layout(path, text)
    counts: dict[tuple[str, str, str], float] = defaultdict(float)
    lines = []
    for line, cells in _rows(path, text, layout.delimiter):
        if line <= layout.header_line:
            continue
        if len(cells) > layout.width:
            raise InputError(f"{path}, line {line}: {len(cells)} columns, where {layout.width} are expected")
        values = [cells[column] if column < len(cells) else "" for column in layout.columns]
        if layout.header_line and tuple(map(name_key, values[:3])) == _COLUMNS[:3]:
            continue  # The header again, where two files were joined.
        for name, value in zip(_COLUMNS, values, strict=False):
            if not name_key(value):
                raise InputError(f"{path}, line {line}: the {name} is missing")
        count = _parse_count(values[3], f"{path}, line {line}") if len(values) == 4 else 1
        counts[values[0], values[1], values[2]] += count
        lines.append(line)
    if not (counts := {triple: count for triple, count in counts.items() if count}):
        raise InputError(f"{path}, line {layout.header_line + 1}: there is no triple with a count above 0")

    subjects, predicates, objects = zip(*counts, strict=True)
    object_names, predicate_names = (
        tuple(sorted(distinct_names(names), key=name_key)) for names in (subjects + objects, predicates)
    )
    columns = ((subjects, object_names), (predicates, predicate_names), (objects, object_names))
    return Triples(
        source=f"{path}, lines {lines[0]} to {lines[-1]}",
        vocabulary=Vocabulary(object_names, predicate_names),
        rows=np.column_stack([match_names(*column) for column in columns]),
        counts=np.array(list(counts.values()), dtype=np.float64),
    )


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Each row that isn't blank, with its line number and without its empty last cells."""
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _has_lone_quote(text) else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    try:
        line = 1
        for row in reader:
            if reader.line_num > line and any("\n" in cell.strip() and delimiter in cell for cell in row):
                raise InputError(f"{path}, line {line}: a quotation mark is not closed")
            if quoting == csv.QUOTE_NONE:
                row = [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in row]
            cells = [" ".join(cell.split()) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _has_lone_quote(text: str) -> bool:
    """Most programs write tabs with no quoting, so that a quotation mark in such a file is only a character."""
    try:
        rows = csv.reader(io.StringIO(text, newline=None), delimiter="\t", strict=True, skipinitialspace=True)
        return any("\n" in cell and "\t" in cell for row in rows for cell in row)
    except csv.Error:
        return True


def _opening(path: Path, text: str, delimiter: str) -> list[Row]:
    """The first rows, up to any fault: it may come only from trying the wrong delimiter."""
    rows: list[Row] = []
    with contextlib.suppress(InputError):
        for row in itertools.islice(_rows(path, text, delimiter), _ROWS_SEARCHED):
            rows.append(row)
    return rows


def _find_layout(path: Path, text: str) -> _Layout:
    openings = {delimiter: _opening(path, text, delimiter) for delimiter in _DELIMITERS}
    for delimiter, rows in openings.items():
        for line, cells in rows:
            names = [name_key(cell) for cell in cells]
            if set(_COLUMNS[:3]) <= set(names):
                if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: two columns are named {repeated[0]}")
                _check_for_misnamed_count(path, names, line, [cells for number, cells in rows if number > line])
                columns = [names.index(name) for name in _COLUMNS if name in names]
                return _Layout(delimiter, columns, len(names), line)
    for delimiter, rows in openings.items():
        if rows and _starts_with_a_triple(rows):
            return _Layout(delimiter, list(range(len(rows[0][1]))), len(rows[0][1]))
    line = next((rows[0][0] for rows in openings.values() if rows), 1)
    raise InputError(f"{path}, line {line}: expected a header with the columns subject, predicate, object[, count]")


def _check_for_misnamed_count(path: Path, names: list[str], header_line: int, rows: list[list[str]]) -> None:
    """Ignoring a column of counts under another name would silently weigh every triple alike."""
    for column, name in enumerate(names):
        if "count" in names or name in _COLUMNS or re.search(_NOT_A_COUNT, name):
            continue
        values = [cells[column] for cells in rows if column < len(cells) and cells[column]]
        if 2 * sum(bool(re.fullmatch(r"\d[\d .,']*([eE]\+?\d+)?", value)) for value in values) > len(values):
            raise InputError(f'{path}, line {header_line}: is "{name}" the count? Name it count, or remove it')


def _starts_with_a_triple(rows: list[Row]) -> bool:
    """With no header, the first row must show that it is data: by its count, or by a name that recurs."""
    first = rows[0][1]
    if len(first) > 1 and name_key(first[1]) in _PREDICATE_HEADERS:
        return False
    if len(first) == 4:
        return bool(re.fullmatch(r"-?[\d.,]+", first[3]))
    return len(first) == 3 and not first[2].isdecimal() and any(set(first) & set(cells) for _, cells in rows[1:])


def _parse_count(cell: str, where: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise InputError(f"{where}: the count {cell} may be a decimal or thousands; write it with no separator")
    digits = (
        re.sub(r"[ ,.']", "", cell)
        if re.fullmatch(r"\d{1,3}([ ,.'])\d{3}(\1\d{3})*", cell) and cell[0] != "0"
        else cell
    )
    try:
        count = float(digits.replace(",", "."))
    except ValueError:
        raise InputError(f"{where}: the count {cell!r} is not a number") from None
    if not 0 <= count < 1e15:
        raise InputError(f"{where}: the count {cell} is " + ("negative" if count < 0 else "not a usable number"))
    return count
