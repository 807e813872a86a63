"""What images, arrays and sentences have in common: they are numbered, and are read a batch at a time."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trt_pipeline.records.placement import Placement
from trt_pipeline.shapes import Array, Profile, Shape, Tensors
from trt_pipeline.text import printable


@dataclass(frozen=True)
class Sample:
    #: The same in every run: an image's path below its folder, a sentence's file and line, or an array's row.
    id: str
    #: An image's folder below the root, or what a table says of a sentence.
    label: str | None = None
    path: Path | None = None
    text: str | None = None
    #: The second sentence, for a model that reads two.
    pair: str | None = None
    #: Leads back from the outputs' coordinates to the image's.
    placement: Placement | None = None
    #: Where a text's own tokens, or a clip's own steps, lie in its padded row.
    tokens: range | None = None
    #: How many tokens a text had before the model's own limit cut it, if it did.
    truncated_from: int | None = None
    #: For places in a text, the number of the token that each lies in.
    token_at: Callable[[Sequence[int]], list[int]] | None = field(default=None, compare=False, repr=False)

    @property
    def title(self) -> str:
        return " / ".join(filter(None, [self.text, self.pair])) or self.id

    def beside(self, other: Sample) -> Sample:
        """With what another source knows of the same row."""
        return replace(other, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Batch:
    samples: list[Sample]
    #: Row `i` is `samples[i]`. Further rows only fill a batch that may not be smaller, and are to be ignored.
    feeds: dict[str, Array]


class Source(ABC):
    #: Whether a sample that comes again in a batch is altered, so that no two rows are equal.
    varies_repeats = False

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def inputs(self) -> list[str]:
        """The names of the inputs that it feeds."""

    @property
    def is_shared(self) -> bool:
        """Whether all its samples go together with each of the other sources', as CLIP's prompts do."""
        return False

    @abstractmethod
    def sample(self, index: int) -> Sample:
        """What is known of a sample without reading it."""

    @abstractmethod
    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        """The samples at exactly these shapes. They repeat if the shapes have room for more."""

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        """How many samples a batch of these shapes holds."""
        return max(max((shapes[name] for name in self.inputs), key=len)[:1] or [1]) or 1

    def capacity(self, shapes: Mapping[str, Shape]) -> int:
        """How many of those reach every input."""
        return self.rows(shapes)

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        """Shapes that hold these samples whole. If the profile does not admit them, another is tried.

        By default its optimal ones, with the batch as near to the number of samples as it allows.
        """
        optimal = {name: profile[name].opt for name in self.inputs}
        rows = self.rows(optimal)
        return {
            name: (max(len(indices), profile[name].min[0]), *shape[1:]) if shape[:1] == (rows,) else shape
            for name, shape in optimal.items()
        }

    def resizes(self, index: int, profile: Profile) -> bool:
        """Whether the sample would be resized for this profile. One that takes it as it is comes first."""
        return False

    def alike(self, indices: Sequence[int], profile: Profile) -> int:
        """How many of these samples, from the first on, can share a batch."""
        return len(indices)

    def why_too_large(self, index: int, profiles: Sequence[Profile]) -> str:
        """Why a sample fits no profile, if this kind has better words for that than shapes."""
        return ""

    def size_ranges(self) -> dict[str, tuple[int, int, int]]:
        """The smallest, usual and largest size that suit these samples, by the names of the axes that they decide."""
        return {}

    @property
    def can_pad(self) -> bool:
        """Whether the model is told of padding, so that samples of unlike sizes can share a batch."""
        return True

    def streams(self, profiles: Sequence[Profile], limit: int) -> Iterator[tuple[str, list[Tensors]]]:
        """For a model with state: up to `limit` sequences by name, with each step's other inputs as a batch of one."""
        return iter(())

    def token_counts(self) -> list[int]:
        """Each sample's length, if samples are sequences that get padded."""
        return []

    def require_readable(self) -> None:
        """Refuse what only a whole data set can show to be wrong."""
        return

    def warnings(self) -> list[str]:
        """How these samples may differ from what the model's own code would make of them."""
        return []


def file_samples(paths: Sequence[Path], root: Path) -> list[Sample]:
    """The files of a data set. An id is the path below `root`, and a label the first folder in that."""
    folder = root if root.is_dir() else root.parent
    below = (Path(os.path.relpath(path, folder)) for path in paths)
    return [
        Sample(printable(name.as_posix()), printable(name.parts[0]) if name.parts[1:] else None, path)
        for name, path in zip(below, paths, strict=True)
    ]


def named_samples(paths: Sequence[Path]) -> list[Sample]:
    """Files that were named on a command line, and go by those names."""
    return [Sample(printable(str(path)), path=path) for path in paths]


def spread(available: int, limit: int) -> list[int]:
    """Up to `limit` indices, evenly spaced, so that a folder sorted by class is not sampled from one class."""
    count = min(available, limit)
    return [index * available // count for index in range(count)]
