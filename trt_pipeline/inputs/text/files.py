"""Reading sentences, and their labels, from lines, a CSV or TSV file, or JSON Lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.source import Sample
from trt_pipeline.storage import read_text
from trt_pipeline.text import printable

_log = logging.getLogger(__name__)

_PAIRS = [("text", "text_pair"), ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")]
_PAIRS += [("question", "sentence"), ("query", "passage")]
_SINGLES = ["text", "sentence", "content", "review", "comment", "tweet", "question", "query"]
_LABELS = ["label", "labels", "class", "target", "category", "sentiment"]
_TABLES, _JSON_LINES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
_SEPARATORS = "\t,;|"
#: How far down a table's header may be, below titles and notes.
_HEADER_LINES = 20

#: A line's number, and its cells by their columns' folded names.
_Row = tuple[int, dict[str, str]]


@dataclass(frozen=True)
class _Wanted:
    path: Path
    texts: list[tuple[str, ...]]
    labels: list[str]

    def text_columns(self, names: Sequence[str]) -> tuple[str, ...]:
        return next((columns for columns in self.texts if set(columns) <= set(names)), ())

    def no_text(self, line: int, names: Sequence[str]) -> InputError:
        wanted = quoted(self.texts[0]) if len(self.texts) == 1 else '"text" or "sentence"'
        return InputError(
            f"{self.path}:{line}: there is no column {wanted}, only {quoted(name[:40] for name in names[:8])}. "
            "Add a header, or name the column with text_column. Plain lines go in a .txt file."
        )


def is_sentence_file(path: Path) -> bool:
    return path.suffix.lower() in (".txt", *_TABLES, *_JSON_LINES)


def read_sentences(
    path: Path,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    *,
    labelled: bool = False,
) -> list[Sample]:
    """A sample's id is the file's name and its line. `labelled` requires a label for each sentence."""
    content = read_text(path)
    if "\0" in content:
        raise InputError(f"{path} is not UTF-8 text, as it has NUL bytes. Save it as UTF-8.")
    named = [text_column] if isinstance(text_column, str) else text_column
    texts = [tuple(map(_fold, named))] if named else [*_PAIRS, *((name,) for name in _SINGLES)]
    wanted = _Wanted(path, texts, [_fold(label_column)] if label_column else _LABELS)
    if path.suffix.lower() in _JSON_LINES:
        rows = _json_rows(content, path)
    elif content.strip() and (path.suffix.lower() in _TABLES or text_column or labelled):
        rows = _table_rows(content, wanted)
    else:
        rows = ((number, {"text": line}) for number, line in enumerate(content.split("\n"), 1) if line.strip())
    if samples := list(_samples(rows, wanted, labelled)):
        return samples
    raise InputError(f"{path} has no sentences.")


def _samples(rows: Iterator[_Row], wanted: _Wanted, labelled: bool) -> Iterator[Sample]:
    path, empty = wanted.path, []
    for line, cells in rows:
        if not (columns := wanted.text_columns(list(cells))):
            raise wanted.no_text(line, list(cells))
        text, *pair = (cells[name].strip() for name in columns)
        label = next((_label(cells[name]) for name in wanted.labels if name in cells), None)
        if not text:
            empty.append(line)
            continue
        if labelled and label is None:
            message = f'there is no column "{wanted.labels[0]}", only {quoted(cells)}. Name it with label_column.'
            raise InputError(f"{path}:{line}: {message}")
        if labelled and not label:
            raise InputError(f'{path}:{line}: "{text[:40]}" has no label. Give it one, or remove the line.')
        yield Sample(f"{printable(path.name)}:{line}", label or None, text=text, pair=pair[0] if pair else None)
    if empty:
        _log.warning("%s: skipped rows that have no text: %d, from line %d on", path, len(empty), empty[0])


def _label(cell: str) -> str:
    """Spreadsheets and pandas may write class 1 as `1.0`."""
    whole = re.fullmatch(r"\s*(-?\d{1,9})([.,]0+)?\s*", cell)
    return str(int(whole[1])) if whole else cell.strip()


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())


def _json_rows(content: str, path: Path) -> Iterator[_Row]:
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        advice = 'Put one object on each line, as in {"text": "..."}.'
        try:
            value = json.loads(line)
            json.dumps(value, ensure_ascii=False).encode()  # an escape may stand for half a character
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: this is not valid JSON ({error}). {advice}") from error
        if not isinstance(value, dict | str):
            raise InputError(f"{path}:{number}: this is not an object. {advice}")
        fields = {"text": value} if isinstance(value, str) else value
        scalars = {name: cell for name, cell in fields.items() if not isinstance(cell, list | dict)}
        yield number, {_fold(name): "" if cell is None else str(cell) for name, cell in scalars.items()}


def _table_rows(content: str, wanted: _Wanted) -> Iterator[_Row]:
    lines = content.split("\n")
    start, separator, names = _header(lines, wanted)
    width = max(index for index, name in enumerate(names) if name) + 1
    for name in (*wanted.text_columns(names), *wanted.labels):
        if names.count(name) > 1:
            raise InputError(f'{wanted.path}:{start}: there are two columns "{name}". Rename one.')
    for line, cells in _cells(lines[start:], start, separator, wanted.path):
        if not "".join(cells).strip() or list(map(_fold, cells)) == names:
            continue
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{wanted.path}:{line}: the row has {len(cells)} cells and the header {width}. "
                f"Put text that contains {separator!r} in double quotes."
            )
        yield line, dict(itertools.zip_longest(names[:width], cells[:width], fillvalue=""))


def _header(lines: Sequence[str], wanted: _Wanted) -> tuple[int, str, list[str]]:
    """Its line, the separator and the columns. A title may be a column's name too, so a wider row comes first."""
    own = "," if wanted.path.suffix.lower() == ".csv" else "\t"
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()][:_HEADER_LINES]
    readings = [
        (
            number,
            separator,
            list(map(_fold, next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True)))),
        )
        for number, line in filled
        for separator in dict.fromkeys(own + _SEPARATORS)
    ]
    if headers := [reading for reading in readings if wanted.text_columns(reading[2])]:
        labelled = (header for header in headers if set(header[2]) & set(wanted.labels))
        return next(labelled, headers[0])
    number, _, names = max(readings[: len(_SEPARATORS)], key=lambda reading: len(reading[2]))
    raise wanted.no_text(number, names)


def _cells(lines: Sequence[str], above: int, separator: str, path: Path) -> list[tuple[int, list[str]]]:
    """Spreadsheets quote the cells of a TSV file. Most data sets do not, and a quote there is part of the text."""
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True, strict=True)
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
    return [(number, text.split("\t")) for number, text in enumerate(lines, above + 1)]
