"""Sentences with marked entities: CoNLL's columns, or JSON Lines with tags for words or with spans of characters."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.tables import JSON_LINES, fold, read_lines
from trt_pipeline.text import printable

CONLL = (".conll", ".conll03", ".iob", ".iob2", ".bio")
_WORDS, _TAGS = ("tokens", "words"), ("ner_tags", "tags", "labels", "ner")
_SPANS = ("entities", "spans", "label", "labels")
_JSON_FORMS = '{"tokens": ["Ann", "left"], "tags": ["B-PER", "O"]} or {"text": "Ann left", "entities": [[0, 3, "PER"]]}'


class EntitySpan(NamedTuple):
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Tagged:
    sample: Sample
    #: In characters.
    entities: list[EntitySpan]
    #: Where each word lies in the text, if the file splits it into words.
    words: list[range] | None = None


def chunks(tags: Sequence[str]) -> Iterator[EntitySpan]:
    """The entities, in words, that tags of any usual scheme mark: IO, IOB1, IOB2, IOBES or BILOU."""
    start, open_name = 0, ""
    for position, tag in enumerate([*tags, "O"]):
        prefix, name = (tag[0].upper(), tag[2:]) if tag[1:2] in ("-", "_") else ("I", "" if tag.upper() == "O" else tag)
        if open_name and (name != open_name or prefix in "BSU"):
            yield EntitySpan(open_name, start, position)
            open_name = ""
        start, open_name = start if open_name else position, name
        if name and prefix in "ELSU":
            yield EntitySpan(name, start, position + 1)
            open_name = ""


def holds_words(path: Path) -> bool:
    """Whether its sentences come as lists of words."""
    if path.suffix.lower() not in JSON_LINES:
        return path.suffix.lower() in CONLL
    first = "".join(next(filter(str.strip, read_lines(path)), "").lower().split())
    return any(f'"{key}":[' in first for key in _WORDS) and '"text":' not in first


def read_tagged(path: Path, names: Sequence[str] = ()) -> list[Tagged]:
    """`names` are the model's tags, for a file that has their numbers."""
    found = list((_from_json if path.suffix.lower() in JSON_LINES else _from_columns)(path, names))
    if not found:
        raise InputError(f"{path} has no sentences.")
    return found


def _from_columns(path: Path, names: Sequence[str]) -> Iterator[Tagged]:
    """A word comes first in its line, and its tag last. An empty line ends a sentence."""
    lines = ((number, line.split()) for number, line in enumerate(read_lines(path), 1) if not _is_remark(line))
    for is_sentence, group in itertools.groupby(lines, lambda line: bool(line[1])):
        if is_sentence:
            rows = list(group)
            for number, cells in rows:
                if len(cells) < 2 or not _is_tag(cells[-1]):
                    raise InputError(
                        f'{path}:{number}: "{" ".join(cells)[:60]}" is not a word and its tag, as in "Ann B-PER". '
                        "Part them with a space or a tab, start remarks with #, and leave a line between sentences."
                    )
            yield _from_words(path, rows[0][0], [cells[0] for _, cells in rows], [c[-1] for _, c in rows], names)


def _is_remark(line: str) -> bool:
    cells = line.split()
    return line.startswith("-DOCSTART-") or (line.startswith("#") and ("=" in cells or not _is_tag(cells[-1])))


def _is_tag(cell: str) -> bool:
    return cell.upper() == "O" or cell.isdecimal() or cell.isupper() or (cell[0] in "BIELSUbielsu" and cell[1:2] == "-")


def _from_json(path: Path, names: Sequence[str]) -> Iterator[Tagged]:
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                yield _from_object(path, number, {fold(key): value for key, value in json.loads(line).items()}, names)
        except (ValueError, TypeError, LookupError, AttributeError, StopIteration) as error:
            raise InputError(f"{path}:{number}: this is not like {_JSON_FORMS}.") from error


def _from_object(path: Path, line: int, fields: dict[str, Any], names: Sequence[str]) -> Tagged:
    def first(keys: Sequence[str]) -> Any:
        return next(fields[key] for key in keys if key in fields)

    if "text" not in fields or fields.keys() & {"ner_tags", "tags"}:
        return _from_words(path, line, first(_WORDS), list(map(str, first(_TAGS))), names)
    text, entities = fields["text"], []
    for entry in first(_SPANS):
        start, end, name = (
            (entry["start"], entry["end"], entry.get("label") or entry["name"]) if "end" in entry else entry
        )
        if not 0 <= start < end <= len(text):
            raise InputError(f"{path}:{line}: the text has {len(text)} characters, and an entity runs to {end}.")
        marked = text[start:end]  # labelling tools let a space slip in at either end
        entities.append(EntitySpan(str(name), end - len(marked.lstrip()), start + len(marked.rstrip())))
    return Tagged(Sample(f"{printable(path.name)}:{line}", text=text), entities)


def _from_words(path: Path, line: int, words: Sequence[str], tags: Sequence[str], names: Sequence[str]) -> Tagged:
    if len(words) != len(tags):
        raise InputError(f"{path}:{line}: there are {len(words)} words and {len(tags)} tags. Give one for each.")
    if names and (beyond := next((tag for tag in tags if tag.isdecimal() and int(tag) >= len(names)), None)):
        raise InputError(f"{path}:{line}: there is no tag {beyond}. The model's run from 0 to {len(names) - 1}.")
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    places = [range(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
    named = [names[int(tag)] if tag.isdecimal() and names else tag for tag in tags]
    entities = [EntitySpan(name, places[first].start, places[stop - 1].stop) for name, first, stop in chunks(named)]
    return Tagged(Sample(f"{printable(path.name)}:{line}", text=" ".join(words)), entities, places)
