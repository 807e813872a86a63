"""What a recipe asks of `yolo_split`, and the head that this describes."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.head import Extra, Head
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import AnyCase
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.signature.heads.clues import RECIPE, Clues, with_counted_objectness, with_declared_extras
from trt_pipeline.signature.heads.reading import settle_on_noise
from trt_pipeline.signature.heads.usual import yolo_head
from trt_pipeline.surgery.contract import PassOptions
from trt_pipeline.surgery.detection.head_options import (
    BoxFormatOption,
    HeadDetails,
    ImageSizeOption,
    model_clues,
    with_stated,
)

_FORMS = {"v5": "[B,N,5+C]", "v8": "[B,4+C,N]"}
_BY_TASK: dict[str, Extra] = {"segment": "masks", "pose": "keypoints"}


class YoloSplitOptions(PassOptions):
    layout: Annotated[Literal["v5", "v8", "auto"], AnyCase] = "auto"
    """`v5` is `[B,N,5+C]` with objectness, `v8` is `[B,4+C,N]` without. `auto` takes the longer axis for N, and
    goes by the class names in the metadata, then by the scores."""
    transposed: bool | None = None
    """Whether the last two axes are swapped, as in a v8 head of `[B,N,4+C]`."""
    box_format: BoxFormatOption | None = None
    """`centre` is centre x, centre y, width and height, and `corner_size` starts with the top left corner.
    By default, what the values show."""
    y_first: bool | None = None
    """Whether y comes before x in a box."""
    strides: list[PositiveInt] | None = None
    """Of each level of a head that is not decoded, as YOLOX's is. `[]` says that it is decoded."""
    image_size: ImageSizeOption | None = None
    """Height and width, for boxes that are fractions of the image. `input` reads them from each batch."""
    activation: Annotated[Literal["sigmoid", "none"], AnyCase] | None = None
    """`sigmoid` takes the objectness and the scores for logits, and `none` as they are."""
    tensor: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The head, or its parts in order: boxes, any objectness, scores, any extras. By default, the graph's only
    output of rank 3."""
    classes: PositiveInt | None = None
    """The number of classes. By default, all the channels that are nothing else."""
    extras: Annotated[Literal["auto", "none", Extra], AnyCase] = "auto"
    """What follows the scores. `auto` reads the metadata, or knows masks by their prototypes. `none` drops it."""
    prototypes: str | None = None
    """The `[B,M,h,w]` tensor of mask prototypes. By default, the graph's only output of rank 4."""
    keypoint_shape: tuple[PositiveInt, Literal[2, 3]] | None = None
    """How many keypoints a box has, and 3 if each has a confidence or else 2. By default, from the metadata."""

    @model_validator(mode="after")
    def _consistent(self) -> YoloSplitOptions:
        if self.transposed is not None and self.layout == "auto":
            raise ValueError("transposed needs a layout, v5 or v8")
        for key, kind in (("prototypes", "masks"), ("keypoint_shape", "keypoints")):
            if getattr(self, key) and self.extras not in ("auto", kind):
                raise ValueError(f"{key} applies to {kind}, but extras is {self.extras}")
        return self


