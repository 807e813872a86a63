"""Which of the model's classes a label stands for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.storage import read_text

_ADVICE = "List the model's classes in order, one to a line, and name that file with evaluate.classes."


@dataclass(frozen=True)
class ModelClasses:
    #: 0 if it is unknown.
    count: int
    names: Sequence[str]

    def find(self, label: str) -> int | None:
        """By a whole line, by its first word or synonym, or by what follows a first word such as a WordNet id."""
        for table in self._tables:
            if len(found := table.get(_fold(label), [])) > 1:
                names = quoted(self.names[index] for index in found[:3])
                raise InputError(f'the label "{label}" fits the classes {names}. Give each a name of its own.')
            if found:
                return found[0]
        return None

    @cached_property
    def _tables(self) -> list[dict[str, list[int]]]:
        tables: list[dict[str, list[int]]] = [{}, {}, {}, {}]
        for index, name in enumerate(self.names):
            first, *rest = name.split(maxsplit=1) or [""]
            for table, key in zip(tables, (name, name.split(",")[0], first.rstrip(",;:"), "".join(rest)), strict=True):
                table.setdefault(_fold(key), []).append(index)
        return tables


def model_classes(count: int, names: Sequence[str] | None, file: Path | None) -> ModelClasses:
    if file:
        names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
        if not names or count not in (0, len(names)):
            raise InputError(
                f"{file} lists {len(names)} classes, and the model has {count}. Give one to a line, with no heading.",
                key=("evaluate", "classes"),
            )
    return ModelClasses(count or len(names or ()), names or [])


def match_labels(labels: Collection[str], classes: ModelClasses, *, listed: bool) -> tuple[dict[str, int], list[str]]:
    """Each folder's or table's label as a class, and a warning if that rests on a convention.

    `listed` says that the user has given the classes, which then leave nothing to convention.
    """
    found = {label: classes.find(label) for label in sorted(labels)}
    named = {label: index for label, index in found.items() if index is not None}
    if len(named) == len(found):
        return named, []
    numbers = {label: int(label.removesuffix(".0")) for label in found if label.removesuffix(".0").isdecimal()}
    if len(numbers) == len(found) and not named:
        if max(numbers.values()) >= classes.count:
            raise InputError(
                f"the labels run up to {max(numbers.values())}, and the model's {classes.count} classes are numbered "
                f"from 0. {_ADVICE}"
            )
        return numbers, []
    if len(found) == classes.count and not (named or listed):
        warning = "the labels were taken for the model's classes in alphabetical order. Set evaluate.classes if not."
        return {label: index for index, label in enumerate(found)}, [warning]
    raise _misfit([label for label in found if label not in named], classes)


def match_categories(names: Mapping[int, str], used: Collection[int], classes: ModelClasses) -> dict[int, int]:
    """Each COCO category's id as a class: by name, or else class k is the k-th id, since the ids have gaps."""
    found = {category: classes.find(name) for category, name in names.items() if category in used}
    named = {category: index for category, index in found.items() if index is not None}
    if len(named) == len(found):
        return named
    ranks = {category: rank for rank, category in enumerate(sorted(names))}
    readings = [ranks] if classes.count in (0, len(names)) else []
    if classes.count == max(names) + 1:  # DETR and torchvision have a class for every id, gaps included
        readings.append({category: category for category in names})
    for reading in readings:  # some names may be spelled otherwise, as "motorbike" is
        if all(reading[category] == index for category, index in named.items()):
            return reading
    if not classes.names:
        raise InputError(f"the labels have {len(names)} categories, and the model {classes.count} classes. {_ADVICE}")
    raise _misfit([names[category] for category in found if category not in named], classes)


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _misfit(labels: Sequence[str], classes: ModelClasses) -> InputError:
    more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
    known = f", such as {quoted(classes.names[:3])}" if classes.names else ", which have no names"
    return InputError(
        f"the labels {quoted(labels[:3])}{more} are not among the model's {classes.count} classes{known}. {_ADVICE}"
    )
