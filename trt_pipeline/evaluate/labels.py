"""What the readers of label files give."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.samples.source import Sample
from trt_pipeline.tasks.scoring import Truth


@dataclass(frozen=True)
class Labels:
    #: The photos to score, which may be fewer than the folder has.
    photos: Sequence[Path]
    truth: Callable[[Sample], Truth]
    warnings: list[str] = field(default_factory=list)
    #: Names for the classes, if the labels have some.
    names: dict[int, str] = field(default_factory=dict)


def pair_by_name(photos: Sequence[Path], names: Sequence[str]) -> dict[Path, int]:
    """Each photo's place in `names`: the one whose path ends most like its own, whatever the ending or the case."""

    def parts(name: str) -> tuple[str, ...]:
        *folders, file = name.replace("\\", "/").casefold().split("/")
        return (file.rpartition(".")[0] or file, *reversed(folders))

    by_stem: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        by_stem.setdefault(parts(name)[0], []).append(index)
    claims: dict[int, list[tuple[int, Path]]] = {}
    for photo in photos:
        own = parts(photo.as_posix())
        if scored := [(_shared(own, parts(names[index])), index) for index in by_stem.get(own[0], [])]:
            likeness, index = max(scored)
            claims.setdefault(index, []).append((likeness, photo))
    paired = {}
    for index, rivals in claims.items():
        *others, (likeness, photo) = sorted(rivals)
        if others and others[-1][0] == likeness:
            raise InputError(f'"{names[index]}" could label {others[-1][1]} or {photo}. Rename or remove one.')
        paired[photo] = index
    return paired


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
