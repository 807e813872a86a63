"""Tensors of the same name, type and shape can still mean something else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.nightly.differences import flatten, source_changed
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.shapes import Array

#: What changed, and how.
Changes = Iterator[tuple[str, str]]

#: The options of `nms` that decide which objects are reported, and that `DetectionOutputs` does not record.
_NMS_RULES = ("class_agnostic", "multi_label", "max_per_class")
#: An FP16 source's rounding stays within this of 1.
_NEARLY_ONE = 5e-3


def meaning_changes(baseline: Bundle, candidate: Bundle) -> Changes:
    """Those that show in the manifests and the golden files, whether or not the model was retrained."""
    before, after = baseline.manifest, candidate.manifest
    if after.timing_only and not before.timing_only:
        yield "samples", "the candidate was made from noise, so it is fit only for timing"
    for name in sorted(before.preprocessing.keys() & after.preprocessing.keys()):
        yield from _changed(
            f"preprocessing of {name}", dict(before.preprocessing[name]), dict(after.preprocessing[name])
        )
    yield from _changed("tokenization", _tokenization(before), _tokenization(after))
    yield from _class_changes(before.class_names or [], after.class_names or [])
    yield from _changed("pooling", _pooling(before), _pooling(after))
    yield from _changed("detections", _detection_rules(before), _detection_rules(after))
    old, new = _scales(baseline), _scales(candidate)
    yield from (
        (f"output {name}", f"{old[name]} became {new[name]}") for name in old if new.get(name, old[name]) != old[name]
    )


def edited_otherwise(before: Manifest, after: Manifest) -> bool:
    """Whether two recipes made different FP32 graphs of one model. Those must still give the same answers."""

    def source(manifest: Manifest) -> set[str]:
        data = ("samples/", "evaluate/", "reference/", "plugins/")
        tools = {"exporter", *(manifest.export.versions if manifest.export else ())}
        return {digest for name, digest in manifest.inputs.items() if not (name.startswith(data) or name in tools)}

    def edits(manifest: Manifest) -> dict[str, str]:  # some passes build the samples' preprocessing into the graph
        return {key: value for key, value in flatten(manifest.recipe) if key.startswith(("surgery", "samples."))}

    same_model = not source_changed(before, after) or source(before) == source(after)
    same_graph = before.files.get("graphs/surgery.onnx") == after.files.get("graphs/surgery.onnx")
    return same_model and not same_graph and edits(before) != edits(after)


def _changed(subject: str, old: Mapping[str, object], new: Mapping[str, object]) -> Changes:
    """What only one side knows is no change."""
    if changed := [f"{key} {old[key]} became {new[key]}" for key in old if key in new and old[key] != new[key]]:
        yield subject, ", ".join(changed)


def _tokenization(manifest: Manifest) -> dict[str, object]:
    if (settings := manifest.tokenization) is None:
        return {}
    return dict(settings) | {"the tokenizer's file": manifest.files.get(settings.tokenizer, "")[:12]}


def _class_changes(before: list[str], after: list[str]) -> Changes:
    pairs = enumerate(zip(before, after, strict=False))
    if moved := [f'class {index} was "{old}" and is "{new}"' for index, (old, new) in pairs if old != new]:
        yield "class names", moved[0] + (f", and {len(moved) - 1} more changed" if len(moved) > 1 else "")
    elif before and after and len(before) != len(after):
        yield "class names", f"{len(before)} classes became {len(after)}"


def _pooling(manifest: Manifest) -> dict[str, object]:
    """As the pass settled it, since the recipe may leave it to the model's configuration."""
    details = next((record.details for record in manifest.passes if record.name == "pool"), None)
    if details is None:
        return {"mode": "the model's own"}
    unused = ["mask"] if details.get("mode") == "first" else []
    return {key: details.get(key) for key in ("mode", "normalize", "tensor", "mask") if key not in unused}


def _detections(manifest: Manifest) -> DetectionOutputs | None:
    return manifest.signature.detections if manifest.signature else None


def _detection_rules(manifest: Manifest) -> dict[str, object]:
    if (found := _detections(manifest)) is None:
        return {}
    rules: dict[str, object] = {
        "box order": "y1 x1 y2 x2" if found.y_first else "x1 y1 x2 y2",
        "score_threshold": found.score_threshold,
        "iou_threshold": found.iou_threshold,
    }
    rules |= {key: value for key in ("class_count", "mask_region") if (value := getattr(found, key))}
    steps: Any = manifest.recipe.get("surgery") or []
    return rules | {key: step["nms"].get(key) for step in steps if "nms" in step for key in _NMS_RULES}


def _scales(bundle: Bundle) -> dict[str, str]:
    """What each float output's values are, by the reference's answers. One that is all zeros does not say."""
    detections = _detections(bundle.manifest)
    answers: dict[str, list[Array]] = {}
    for case in bundle.manifest.golden:
        expected = read_case(bundle, case)[1]
        for name in case.outputs:
            if expected[name].dtype.kind == "f" and expected[name].any():
                answers.setdefault(name, []).append(expected[name])
    if detections is None:
        return {name: _vector_scale(batches) for name, batches in answers.items()}
    if boxes := answers.get(detections.boxes):
        in_pixels = max(np.abs(batch).max() for batch in boxes) > 2
        return {detections.boxes: "pixels" if in_pixels else "fractions of the image"}
    return {}


def _vector_scale(batches: list[Array]) -> str:
    def is_one(values: Array) -> bool:
        return bool((np.abs(values - 1) < _NEARLY_ONE).all())

    in_unit_range = all(batch.min() >= 0 and batch.max() <= 1 for batch in batches)
    for axis in (-1, 1):  # the last, or an image's channels
        if all(batch.ndim > max(axis, 0) and batch.shape[axis] > 1 for batch in batches):
            if in_unit_range and all(is_one(batch.sum(axis, dtype=np.float64)) for batch in batches):
                return "probabilities that sum to 1"
            if all(is_one(np.linalg.norm(batch.astype(np.float64), axis=axis)) for batch in batches):
                return "vectors of length 1"
    return "values that are not normalised"
