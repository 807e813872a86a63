"""Trying every reading of a head against its values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trt_pipeline.errors import quoted
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import at_trial_size, synthetic_feeds
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.head import Head, ImageInput
from trt_pipeline.shapes import Array, Tensors, TensorSpec
from trt_pipeline.signature.heads import boxes, scores
from trt_pipeline.signature.heads.clues import Clues, with_declared_extras
from trt_pipeline.signature.heads.layouts import layouts, outputs_by_stride
from trt_pipeline.signature.heads.seen import Seen
from trt_pipeline.tasks.detection.head import head_table
from trt_pipeline.text import counted

#: Each field, and the test that gives the readings of it that the values leave possible.
_TESTS: dict[str, Callable[[Head, Seen], list[Head]]] = {
    "labelled": scores.labels,
    "strides": boxes.grids,
    "normalised": boxes.units,
    "y_first": boxes.axis_orders,
    "extras": scores.extras,
    "box_format": boxes.box_formats,
    "activation": scores.activations,
    "objectness": scores.objectness,
    "needs_nms": scores.suppression,
}
#: Fewer boxes than this do not overrule a default, and more images than this add nothing.
_FEWEST_BOXES, _MOST_IMAGES = 32, 4
#: Fewer values than this can look like boxes and scores by chance.
_FEWEST_VALUES = 48
_FORMATS = {"corners": "corners", "centre": "centres and sizes", "corner_size": "top left corners and sizes"}


def find_heads(model: Model, clues: Clues, feeds: Tensors, *, real: bool) -> tuple[list[Head], dict[str, int]]:
    """The readings of a model's head, and the stride of each output that is a level of a pyramid.

    A model that takes no image shows a head only on `real` samples, and only if they leave one reading.
    """
    declared = specs(model.graph.outputs)
    if not (clues.image or real) or not (declared[1:] or any(len(spec.shape) == 3 for spec in declared)):
        return [], {}
    outputs, size = Session(model).run(feeds), clues.image.size_in(feeds) if clues.image else None
    heads = read_head(outputs, clues, size)
    is_sure = len(heads) == 1 and sum(outputs[name][0].size for name in heads[0].tensors) >= _FEWEST_VALUES
    return heads if clues.image or is_sure else [], _levels(outputs, feeds, clues.image) if clues.image else {}


def _levels(outputs: Tensors, feeds: Tensors, image: ImageInput) -> dict[str, int]:
    """SCRFD stacks the cells of all images on one axis, so only one image's share of it shows the stride."""
    images = len(feeds[image.name]) if np.ndim(feeds.get(image.name, 0)) == 4 else 1
    shares = {name: each[: len(each) // images] if each.ndim == 2 else each for name, each in outputs.items()}
    return outputs_by_stride(_specs(shares), image.size_in(feeds))


def _specs(outputs: Tensors) -> list[TensorSpec]:
    return [TensorSpec(name=name, dtype=each.dtype.name, shape=each.shape) for name, each in outputs.items()]


def read_head(outputs: Tensors, clues: Clues, size: tuple[int, int] | None) -> list[Head]:
    """The readings that survive a batch of a model's outputs. Only one that survives alone may be taken."""
    shapes = _specs(outputs)
    levels = outputs_by_stride(shapes, size)
    found: list[list[Head]] = []
    for layout in layouts([spec for spec in shapes if spec.name not in levels and outputs[spec.name].dtype != object]):
        if seen := _see(
            head_table(layout, {name: outputs[name][:_MOST_IMAGES] for name in layout.tensors}), clues, size
        ):
            heads = [with_declared_extras(head, clues) for head in scores.labels(layout, seen)]
            for field, test in _TESTS.items():
                heads = [each for head in heads for each in ([head] if field in head.because else test(head, seen))]
                heads = list(filter(_has_room, heads))
            if heads := [head for head in heads if _holds_together(head, seen)]:
                found.append(heads)

    def merit(heads: list[Head]) -> tuple[int, ...]:
        """A layout that leaves nothing open, and that explains the most outputs."""
        return heads[0].extras != "unknown", len(heads) == 1, len(heads[0].parts), heads[0].labelled

    return [head for heads in found if merit(heads) == max(map(merit, found)) for head in heads]


def settle(head: Head, table: Array, clues: Clues, size: tuple[int, int] | None) -> Head:
    """`head`, changed wherever the values show another reading of a field that nothing has settled."""
    seen, settled = _see(table[:_MOST_IMAGES], clues, size), head.because
    if seen is None or seen.count < _FEWEST_BOXES:
        return head
    for field, test in _TESTS.items():
        found = [] if field in head.because else test(head, seen)
        if len(found) == 1 and found[0].extras != "unknown" and (found[0].labelled or _has_room(found[0])):
            head = found[0].model_copy(update={name: getattr(head, name) for name in settled})
    return head.model_copy(update={"because": settled})


def settle_on_noise(model: Model, head: Head, clues: Clues) -> Head:
    """Noise is all background to a detector, which shows most of its layout. The samples are asked again later."""
    is_stated = {"objectness", "extras"} <= head.because.keys() and head.because.keys() & {"box_format", "strides"}
    if is_stated or clues.image is None or not clues.image.name:
        return head
    fixed = at_trial_size(model, batch=1)
    feeds = synthetic_feeds(fixed, {tensor.name: tensor.shape for tensor in fixed.graph.inputs})
    try:
        return settle(
            head, head_table(head, Session(fixed, head.tensors).run(feeds)), clues, clues.image.size_in(feeds)
        )
    except OracleError:
        return head


def _see(table: Array, clues: Clues, size: tuple[int, int] | None) -> Seen | None:
    return Seen(table, clues, size) if table[..., :4].any() and np.isfinite(table).all() else None


def _has_room(head: Head) -> bool:
    """Whether the scores have a channel, and the extras are a whole tensor or the end of the only one."""
    if head.width is None:
        return True
    if head.labelled:
        return head.width == 6 + head.extra_channels or "extras" not in head.because
    whole_parts = len(head.parts) == 1 or head.extra_channels in (0, head.parts[-1].width)
    return whole_parts and (head.class_count or 0) > 0


def _holds_together(head: Head, seen: Seen) -> bool:
    """What no single field shows."""
    if not boxes.covers_the_image(head, seen) or (head.strides and not head.objectness):
        return False
    if head.labelled:
        return True
    if scores.has_background_class(head, seen):
        return False
    if len(head.parts) > 1:
        return not head.objectness or scores.shows_objectness(head, seen) is not False
    # Any table of fractions, or of logits, has the form of a head. Only pixels beside probabilities are rare.
    is_common = head.normalised or head.activation != "none"
    is_counted = seen.is_dense or seen.count % 100 == 0
    return not is_common or (is_counted and scores.finds_little(head, seen))


def describe(head: Head) -> str:
    """As in `"output0" holds centres and sizes, an objectness and scores for 80 classes`."""
    boxes = _FORMATS[head.box_format]
    if head.strides:
        boxes = f"undecoded boxes for the strides {', '.join(map(str, head.strides))}"
    classes = counted(head.class_count, "class", "classes") if head.class_count else "each class"
    columns = [
        ("normalised " if head.normalised else "") + boxes + (" with y first" if head.y_first else ""),
        "an objectness" if head.objectness else "",
        "a score and a label"
        if head.labelled
        else f"{'scores' if head.activation == 'none' else 'logits'} for {classes}",
        'a logit for "no object"' if head.activation == "softmax" else "",
        {"none": "", "unknown": "channels of an unknown kind"}.get(head.extras, head.extras),
    ]
    *first, last = filter(None, columns)
    return f"{quoted(head.tensors)} {'hold' if head.parts[1:] else 'holds'} {', '.join(first)} and {last}"
