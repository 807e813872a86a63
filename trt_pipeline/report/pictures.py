"""Sample images as the model was fed them, with the oracle's and the candidate's boxes."""

from __future__ import annotations

import base64
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.check import GoldenCase
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.source import Preprocessing
from trt_pipeline.samples.images import restore_image
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.detections import split_by_image
from trt_pipeline.text import counted

MAX_PICTURES, MAX_BOXES = 8, 40
_SIDE = 384


@dataclass(frozen=True)
class Box:
    """In the pixels of the shrunken picture."""

    x: float
    y: float
    width: float
    height: float
    label: str


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    jpeg: str
    size: tuple[int, int]
    oracle: list[Box]
    candidate: list[Box]


@dataclass(frozen=True)
class _Slot:
    name: str
    values: Array
    plan: Preprocessing
    oracle: Detections | None
    candidate: Detections | None
    top_class: int | None

    @property
    def disagreement(self) -> float:
        if self.oracle is None or self.candidate is None:
            return 0.0
        if len(self.oracle) != len(self.candidate):
            return np.inf
        gaps = np.abs(np.sort(self.oracle.boxes, axis=0) - np.sort(self.candidate.boxes, axis=0))
        return float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))


def sample_pictures(bundle: Bundle) -> list[Picture]:
    """Distinct samples from the golden files. After a failed check, those that differ most come first."""
    manifest = bundle.manifest
    slots = [slot for case in manifest.golden for slot in _slots(bundle, case)]
    if manifest.check and not manifest.check.passed:
        slots.sort(key=lambda slot: -slot.disagreement)
    distinct: dict[str, _Slot] = {}
    for slot in slots:
        distinct.setdefault(slot.name, slot)
    return [_picture(slot, manifest) for slot in itertools.islice(distinct.values(), MAX_PICTURES)]


def _slots(bundle: Bundle, case: GoldenCase) -> Iterator[_Slot]:
    manifest = bundle.manifest
    layout = manifest.check.criteria.detections if manifest.check else None
    if not (layout or manifest.preprocessing):
        return
    feeds, expected = read_case(bundle, case)
    name, plan = next(iter(manifest.preprocessing.items()), None) or _guess_image_input(feeds)
    if plan is None or not feeds[name].size:
        return
    images = feeds[name].reshape(-1, *feeds[name].shape[-3:])
    oracle = split_by_image(expected, layout, len(images)) if layout else []
    actual = {output: np.load(bundle.file(path), allow_pickle=False) for output, path in case.actual.items()}
    drawable = layout and _well_shaped(actual, expected, layout, len(images))
    candidate = split_by_image(actual, layout, len(images)) if layout and drawable else []
    scores = next(iter(expected.values()))
    classifies = not layout and manifest.class_names and scores.shape == (len(images), len(manifest.class_names))
    for index, (label, values) in enumerate(zip(case.samples, images, strict=False)):
        yield _Slot(
            label,
            values,
            plan,
            oracle[index] if index < len(oracle) else None,
            candidate[index] if index < len(candidate) else None,
            int(scores[index].argmax()) if classifies else None,
        )


def _well_shaped(actual: Tensors, expected: Tensors, layout: DetectionOutputs, images: int) -> bool:
    """After a failed check, the candidate's outputs may be anything, or missing."""
    if not set(layout.names) <= set(actual):
        return False
    if layout.layout == "padded":
        return all(actual[name].shape == expected[name].shape for name in layout.names)
    slots = actual[layout.counts]
    alike = all(actual[name].shape == (slots.size, *expected[name].shape[1:]) for name in layout.names)
    return alike and bool((slots < images).all())


def _guess_image_input(feeds: Tensors) -> tuple[str, Preprocessing | None]:
    """A detector's samples may be arrays of unknown scale. Stretching their range makes them visible."""
    for name, values in feeds.items():
        if values.ndim == 4 and values.size and {values.shape[1], values.shape[3]} & {1, 3}:
            coarse = values.reshape(-1)[::97]
            low, high = float(coarse.min()), float(coarse.max())
            if np.isfinite(high - low):
                scale = (high - low or 1) / 255
                return name, Preprocessing(
                    layout="nchw" if values.shape[1] in (1, 3) else "nhwc",
                    resize="stretch",
                    pad_value=0,
                    channel_order="rgb",
                    scale=scale,
                    mean=[-low],
                    std=[1],
                )
    return "", None


def _picture(slot: _Slot, manifest: Manifest) -> Picture:
    planes = slot.values if slot.plan.layout == "nchw" else slot.values.transpose(2, 0, 1)
    step = min(-(-max(planes.shape[1:]) // _SIDE), *planes.shape[1:])
    image = restore_image(_shrink(planes, step), slot.plan.model_copy(update={"layout": "nchw"}))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=72)

    # Boxes that all lie around the unit square are fractions of the image, not pixels.
    fractions = slot.oracle is not None and len(slot.oracle) and np.abs(slot.oracle.boxes).max() <= 2
    scale = np.array(image.size * 2) if fractions else np.full(4, 1 / step)
    if slot.top_class is not None:
        caption = f"the oracle says {_class_name(slot.top_class, manifest)}"
    elif slot.oracle is not None:
        caption = counted(len(slot.oracle), "detection")
        if slot.candidate is not None and len(slot.candidate) != len(slot.oracle):
            caption = f"{caption} by the oracle, {len(slot.candidate)} by the candidate"
        caption += f", the best {MAX_BOXES} drawn" if len(slot.oracle) > MAX_BOXES else ""
    else:
        caption = ""
    oracle, candidate = (_boxes(side, scale, manifest) for side in (slot.oracle, slot.candidate))
    return Picture(slot.name, caption, base64.b64encode(buffer.getvalue()).decode(), image.size, oracle, candidate)


def _shrink(planes: Array, step: int) -> Array:
    """The mean of each `step` x `step` block. Shrinking first makes everything after it cheap."""
    channels, height, width = planes.shape[0], planes.shape[1] // step, planes.shape[2] // step
    total = np.zeros((channels, height, width), np.float32)
    for row, column in itertools.product(range(step), repeat=2):
        total += planes[:, row : height * step : step, column : width * step : step]
    return np.asarray(np.nan_to_num(total / step**2))


def _boxes(detections: Detections | None, scale: Array, manifest: Manifest) -> list[Box]:
    if detections is None:
        return []
    boxes = []
    best = detections[:MAX_BOXES]
    y_first = any(record.name == "combined_nms" for record in manifest.passes)  # TensorFlow's order
    scaled = best.boxes[:, [1, 0, 3, 2] if y_first else slice(None)] * scale
    for corners, score, category in zip(scaled, best.scores, best.classes, strict=True):
        if np.isfinite([*corners, category]).all():
            low, extent = np.minimum(corners[:2], corners[2:]), np.abs(corners[2:] - corners[:2])
            x, y, width, height = (round(float(value), 1) for value in (*low, *extent))
            boxes.append(Box(x, y, width, height, f"{_class_name(int(category), manifest)} {score:.2f}"))
    return boxes


def _class_name(index: int, manifest: Manifest) -> str:
    names = manifest.class_names or []
    return names[index] if 0 <= index < len(names) else f"class {index}"
