"""Reading sentences, and their labels, from lines or a table."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.tables import DELIMITED, JSON_LINES, Table, fold, read_lines, read_table
from trt_pipeline.inputs.text.tags import CONLL, holds_words, read_tagged
from trt_pipeline.text import printable

_log = logging.getLogger(__name__)

_QUESTIONS = ("question", "query")
_PAIRS = [
    *itertools.product(_QUESTIONS, ("context", "document", "doc", "passage", "paragraph", "sentence")),
    *(
        (stem + first, stem + second)
        for stem in ("text", "sentence", "question")
        for first, second in (("1", "2"), ("_1", "_2"), ("_a", "_b"))
    ),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
]
_SINGLES = ("text", "sentence", "content", "review", "comment", "tweet", *_QUESTIONS)
_LABELS = ("label", "labels", "class", "target", "category", "sentiment", "relevance")
#: How many rows are looked at to tell a column of sentences from one of names, dates or numbers.
_ROWS_LOOKED_AT = 200


def is_sentence_file(path: Path) -> bool:
    return path.suffix.lower() in (".txt", *DELIMITED, *JSON_LINES, *CONLL)


def given_sentences(text: str | Iterable[str], pairs: str | Iterable[str] = ()) -> list[Sample]:
    """Sentences from a caller. `pairs` has the second text of each, or several for a single first one."""
    firsts, seconds = ([given] if isinstance(given, str) else list(given) for given in (text, pairs))
    if not all(isinstance(one, str) for one in (*firsts, *seconds)):
        raise InputError("each text must be a string. Give the second texts of pairs as text_pair.")
    if not seconds:
        return [Sample(first, text=first) for first in firsts]
    if len(firsts) not in (1, len(seconds)):
        raise InputError(
            f"cannot pair {len(firsts)} first texts with {len(seconds)} second ones. Give as many, or one first text."
        )
    return [Sample(first, text=first, pair=second) for first, second in zip(itertools.cycle(firsts), seconds)]


def read_sentences(
    path: Path,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    *,
    labelled: bool = False,
    usual_column: str | Sequence[str] | None = None,
) -> list[Sample]:
    """A sample's id is the file's name and its line. `labelled` requires a label for each sentence.

    `usual_column` is the recipe's for its samples, and counts if this file has it too.
    """
    if not labelled and holds_words(path):
        return [tagged.sample for tagged in read_tagged(path)]
    named, usual = _folded(text_column), _folded(usual_column)
    labels = _folded(label_column) or _LABELS
    if path.suffix.lower() in (*DELIMITED, *JSON_LINES) or named or labelled:
        table = read_table(path, {*(named or (*usual, *_SINGLES, *itertools.chain(*_PAIRS))), *labels})
    else:
        table = Table(["text"], {at: {"text": line} for at, line in enumerate(read_lines(path), 1) if line.strip()})
    if table.columns:
        columns = named or (usual if usual and set(usual) <= set(table.columns) else _text_columns(path, table, labels))
        if len(usual) == 2 and len(columns) == 1 and not named:
            raise InputError(
                f"{path} has one text in each row, and the recipe's samples are pairs. "
                f"Give a table with the columns {quoted(usual)}."
            )
        if samples := list(_samples(path, table, columns, labels, labelled)):
            return samples
    raise InputError(f"{path} has no sentences.")


def _folded(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(map(fold, [names] if isinstance(names, str) else names or ()))


def _text_columns(path: Path, table: Table, labels: Sequence[str]) -> tuple[str, ...]:
    """The one column or pair with a usual name, unless that would drop another text."""
    pairs = [pair for pair in _PAIRS if set(pair) <= set(table.columns)]
    if len(pairs) == 1:
        return pairs[0]
    singles = [name for name in _SINGLES if name in table.columns]
    if not (singles or pairs):
        raise _no_column(path, table.header_line, table.columns, '"text" or "sentence"')
    # What a question is asked of may be only a word or two.
    fewest_words = 1 if singles and singles[0] in _QUESTIONS else 3
    others = [name for name in table.columns if name not in labels and not re.search(r"label|(^|_)q?id$", name)]
    texts = [name for name in others if name in singles[:1] or _has_sentences(table, name, fewest_words)]
    if len(texts := list(dict.fromkeys([*itertools.chain(*pairs), *texts]))) > 1:
        raise InputError(
            f"{path} has the text columns {quoted(texts)}, and a model takes one text or two. "
            f"Set text_column, under samples or evaluate, to one of them, or to [{texts[0]}, {texts[1]}] for pairs."
        )
    return (singles[0],)


def _has_sentences(table: Table, column: str, fewest_words: int) -> bool:
    """Whether most cells are mostly letters, and that many words. Chinese and Japanese have a word to two signs."""
    cells = [row.get(column, "") for row in itertools.islice(table.rows.values(), _ROWS_LOOKED_AT)]
    sentences = [
        cell
        for cell in cells
        if sum(map(str.isalpha, cell)) > 0.6 * len("".join(cell.split()))
        and len(re.findall("[\u3040-\u9fff]{1,2}|[^\\s\u3040-\u9fff]+", cell)) >= fewest_words
    ]
    return 2 * len(sentences) > len(cells)


def _no_column(path: Path, line: int, columns: Iterable[str], wanted: str) -> InputError:
    found = quoted(name[:40] for name in itertools.islice(columns, 8))
    return InputError(
        f"{path}:{line}: there is no column {wanted}, only {found}. "
        "Add a header, or name the column with text_column. Plain lines go in a .txt file."
    )


def _samples(
    path: Path, table: Table, columns: Sequence[str], labels: Sequence[str], labelled: bool
) -> Iterator[Sample]:
    if not set(columns) <= set(table.columns):
        raise _no_column(path, table.header_line, table.columns, quoted(columns))
    empty = []
    for line, cells in table.rows.items():
        if not set(columns) <= set(cells):
            raise _no_column(path, line, cells, quoted(columns))
        text, *pair = (cells[name].strip() for name in columns)
        label = next((_label(cells[name]) for name in labels if name in cells), None)
        if not text:
            empty.append(line)
            continue
        if labelled and label is None:
            message = f'there is no column "{labels[0]}", only {quoted(cells)}. Name it with label_column.'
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
