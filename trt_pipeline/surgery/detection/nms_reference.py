"""What `nms` should give, in numpy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.head import Head
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Evaluate
from trt_pipeline.surgery.detection.head_options import nms_options, require_supported
from trt_pipeline.surgery.detection.nms_options import NmsDetails, NmsOptions
from trt_pipeline.surgery.detection.own_nms.superseded import model_detections
from trt_pipeline.tasks.detection.candidates import Candidates
from trt_pipeline.tasks.detection.head import head_boxes, head_scores, head_table
from trt_pipeline.tasks.detection.matching import with_runners_up

#: The comparison is shown this many candidates beyond a full output's last. Its memory grows with their square.
_BEYOND, _MOST_RIVALS = 1024, 8192


def reference(options: NmsOptions, details: NmsDetails, before: Evaluate) -> Evaluate:
    settings = options.settings
    sources = [*details.head.tensors, *details.extras.values(), *filter(None, [details.prototypes])]
    made = [*options.names, *map(options.extra_name, details.extras)]

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        values = before(feeds, [*sources, *(name for name in names if name not in made)])
        given = {name: values[name].astype(np.float32, copy=False) for name in sources}
        table = head_table(details.head, given)
        boxes, scores = head_boxes(details.head, table, None), head_scores(details.head, table)
        if details.replaced is None:
            require_supported("nms", details, feeds, table, lambda head: nms_options(head) or {})
        candidates = [numpy_nms.find_candidates(*image, settings) for image in zip(boxes, scores, strict=True)]
        candidates = [_with_extras(image, slot, given, details) for slot, image in enumerate(candidates)]
        if details.replaced is None:
            found = [numpy_nms.suppress(image, settings) for image in candidates]
        else:
            found = model_detections(details.replaced, before, feeds, boxes, scores, settings)
            found = [_with_extras(image, slot, given, details) for slot, image in enumerate(found)]
        found = [_with_masks(image, slot, given, details) for slot, image in enumerate(found)]
        values.update(zip(made, _as_outputs(found, options), strict=True))
        return _rivals(candidates, found, scores, settings).beside(values)

    return evaluate


def decode(head: Head, values: Tensors) -> tuple[Array, Array]:
    """Corners `[B,N,4]` and scores `[B,N,C]`, from the tensors that the pass reads."""
    table = head_table(head, values)
    return head_boxes(head, table, None), head_scores(head, table)


def _rivals(candidates: list[Detections], found: list[Detections], scores: Array, settings: NmsSettings) -> Candidates:
    """The candidates that a near tie could make detections of. Only `max_candidates` can fill the last row."""
    rows = settings.max_candidates
    if rows is None:
        reached = (_reached(*image, settings) for image in zip(candidates, found, strict=True))
        candidates = [
            image[: min(count + _BEYOND, _MOST_RIVALS)] for image, count in zip(candidates, reached, strict=True)
        ]
        rows = 2 * max(map(len, candidates)) + 1
    if not settings.multi_label:
        candidates = [with_runners_up(*image, rows) for image in zip(candidates, scores, strict=True)]
    return Candidates.of(candidates, rows)


def _reached(candidates: Detections, found: Detections, settings: NmsSettings) -> int:
    """How many candidates NMS went through before its output was full."""
    if len(found) < settings.max_detections:
        return len(candidates)
    return int((candidates.scores >= found.scores[-1]).sum())


def _with_extras(image: Detections, slot: int, given: Tensors, details: NmsDetails) -> Detections:
    return image.carrying(**{kind: given[name][slot, image.sources] for kind, name in details.extras.items()})


def _with_masks(image: Detections, slot: int, given: Tensors, details: NmsDetails) -> Detections:
    if not (details.prototypes and details.mask_stride):
        return image
    prototypes = given[details.prototypes][slot]
    return image.carrying(
        masks=numpy_nms.draw_masks(image.extras["masks"], prototypes, image.boxes, details.mask_stride)
    )


def _as_outputs(found: list[Detections], options: NmsOptions) -> list[Array]:
    kinds, rows = found[0].extras, options.max_detections
    if options.outputs == "flat":
        return [*numpy_nms.flatten(found), *(np.concatenate([each.extras[kind] for each in found]) for kind in kinds)]
    return [*numpy_nms.pad(found, rows), *(numpy_nms.pad_extra(found, kind, rows) for kind in kinds)]
