"""Which of the model's classes a label stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.image.data_yaml import DataYaml, is_data_yaml
from trt_pipeline.storage import read_text

ADVICE = "List the model's classes in order, one to a line, and name that file with evaluate.classes."
#: Two lists of the same classes spell a few otherwise, as "motorbike" and "motorcycle".
_MOST_RESPELLED = 0.2


@dataclass(frozen=True)
class ModelClasses:
    #: 0 if it is unknown.
    count: int
    names: Sequence[str]

    def find(self, label: str) -> int | None:
        """By a whole line, or else by its id, its name or the name's first synonym. Never by one word of a name."""
        for table in self._tables:
            if len(found := table.get(_fold(label), [])) > 1:
                names = quoted(self.names[index] for index in found[:3])
                raise InputError(f'the label "{label}" fits the classes {names}. Give each a name of its own.')
            if found:
                return found[0]
        return None

    @property
    def are_named(self) -> bool:
        return not all(map(_is_placeholder, self.names))

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Each line's id, if it starts with one, and its name.

        A first word is an id if it is WordNet's, if a tab follows it, or if every line starts with another number.
        """
        splits = [[*re.split(r"[\s,;:]+", name, maxsplit=1), ""][:2] for name in self.names]
        numbered = len({first for first, _ in splits if re.search(r"\d", first)}) == len(splits)
        return [
            (first, rest) if numbered or re.fullmatch(r"n\d+", first) or name.startswith(f"{first}\t") else ("", name)
            for name, (first, rest) in zip(self.names, splits, strict=True)
        ]

    @cached_property
    def _tables(self) -> list[dict[str, list[int]]]:
        tables: list[dict[str, list[int]]] = [{}, {}, {}, {}]
        for index, (line, (id_, name)) in enumerate(zip(self.names, self.parts, strict=True)):
            for table, key in zip(tables, (line, id_, name, name.split(",")[0]), strict=True):
                if key:
                    table.setdefault(_fold(key), []).append(index)
        return tables


@dataclass(frozen=True)
class Matched:
    indices: dict[str, int]
    #: Nothing but the labels' alphabetical order says so.
    alphabetical: bool = False


def read_classes(file: Path) -> list[str]:
    if is_data_yaml(file):
        return DataYaml.read(file).names
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def model_classes(count: int, names: Sequence[str] | None, file: Path | None) -> ModelClasses:
    """`names` are the bundle's, and `file` is `evaluate.classes`."""
    if file is None:
        return ModelClasses(count or len(names or ()), names or [])
    key, listed = ("evaluate", "classes"), read_classes(file)
    if not listed or count not in (0, len(listed)):
        message = f"{file} lists {len(listed)} classes, and the model has {count}. Give one to a line, with no heading."
        raise InputError(message, key=key)
    if names and (index := first_conflict(listed, names)) is not None:
        raise InputError(
            f'class {index} is "{listed[index]}" in {file}, and "{names[index]}" in class_names or the model\'s '
            "metadata, which is what the bundle would call it. Correct the file, or set class_names to it.",
            key=key,
        )
    return ModelClasses(len(listed), listed)


def first_conflict(listed: Sequence[str], names: Sequence[str]) -> int | None:
    """A class that shows the two lists to be in different orders, or to be of different things."""
    pairs = list(zip(ModelClasses(0, listed).parts, ModelClasses(0, names).parts, strict=False))
    for spell in (_whole_name, _aliases):  # "apple, red" and "apple, green" share an alias, and can still be swapped
        spelled = [(spell(*ours), spell(*theirs)) for ours, theirs in pairs]
        differing = [index for index, (ours, theirs) in enumerate(spelled) if not ours & theirs]
        elsewhere = set().union(*(spelled[index][1] for index in differing))
        if moved := [index for index in differing if spelled[index][0] & elsewhere]:
            return moved[0]
    # A bare id or a placeholder contradicts no name.
    named = {index for index, both in enumerate(pairs) if not any(_is_placeholder(name) for _, name in both)}
    respelled = [index for index in differing if index in named]
    return respelled[0] if len(respelled) > _MOST_RESPELLED * len(named) else None


def match_labels(labels: Collection[str], classes: ModelClasses, *, listed: bool, folders: bool = False) -> Matched:
    """Each folder's or table's label as a class.

    `listed` says that the user has given the classes, which then leave nothing to convention.
    """
    found = {label: classes.find(label) for label in sorted(labels)}
    named = {label: index for label, index in found.items() if index is not None}
    if len(named) == len(found):
        return Matched(named)
    numbers = {label: int(label.removesuffix(".0")) for label in found if label.removesuffix(".0").isdecimal()}
    if len(numbers) == len(found) and not named:
        if max(numbers.values()) >= classes.count:
            raise InputError(
                f"the labels run up to {max(numbers.values())}, and the model's {classes.count} classes are numbered "
                f"from 0. {ADVICE}"
            )
        if folders:
            _require_one_order(numbers, classes.count)
        return Matched(numbers)
    if len(found) == classes.count and not (named or listed or classes.are_named):
        return Matched({label: index for index, label in enumerate(found)}, alphabetical=True)
    raise _misfit([label for label in found if label not in named], classes)


def _require_one_order(folders: Mapping[str, int], count: int) -> None:
    """A model trained through ImageFolder has numbered folders in the order of their text: 0, 1, 10, 11, 2."""
    if any(len(name) > 1 and name.startswith("0") for name in folders):  # padded, so the two orders are one
        return
    ranks = {number: rank for rank, number in enumerate(sorted(range(count), key=str))}
    if moved := sorted(number for number in folders.values() if ranks[number] != number):
        raise InputError(
            f'the folder "{moved[0]}" may be class {moved[0]}, or class {ranks[moved[0]]} as ImageFolder sorts names '
            "(0, 1, 10, 11, 2). List the folders' names in the model's order, one to a line, and name that file with "
            "evaluate.classes."
        )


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
    both_named = classes.are_named and ModelClasses(0, list(names.values())).are_named
    for reading in readings:  # some names may be spelled otherwise, as "motorbike" is, but not all
        pairs = [
            (name, classes.names[i])
            for category, name in names.items()
            if (i := reading[category]) < len(classes.names)
        ]
        confirmed = not both_named or named or any(_fold(ours) == _fold(theirs) for ours, theirs in pairs)
        if confirmed and all(reading[category] == index for category, index in named.items()):
            return reading
    if not classes.names:
        raise InputError(f"the labels have {len(names)} categories, and the model {classes.count} classes. {ADVICE}")
    raise _misfit([names[category] for category in found if category not in named], classes)


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _is_placeholder(name: str) -> bool:
    """What libraries call a class that nobody has named."""
    return bool(re.fullmatch(r"((label|class|category)? ?\d+)?", _fold(name)))


def _whole_name(id_: str, name: str) -> set[str]:
    return {_fold(name or id_)}


def _aliases(id_: str, name: str) -> set[str]:
    """Without a line's number, which two numbered lists share whatever their order."""
    ids = [] if name and id_.isdecimal() else [id_]
    return {re.sub(r"[\W_]+", "", alias.casefold()) or alias for alias in (*ids, *name.split(",")) if alias}


def _misfit(labels: Sequence[str], classes: ModelClasses) -> InputError:
    more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
    known = f", such as {quoted(classes.names[:3])}" if classes.names else ", which have no names"
    advice = f'{ADVICE} A line such as "label, name" gives both.' if classes.are_named else ADVICE
    return InputError(
        f"the labels {quoted(labels[:3])}{more} are not among the model's {classes.count} classes{known}. {advice}"
    )