def stated_head(model: Model, signature: Signature, options: YoloSplitOptions) -> HeadDetails:
    """From the recipe, the metadata, the head's values for a seeded image, and last what is usual for its shape."""
    clues, tensors = model_clues(model, signature, options.image_size), _tensors(model, options)
    described = " and ".join(map(str, tensors))
    if model.metadata.get("end2end") == "True" and not options.tensor:
        raise InputError(f"{described} holds finished detections. Use top_detections in place of yolo_split and nms.")
    head = with_stated(
        yolo_head(tensors, options.layout, options.transposed).model_copy(update={"classes": options.classes}),
        box_format=options.box_format,
        y_first=options.y_first,
        strides=None if options.strides is None else tuple(options.strides),
        activation=options.activation,
        normalised=options.image_size is not None,
        labelled=False,
        needs_nms=True,
    )
    head = _with_extras(model, head, clues, options)
    counted = with_counted_objectness(head, clues) if options.classes in (None, clues.classes) else head
    if options.layout != "auto":
        head = with_stated(head, objectness=options.layout == "v5")
        if "objectness" in counted.because and counted.objectness != head.objectness and not options.classes:
            raise InputError(
                f"{described} is not a YOLO {options.layout} head: with the {clues.classes} classes that the metadata "
                f"names, it is a {_layout(counted)} head. Remove layout, or set classes if the metadata is wrong."
            )
    elif not (options.classes and counted.objectness):  # the spare channel may be one that `classes` drops
        head = counted
    head = settle_on_noise(model, head, clues)
    _require_room(head, described, tensors[0], options)
    if head.strides and clues.image is None:
        raise InputError("the model has no single input of images, whose size would give the grid.", key=("strides",))
    return HeadDetails(head=head, clues=clues)


def _layout(head: Head) -> str:
    return "v5" if head.objectness else "v8"


def _tensors(model: Model, options: YoloSplitOptions) -> list[TensorSpec]:
    if options.tensor:
        return specs(map(model.tensor, [options.tensor] if isinstance(options.tensor, str) else options.tensor))
    heads = [tensor for tensor in model.graph.outputs if tensor.shape is None or len(tensor.shape) == 3]
    if len(heads) != 1:
        raise InputError(
            f"a YOLO head is one output of shape {' or '.join(_FORMS.values())}, but the model gives "
            f"{', '.join(map(str, specs(model.graph.outputs)))}. Name the head or its parts with tensor, or remove "
            "the pass."
        )
    return specs(heads)


def _with_extras(model: Model, head: Head, clues: Clues, options: YoloSplitOptions) -> Head:
    kind = "masks" if options.prototypes else "keypoints" if options.keypoint_shape else options.extras
    if kind == "auto" and options.classes:
        # `classes` alone asks for plain boxes, but a rotated box without its angle is a wrong one.
        kind = "angles" if clues.task == "obb" else "none"
    if kind == "auto" and (kind := _BY_TASK.get(clues.task, "auto")) == "auto":
        return with_declared_extras(head, clues)
    if kind == "masks":
        maps = specs([model.tensor(options.prototypes)] if options.prototypes else map(model.tensor, clues.maps))
        if len(maps) != 1 or len(maps[0].shape) != 4 or maps[0].shape[1] == -1:
            raise InputError(
                "masks need one tensor of prototypes, [B,M,h,w] with a fixed M, but there is "
                f"{', '.join(map(str, maps)) or 'none'}. Name it with prototypes, or set extras: none and classes."
            )
        return head.settled(RECIPE, extras=kind, extra_channels=maps[0].shape[1], prototypes=maps[0].name)
    if kind == "keypoints":
        if (shape := options.keypoint_shape or clues.keypoint_shape) is None:
            raise InputError("the metadata does not give the keypoints' shape. Set keypoint_shape, such as [17, 3].")
        return head.settled(RECIPE, extras=kind, extra_channels=math.prod(shape), keypoint_shape=shape)
    return head.settled(RECIPE, extras=kind, extra_channels=int(kind == "angles"))


def _require_room(head: Head, described: str, first: TensorSpec, options: YoloSplitOptions) -> None:
    room = head.width and head.width - head.score_channels.start - head.extra_channels
    if len(first.shape) not in (0, 3) or (room is not None and room < (options.classes or 1)):
        rest = f" and then {head.extra_channels} channels of {head.extras}" if head.extra_channels else ""
        raise InputError(
            f"{described} is not a YOLO {_layout(head)} head, which is {_FORMS[_layout(head)]}{rest}. "
            "Check layout, transposed and classes, or name the head with tensor."
        )
    if head.extra_channels and room and options.classes not in (None, room):
        raise InputError(
            f"{described} has {room} classes before its {head.extras}, not {options.classes}. Check classes."
        )
