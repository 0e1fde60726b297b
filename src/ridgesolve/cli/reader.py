"""Read a CSV, TSV or Parquet file into columns of float64, through DuckDB."""

from __future__ import annotations

import argparse
import codecs
import csv
import glob
import io
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ridgesolve.cli.layout import MISSING, find_layout
from ridgesolve.cli.output import STANDARD_STREAM
from ridgesolve.errors import import_extra

if TYPE_CHECKING:
    from ridgesolve.kernels.floats import Array

# DuckDB installs and loads nothing, and spills nothing into the working folder.
OFFLINE = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
SAMPLE_LINES = 200
# A text file is decoded by Python, which also evens out line ends. Above this size that would take
# long, so unless --encoding is given DuckDB reads the file itself.
DECODED_BYTES = 1 << 24
LONGEST_LINE_BYTES = 1 << 23  # Enough for 300,000 columns.
EXACT_TYPES = re.compile(r"BOOLEAN|FLOAT|DOUBLE|U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?")


class Column(NamedTuple):
    """`values` has NaN for an empty cell and for text, and `text` marks the text."""

    name: str
    values: Array
    text: Array | np.bool_ = np.False_
    unnamed: bool = False
    cells: Callable[..., list[Any]] | None = None  # As written, from (first row, count).


@contextmanager
def open_table(path: Path, options: argparse.Namespace) -> Iterator[list[Column]]:
    """The file's columns. Errors, also those raised while it is open, begin with its name."""
    duckdb = import_extra("duckdb", "cli")
    label = "standard input" if path == STANDARD_STREAM else path
    with ExitStack() as stack:
        connection = stack.enter_context(duckdb.connect(config=OFFLINE))
        connection.execute("SET enable_progress_bar = false")
        try:
            if path.suffix.lower() in (".parquet", ".parq", ".pq"):
                path.open("rb").close()  # The system's own message says best why it cannot be.
                yield _read_parquet(connection, path)
            else:
                yield _read_text(connection, _as_utf8(path, options.encoding, stack), options)
        except UnicodeError as error:
            raise ValueError(
                f"{label}: it is not {options.encoding or 'UTF-8'} text; pass --encoding (cp1252 "
                "or utf-16 for Windows), or name it .parquet if it is Parquet"
            ) from error
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{label}: {error}") from error
        except duckdb.Error as error:
            raise ValueError(f"{label}: {_explain(str(error))}") from error


def _as_utf8(path: Path, encoding: str | None, stack: ExitStack) -> Path:
    """The file, or a decoded copy. A pipe needs one in any case, as it is read more than once."""
    if encoding is None and path.is_file() and path.stat().st_size > DECODED_BYTES:
        return path
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        "".encode(codec)
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a known text encoding") from error
    stream = sys.stdin.buffer if path == STANDARD_STREAM else path.open("rb")
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table.csv")
    with (
        io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec) as source,
        copy.open("w", encoding="utf-8", newline="") as target,
    ):
        shutil.copyfileobj(source, target)
    return copy


def _read_parquet(connection: Any, path: Path) -> list[Column]:
    source = f"read_parquet({_local(path)}, hive_partitioning = false)"
    schema = connection.execute(f"DESCRIBE SELECT * FROM {source}").fetchall()
    numbers = []
    for place, (_, kind, *_) in enumerate(schema, 1):
        cell = f"#{place}"
        if kind.startswith("DECIMAL"):  # Only the way through text rounds correctly.
            number = f"{cell}::VARCHAR::DOUBLE"
        else:
            number = f"{cell}::DOUBLE" if EXACT_TYPES.fullmatch(kind) else "NULL::DOUBLE"
        numbers.append(f"CASE WHEN {cell} IS NULL THEN 'nan'::DOUBLE ELSE {number} END AS c{place}")
    return _fetch(connection, ", ".join(numbers), source, [name for name, *_ in schema])


