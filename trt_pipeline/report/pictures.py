"""Sample images as the model was fed them, with the reference's and the final graph's answers."""

from __future__ import annotations

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import bundle_tasks
from trt_pipeline.inputs.image import Placement, Preprocessing
from trt_pipeline.inputs.image.settings import ImageSettings, image_settings
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.report.labels import Box, Label, font_size, place_labels
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.task import Task

MAX_PICTURES = 8
_SIDE = 384


@dataclass(frozen=True)
class Illustration:
    name: str
    caption: str
    jpeg: str
    size: tuple[int, int]
    oracle: list[Box]
    candidate: list[Box]

    @property
    def font_size(self) -> float:
        return font_size(self.size)

    @property
    def labels(self) -> list[Label]:
        return place_labels(self.oracle, self.size)


@dataclass(frozen=True)
class _Slot:
    name: str
    values: Array
    plan: Preprocessing
    oracle: Answer
    candidate: Answer | None


def sample_pictures(bundle: Bundle) -> list[Illustration]:
    """Distinct samples from the golden files. After a failed check, those that differ most come first."""
    manifest, tasks = bundle.manifest, bundle_tasks(bundle)
    slots = [slot for case in manifest.golden if tasks for slot in _slots(bundle, case, tasks[0])]
    if manifest.check and not manifest.check.passed:
        slots.sort(key=lambda slot: -slot.oracle.change(slot.candidate) if slot.candidate else 0)
    distinct: dict[str, _Slot] = {}
    for slot in slots:
        distinct.setdefault(slot.name, slot)
    return [_picture(slot, manifest.class_names or []) for slot in itertools.islice(distinct.values(), MAX_PICTURES)]


def embed(bundle: Bundle, name: str) -> str:
    """A JPEG file of the bundle, as the source of an image."""
    return f"data:image/jpeg;base64,{base64.b64encode(bundle.file(name).read_bytes()).decode()}"


def _slots(bundle: Bundle, case: GoldenCase, task: Task) -> Iterator[_Slot]:
    name, image = next(iter(image_settings(bundle.signature).items()), ("", None))
    if image is None or not (task.drawn or image.preprocessing):
        return
    feeds, expected = read_case(bundle, case)
    if not feeds[name].size or (plan := image.preprocessing or _stretching(feeds[name], image)) is None:
        return
    frames = image.by_frame(feeds[name])
    images = frames[:, 0] if frames.ndim == 5 else frames.reshape(-1, *frames.shape[-3:])
    actual = {output: np.load(bundle.file(path), allow_pickle=False) for output, path in case.actual.items()}
    # After a failed check, the final graph's outputs may be anything, or missing.
    readable = task.drawn and task.is_readable(expected, actual, len(images))
    candidates: Sequence[Answer | None] = task.answers(actual, len(images)) if readable else [None] * len(images)
    answers = task.answers(expected, len(images))
    for label, values, answer, candidate in zip(case.samples, images, answers, candidates, strict=False):
        yield _Slot(label, values, plan, answer, candidate)


def _stretching(values: Array, image: ImageSettings) -> Preprocessing | None:
    """A detector's samples may be arrays of unknown scale. Stretching their range makes them visible."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        return None
    scale = (high - low or 1) / 255
    return Preprocessing(
        layout=image.layout, resize="stretch", pad_value=0, channel_order="rgb", scale=scale, mean=[-low], std=[1]
    )


def _picture(slot: _Slot, names: ClassNames) -> Illustration:
    planes = slot.values if slot.plan.layout == "nchw" else slot.values.transpose(2, 0, 1)
    step = min(-(-max(planes.shape[1:]) // _SIDE), *planes.shape[1:])
    image = slot.plan.model_copy(update={"layout": "nchw"}).restore(_shrink(planes, step))
    size = planes.shape[2], planes.shape[1]
    as_fed = Placement(original=size, resized=size, offset=(0, 0), canvas=size)
    oracle, candidate = slot.oracle.placed(as_fed), slot.candidate and slot.candidate.placed(as_fed)
    oracle.paint(image, 1 / step)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=72)

    caption = oracle.caption(names)
    if candidate and candidate.caption(names) != caption:
        caption = f"{caption} by the reference, {candidate.caption(names)} by the final graph"
    boxes = (_boxes(side, step, names) if side else [] for side in (oracle, candidate))
    return Illustration(slot.name, caption, base64.b64encode(buffer.getvalue()).decode(), image.size, *boxes)


def _shrink(planes: Array, step: int) -> Array:
    """The mean of each `step` x `step` block. Shrinking first makes everything after it cheap."""
    channels, height, width = planes.shape[0], planes.shape[1] // step, planes.shape[2] // step
    total = np.zeros((channels, height, width), np.float32)
    for row, column in itertools.product(range(step), repeat=2):
        total += planes[:, row : height * step : step, column : width * step : step]
    return np.asarray(np.nan_to_num(total / step**2))


def _boxes(answer: Answer, step: int, names: ClassNames) -> list[Box]:
    boxes = []
    for outline in answer.outlines(names):
        first, second, _, last = outline.corners / step
        across, down = second - first, last - first
        figures = (*first, np.hypot(*across), np.hypot(*down), np.degrees(np.arctan2(across[1], across[0])))
        x, y, width, height, degrees = (round(float(value), 1) for value in figures)
        boxes.append(Box(x, y, width, height, degrees, outline.label))
    return boxes
