"""Which label belongs to which photo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.source import Sample
from trt_pipeline.text import counted, printable


class _Tail(NamedTuple):
    """A way for a name to be like a photo's path. Of those that fit one photo, the greater is the closer."""

    length: int
    #: Whether the name has no other folders, as `2.txt` has none and `old/2.txt` has one.
    is_whole: bool
    #: The file's ending, or empty for any.
    ending: str
    #: The file's stem, and then its folders from the inside out.
    parts: tuple[str, ...]


def pair_by_name(photos: Sequence[Path], names: Sequence[str]) -> dict[Path, int]:
    """Each photo's place in `names`: the one whose path ends most like its own, whatever the ending or the case."""
    places: dict[_Tail, list[int]] = {}
    for place, name in enumerate(names):
        parts, ending = _split(name)
        for tail in _tails(parts, ending):
            if tail.is_whole == (tail.length == len(parts)):
                places.setdefault(tail, []).append(place)
    claims: dict[int, list[tuple[_Tail, Path]]] = {}
    torn: dict[_Tail, Path] = {}
    for photo in photos:
        if closest := max((tail for tail in _tails(*_split(photo.as_posix())) if tail in places), default=None):
            if len(places[closest]) == 1:
                claims.setdefault(places[closest][0], []).append((closest, photo))
            else:
                torn[closest] = photo
    for tail, photo in torn.items():
        if any(place not in claims for place in places[tail]):  # or else each is another photo's
            first, second = (names[place] for place in places[tail][:2])
            raise InputError(
                f'"{first}" or "{second}" could label {photo}. Remove one, or point evaluate.labels at one set.'
            )
    paired = {}
    for place, rivals in claims.items():
        *others, (tail, photo) = sorted(rivals)
        if others and others[-1][0] == tail:
            raise InputError(f'"{names[place]}" could label {others[-1][1]} or {photo}. Rename or remove one.')
        paired[photo] = place
    return paired


def unpaired(files: Sequence[Path], names: Sequence[str], places: Mapping[Path, int]) -> list[str]:
    """Warnings about what `pair_by_name` has left over on either side."""
    bare, taken = [file.name for file in files if file not in places], set(places.values())
    stray = [name for place, name in enumerate(names) if place not in taken]
    sides = (bare, "file", "with no label went unscored"), (stray, "label", "with no file went unused")
    return [f"{counted(len(left), noun)} {what}, such as {printable(left[0])}." for left, noun, what in sides if left]


def label_files(folder: Path, ending: str) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ending and not path.name.startswith("."))
    return sorted(filter(Path.is_file, files))


def require_labelled_size(photo: Sample, stated: tuple[int, int], file: Path) -> None:
    """A side of 0 is one that the labels do not state."""
    assert photo.placement
    size = photo.placement.original
    if any(theirs and abs(ours - theirs) > 1 for ours, theirs in zip(size, stated, strict=True)):
        raise InputError(
            f"{photo.path} is {size[0]}x{size[1]}, and {file} labels it as {stated[0]}x{stated[1]}. "
            "Use the photos as they were when they were labelled."
        )


def mirrors(photo: Path, name: str) -> bool:
    """Whether all of the name's folders are the photo's too."""
    parts = _split(name)[0]
    return _split(photo.as_posix())[0][: len(parts)] == parts


def _split(name: str) -> tuple[tuple[str, ...], str]:
    *folders, file = name.replace("\\", "/").casefold().split("/")
    stem, _, ending = file.rpartition(".")
    return (stem or file, *(folder for folder in reversed(folders) if folder != ".")), ending if stem else ""


def _tails(parts: tuple[str, ...], ending: str) -> Iterator[_Tail]:
    for length in range(1, len(parts) + 1):
        for is_whole in (False, True):
            yield from (_Tail(length, is_whole, one, parts[:length]) for one in {"", ending})