def _read_text(connection: Any, path: Path, options: argparse.Namespace) -> list[Column]:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, SAMPLE_LINES + max(options.skip or 0, 0)))
    if "\0" in "".join(lines[:1]):
        raise UnicodeError
    fixed = (
        f"{_local(path)}, quote = '\"', escape = '\"', comment = {_quote(options.comment or '')}, "
        f"compression = 'none', hive_partitioning = false, max_line_size = {LONGEST_LINE_BYTES}"
    )
    sniffed = options.delimiter
    if not sniffed:
        ((sniffed,),) = connection.execute(
            f"SELECT Delimiter FROM sniff_csv({fixed}, sample_size = {SAMPLE_LINES}, "
            "all_varchar = true, header = false, null_padding = true, strict_mode = false)"
        ).fetchall()
    layout = find_layout(lines, sniffed, options)
    if options.thousands == layout.decimal:
        raise ValueError("--thousands and --decimal must differ")
    types = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(layout.names)))
    source = (
        f"read_csv({fixed}, auto_detect = false, columns = {{{types}}}, skip = {layout.skip}, "
        f"header = {layout.header}, delim = {_quote(layout.delimiter)})"
    )
    number = _number("COLUMNS(*)", layout.decimal, options.thousands, options.missing or [])
    return _fetch(connection, number, source, layout.names)


def _number(cell: str, decimal: str, thousands: str | None, missing: list[str]) -> str:
    """SQL for a text cell's value: correctly rounded, NaN if it is missing, NULL if it is text."""
    digits = cell
    if thousands:
        grouped = _quote(rf"\s*[-+]?\d{{1,3}}(\Q{thousands}\E\d{{3}})+(\{decimal}\d*)?\s*")
        bare = f"replace({cell}, {_quote(thousands)}, '')"
        digits = f"CASE WHEN regexp_full_match({cell}, {grouped}) THEN {bare} ELSE {cell} END"
    if decimal == ",":
        digits = f"translate({digits}, ',.', '.,')"
    declared = f"WHEN trim({cell}) IN ({', '.join(map(_quote, missing))}) THEN NULL" * bool(missing)
    # The cast would read a label such as 2020_01 as one number.
    parsed = f"CASE {declared} WHEN NOT contains({cell}, '_') THEN TRY_CAST({digits} AS DOUBLE) END"
    return f"""coalesce({parsed}, CASE
        WHEN coalesce(trim({cell}), '') IN ({", ".join(map(_quote, [*MISSING, *missing]))})
            THEN 'nan'::DOUBLE
        WHEN lower(trim({cell})) = 'true' THEN 1
        WHEN lower(trim({cell})) = 'false' THEN 0
        END)"""


def _fetch(connection: Any, numbers: str, source: str, names: list[str]) -> list[Column]:
    labels = [name or f"column{place}" for place, name in enumerate(names, 1)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"two columns are named {Counter(labels).most_common(1)[0][0]!r}")

    def cells(place: int, first: int, count: int) -> list[Any]:
        query = f"SELECT #{place}::VARCHAR FROM {source} LIMIT {count} OFFSET {first}"
        return [cell for (cell,) in connection.execute(query).fetchall()]

    arrays = connection.execute(f"SELECT {numbers} FROM {source}").fetchnumpy().values()
    return [
        Column(
            label, np.ma.filled(array, np.nan), np.ma.getmask(array), not name, partial(cells, at)
        )
        for at, (label, name, array) in enumerate(zip(labels, names, arrays, strict=True), 1)
    ]


def _local(path: Path) -> str:
    """SQL for this one file. An absolute path is no URL, and an escaped one is no pattern."""
    return _quote(glob.escape(str(path.resolve())))


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _explain(message: str) -> str:
    """The cause in one of DuckDB's long reports, with our option in place of its own."""
    line = re.search(r"Error on Line: (\d+)\nOriginal Line: \s*(.*)", message)
    counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message)
    place = f"line {line[1]} ({line[2].strip()[:60]!r})" if line else "a line"
    if counts:
        found = counts[2] if int(counts[2]) < int(counts[1]) else "more"
        return (
            f"{place} has {found} cell(s), but the table has {counts[1]} columns; "
            "correct or remove it, or pass --delimiter, --skip or --comment"
        )
    if "unicode" in message.lower():
        return f"{place} is not UTF-8 text; pass --encoding (cp1252 or utf-16 for Windows)"
    if "unterminated quote" in message:
        return f"{place} has a quotation mark out of place"
    if "state machine" in message:
        return "its line ends are mixed or a quote is out of place; --encoding utf-8 evens the ends"
    return message.partition("\n")[0]
