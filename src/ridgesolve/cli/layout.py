"""Where the table lies in a text file, and how its numbers are written, judged from its top."""

from __future__ import annotations

import argparse
import csv
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ridgesolve.cli.output import say

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None")  # "NaN" parses by itself.
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # Its comma could be either mark.
SHOWN_CHARACTERS = 60


class Layout(NamedTuple):
    delimiter: str
    decimal: str
    skip: int  # Rows above the header, or above the data if there is none.
    header: bool
    names: list[str]  # Empty for a column that the header leaves unnamed.


class Row(NamedTuple):
    number: int  # From 0, counting blank rows.
    cells: list[str]

    @property
    def reach(self) -> int:
        """The number of cells up to the last that is filled."""
        return max((place + 1 for place, cell in enumerate(self.cells) if cell), default=0)

    def shown(self, delimiter: str) -> str:
        return repr(delimiter.join(self.cells[: self.reach])[:SHOWN_CHARACTERS])


def find_layout(lines: list[str], sniffed: str, options: argparse.Namespace) -> Layout:
    """`lines` are the file's first, and `sniffed` is the reader's guess at the delimiter."""
    delimiter = options.delimiter or _delimiter(lines, sniffed)
    parsed = csv.reader(lines, delimiter=delimiter)
    rows = [Row(number, [cell.strip() for cell in cells]) for number, cells in enumerate(parsed)]
    rows = [row for row in rows if row.reach and row.cells[0][:1] != options.comment]
    if not rows or rows[-1].number < (options.skip or 0):
        raise ValueError("there is no table in it" + " below --skip" * bool(rows))
    width = Counter(row.reach for row in reversed(rows)).most_common(1)[0][0]
    if options.skip is None:
        start = next((at for at, row in enumerate(rows) if _spans(row, width)), 0)
    else:
        start = next(at for at, row in enumerate(rows) if row.number >= options.skip)
    above, (first, *below) = rows[:start], rows[start:]
    header = _is_header(first, below, delimiter) if options.header is None else options.header
    if above and options.skip is None:
        if not header and options.header is None:
            raise ValueError(
                f"{above[-1].shown(delimiter)} does not name all {width} columns below it; "
                "complete it if it is the header, or pass --no-header if it is a title"
            )
        titles = ", ".join(row.shown(delimiter) for row in above[:3]) + ", ..." * (len(above) > 3)
        say("note", f"skipped {len(above)} line(s) above the table: {titles}")
    width = max(width, first.reach)
    names = (first.cells + [""] * width)[:width]
    if not header:
        names = [f"column{place + 1}" for place in range(width)]
        if options.header is None:
            say("note", f"the first row is data, so the columns are column1 to column{width}")
    decimal = options.decimal or _decimal(below, delimiter, options.thousands)
    return Layout(delimiter, decimal, first.number, header, names)


def _delimiter(lines: list[str], sniffed: str) -> str:
    """The reader takes decimal commas for delimiters if that gives it more columns."""
    filled = [line for line in lines if line.strip()]
    rivals = (mark for mark in "\t;|" if 2 * sum(mark in line for line in filled) > len(filled))
    return next(rivals, sniffed) if sniffed == "," else sniffed


def _spans(row: Row, width: int) -> bool:
    """Whether a row is as wide as the table, as a title is not. One cell may be empty."""
    return len(row.cells) >= width and sum(map(bool, row.cells)) >= max(width - 1, min(width, 2))


def _is_header(first: Row, below: list[Row], delimiter: str) -> bool:
    numbers = [cell for cell in first.cells if NUMBER.fullmatch(cell)]
    names_a_number = any(
        NUMBER.fullmatch(cell) and name not in MISSING and not _parses(name)
        for row in below[:1]
        for name, cell in zip(first.cells, row.cells, strict=False)
    )
    if not numbers or names_a_number:
        return True
    if all(map(str.isdecimal, numbers)) and all(int(a) < int(b) for a, b in pairwise(numbers)):
        raise ValueError(
            f"the first row, {first.shown(delimiter)}, could be names or data; "
            "pass --header or --no-header"
        )
    return False


def _parses(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower().lstrip("+-") in ("nan", "inf")


def _decimal(rows: list[Row], delimiter: str, thousands: str | None) -> str:
    """A comma only where some cell leaves no doubt. Cells in the other style then count as text."""
    if thousands in (",", "."):
        return "," if thousands == "." else "."
    commas = (cell for row in rows for cell in row.cells if "," in cell)
    certain = any(COMMA_NUMBER.fullmatch(c) and not GROUPED_NUMBER.fullmatch(c) for c in commas)
    return "," if certain else "."
