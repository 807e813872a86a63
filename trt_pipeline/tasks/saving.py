"""Writing answers as files: a drawing on each photo, and the masks and pictures that the model made of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.files import PixelRange, is_image, read_image
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import Sample
from trt_pipeline.outputs import record_written, require_replaceable
from trt_pipeline.shapes import Array
from trt_pipeline.storage import replacing
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.drawing import draw
from trt_pipeline.tasks.task import Task


@dataclass(frozen=True)
class Drawings:
    #: The names of the tasks that are drawn on the photo.
    overlaid: Sequence[str]
    #: For each photo: the drawing if there is one, and then each task's own files.
    paths: Mapping[Path, Sequence[Path]]

    @classmethod
    def plan(cls, sets: Sequence[SampleSet], tasks: Sequence[Task], folder: Path) -> Drawings:
        """The files are named after the photos, and take the place of nothing but earlier ones."""
        found = (samples.sample(number).path for samples in sets for number in range(len(samples)))
        if not (photos := [path for path in dict.fromkeys(found) if path and is_image(path)]):
            raise InputError("only photos can be drawn on. Leave out -o, and use --json to save the results.")
        if folder.resolve() in {photo.resolve().parent for photo in photos}:
            raise InputError(f"{folder} holds the photos, which drawing would overwrite. Choose another folder.")
        overlaid, saving = [task.name for task in tasks if task.overlays], [task for task in tasks if task.files]
        if not (overlaid or saving):
            raise InputError(
                "this model's outputs are plain tensors, which cannot be drawn. Leave out -o, and use --json."
            )
        is_alone = len({*overlaid, *(task.name for task in saving)}) == 1
        own = [f"{'' if is_alone else f'.{at}'}{ending}" for at, task in enumerate(saving, 1) for ending in task.files]
        paths, taken, stems = {}, set[str](), dict[str, Iterator[str]]()
        for photo in photos:
            suffix = photo.suffix if photo.suffix.lower() in (".jpg", ".jpeg") else ".png"
            drawing = [suffix] if overlaid else []
            free = stems.setdefault(photo.stem, _numbered(photo.stem))
            stem = next(stem for stem in free if taken.isdisjoint(_claims(stem, own)))
            taken.update(_claims(stem, own))
            paths[photo] = [folder / f"{stem}{ending}" for ending in (*drawing, *own)]
        require_replaceable(itertools.chain(*paths.values()))
        return cls(overlaid, paths)

    def write(
        self, sample: Sample, answers: Mapping[str, Answer], names: ClassNames, pixel_range: PixelRange | None
    ) -> Sequence[Path]:
        if sample.path is None or sample.path not in self.paths:
            return ()
        contents: list[Image.Image | Array] = [one for answer in answers.values() for one in answer.files()]
        if self.overlaid:
            picture = read_image(sample.path, pixel_range)
            for name in self.overlaid:
                picture = draw(picture, answers[name], names)
            contents.insert(0, picture)
        for path, content in zip(self.paths[sample.path], contents, strict=True):
            with replacing(path) as scratch:
                if isinstance(content, Image.Image):
                    content.save(scratch, quality=90)
                else:
                    np.save(scratch, content)
            record_written([path])
        return self.paths[sample.path]


def _claims(stem: str, endings: Sequence[str]) -> set[str]:
    """The stems that a photo's files have, as a file system that ignores case sees them."""
    return {name.casefold() for name in (stem, *(Path(f"{stem}{ending}").stem for ending in endings))}


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}~{number}" for number in itertools.count(2))
