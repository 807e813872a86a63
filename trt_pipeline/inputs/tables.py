"""The one reader of users' tables: CSV, TSV and JSON Lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.storage import read_text

DELIMITED, JSON_LINES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
_SEPARATORS = "\t,;|"
#: How far down a table's header may be, below titles and notes.
_HEADER_LINES = 20

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a cell may hold a whole document


@dataclass(frozen=True)
class Table:
    #: As `fold` spells them.
    columns: list[str]
    #: Each row's cells by their column, under the number of its line.
    rows: dict[int, dict[str, str]]
    header_line: int = 1


def fold(name: str) -> str:
    """One spelling for a column's name, whatever its case and spaces."""
    return "_".join(name.casefold().split())


def read_lines(path: Path) -> list[str]:
    content = read_text(path)
    if "\0" in content:
        raise InputError(f"{path} is not UTF-8 text, as it has NUL bytes. Save it as UTF-8.")
    return content.split("\n")


def read_table(path: Path, expected: Collection[str]) -> Table:
    """The header is the line with most of the `expected` columns, and the separator is the one that shows them."""
    lines = read_lines(path)
    if path.suffix.lower() in JSON_LINES:
        rows = {number: _json_row(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()}
        return Table(list(dict.fromkeys(name for row in rows.values() for name in row)), rows)
    if not (headers := list(_possible_headers(lines, "," if path.suffix.lower() == ".csv" else "\t"))):
        return Table([], {})
    start, separator, names = max(headers, key=lambda header: len(set(header[2]) & set(expected)))
    if not set(names) & set(expected):
        start, separator, names = max(headers[: len(_SEPARATORS)], key=lambda header: len(header[2]))
        return Table(names, {}, start)
    if twice := next((name for name in names if name in expected and names.count(name) > 1), None):
        raise InputError(f'{path}:{start}: there are two columns "{twice}". Rename one.')
    width, rows = max(index for index, name in enumerate(names) if name) + 1, {}
    for line, cells in _records(lines, start, separator, path):
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{path}:{line}: the row has {len(cells)} cells and the header {width}. "
                f"Put text that contains {separator!r} in double quotes."
            )
        if "".join(cells).strip() and list(map(fold, cells)) != names:
            rows[line] = dict(itertools.zip_longest(names[:width], cells[:width], fillvalue=""))
    return Table(names[:width], rows, start)


def _possible_headers(lines: Sequence[str], usual: str) -> Iterator[tuple[int, str, list[str]]]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in itertools.islice(filled, _HEADER_LINES):
        for separator in dict.fromkeys(usual + _SEPARATORS):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield number, separator, list(map(fold, cells))


def _records(lines: Sequence[str], above: int, separator: str, path: Path) -> list[tuple[int, list[str]]]:
    """Spreadsheets quote the cells of a TSV file. Most data sets do not, and a quote there is part of the text."""
    reader = csv.reader(io.StringIO("\n".join(lines[above:])), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], above + 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = above + reader.line_num + 1
        if separator != "\t" or not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells):
            return rows
    except csv.Error as error:
        if separator != "\t":
            raise InputError(f'{path}:{line}: {error}. In a quoted cell, write " as "".') from error
    return [(number, text.split("\t")) for number, text in enumerate(lines[above:], above + 1)]


def _json_row(line: str, where: str) -> dict[str, str]:
    """A bare string is the column `text`."""
    advice = 'Put one object on each line, as in {"text": "..."}.'
    try:
        value = json.loads(line)
        json.dumps(value, ensure_ascii=False).encode()  # an escape may stand for half a character
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: this is not valid JSON ({error}). {advice}") from error
    if not isinstance(value, dict | str):
        raise InputError(f"{where}: this is not an object. {advice}")
    fields = {"text": value} if isinstance(value, str) else value
    scalars = {name: cell for name, cell in fields.items() if not isinstance(cell, list | dict)}
    return {fold(name): "" if cell is None else str(cell) for name, cell in scalars.items()}
