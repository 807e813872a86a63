"""A head as the options of a pass, and what the samples say against the way that a pass has read one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model
from trt_pipeline.records.head import Head, ImageInput
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.clues import RECIPE, Clues, read_clues
from trt_pipeline.signature.heads.objections import against_keypoints, against_labels, against_scores
from trt_pipeline.signature.heads.reading import describe, settle
from trt_pipeline.surgery.recipe_text import flow

BoxFormatOption = Annotated[
    Literal["corners", "centre", "center", "corner_size"],
    BeforeValidator(lambda value: "centre" if value == "center" else value),
    AnyCase,
]
ImageSizeOption = tuple[PositiveInt, PositiveInt] | Literal["input"]
Options = dict[str, Any]


class HeadDetails(Record):
    """How a pass read a head."""

    head: Head
    clues: Clues

    def size(self, feeds: Tensors) -> tuple[int, int] | None:
        return self.clues.image.size_in(feeds) if self.clues.image else None


def model_clues(model: Model, signature: Signature, image_size: ImageSizeOption | None = None) -> Clues:
    clues = read_clues(model, signature)
    if image_size == "input" and clues.image is None:
        raise InputError("the model has no single input of images. Give height and width.", key=("image_size",))
    if isinstance(image_size, tuple):
        return clues.model_copy(update={"image": ImageInput(name="", height_axis=2, size=image_size)})
    return clues


def with_stated(head: Head, **fields: Any) -> Head:
    """With those of `fields` that the recipe sets."""
    return head.settled(RECIPE, **{name: value for name, value in fields.items() if value is not None})


def require_supported(
    name: str, details: HeadDetails, feeds: Tensors, table: Array, as_options: Callable[[Head], Options]
) -> None:
    """Raises if the samples' `table` shows another reading than that of the pass `name`, and says which keys to set."""
    head = details.head
    if objection := against_labels(head, table):
        raise InputError(f"{name}: {objection}", key=("surgery",))
    shown = settle(head, table, details.clues, details.size(feeds))
    used, wanted = as_options(head), as_options(shown)
    if changed := ", ".join(f"{key}: {flow(value)}" for key, value in wanted.items() if used.get(key) != value):
        raise InputError(
            f"{name}: the samples show that {describe(shown)}. Set {changed}. If they mislead, set "
            "what the model really gives.",
            key=("surgery",),
        )
    if objection := against_keypoints(head, table) or against_scores(head, table):
        raise InputError(f"{name}: {objection}", key=("surgery",))


def split_options(head: Head) -> Options:
    """Those of `yolo_split`, but for `image_size`."""
    options: Options = {"layout": "v5" if head.objectness else "v8"}
    options["tensor"] = head.tensors if head.parts[1:] else head.tensors[0]
    if not head.parts[1:] and head.parts[0].channel_axis != (2 if head.objectness else 1):
        options["transposed"] = True
    options |= {"strides": list(head.strides)} if head.strides else _box_options(head)
    options["classes"] = head.class_count
    if head.extras != "none":
        options["extras"] = "none" if head.extras == "unknown" else head.extras
        options |= {"keypoint_shape": head.keypoint_shape and list(head.keypoint_shape)}
    return {key: value for key, value in (options | _activation(head)).items() if value is not None}


def nms_options(head: Head) -> Options | None:
    """`None` if `nms` cannot read the head without `yolo_split`."""
    if len(head.parts) != 2 or head.parts[0].channel_axis != 2 or head.parts[1].channel_axis is None:
        return None
    if head.objectness or head.normalised or head.y_first or head.strides:
        return None
    boxes, scores = head.tensors
    layout = "bnc" if head.parts[1].channel_axis == 2 else "bcn"
    return {"boxes": boxes, "scores": scores, "scores_layout": layout} | _box_options(head) | _activation(head)


def top_options(head: Head) -> Options:
    """Those of `top_detections`, but for `image_size`."""
    options: Options = dict(zip(("boxes", "scores", "classes"), head.tensors, strict=False))
    if head.labelled and len(head.parts) == 2:
        options["classes"] = options.pop("scores")
    elif not head.parts[1:]:
        options |= {"labelled": head.labelled} | ({"transposed": True} if head.parts[0].channel_axis == 1 else {})
    if head.keypoint_shape:
        options["keypoint_shape"] = list(head.keypoint_shape)
    return options | _activation(head) | _box_options(head)


def _box_options(head: Head) -> Options:
    return {"box_format": head.box_format} | ({"y_first": True} if head.y_first else {})


def _activation(head: Head) -> Options:
    return {} if head.activation == "none" else {"activation": head.activation}
