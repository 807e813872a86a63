"""What each channel of a YOLO head is, from the recipe, the model's metadata and the head's shape."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import PositiveInt, model_validator

from trt_pipeline.errors import InputError
from trt_pipeline.graph.class_names import class_names, literal
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.ops.nms.settings import Extra
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import format_shape
from trt_pipeline.surgery.contract import PassOptions
from trt_pipeline.surgery.detection.yolo_decode import at_trial_size

Layout = Literal["v5", "v8"]
_FORMS = {"v5": "[B,N,5+C]", "v8": "[B,4+C,N]"}
_CHANNEL_AXIS = {"v5": 2, "v8": 1}
_FIRST_CLASS = {"v5": 5, "v8": 4}
_BY_TASK: dict[str, Extra] = {"segment": "masks", "pose": "keypoints", "obb": "angles"}


class YoloSplitOptions(PassOptions):
    layout: Annotated[Literal["v5", "v8", "auto"], AnyCase] = "auto"
    """`v5` is `[B,N,5+C]` with objectness, `v8` is `[B,4+C,N]` without. `auto` takes the longer axis for N, and
    counts the class names in the metadata."""
    transposed: bool | None = None
    """Whether the last two axes are swapped, as in a v8 head of `[B,N,4+C]`."""
    box_format: Annotated[Literal["centre", "center", "corners"], AnyCase] | None = None
    """`centre` is centre x, centre y, width and height. Unset, it is `centre`, and boxes that look otherwise fail."""
    tensor: str | None = None
    """The head. By default, the graph's only output of rank 3."""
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


class HeadLayout(Record):
    """How `yolo_split` read a head. Its extras are the last channels."""

    head: str
    layout: Layout
    classes: int | None
    """`None` if the number of channels is dynamic."""
    transposed: bool = False
    box_format: Literal["centre", "corners"] = "centre"
    extras: Literal["none", Extra] = "none"
    extra_channels: int = 0
    keypoint_shape: tuple[int, int] | None = None
    prototypes: str | None = None
    by_shape: bool = False
    """Whether only the head's shape told if it has objectness."""

    @property
    def channel_axis(self) -> int:
        return _channel_axis(self.layout, self.transposed)

    @property
    def class_channels(self) -> slice:
        first = _FIRST_CLASS[self.layout]
        return slice(first, first + self.classes if self.classes else -self.extra_channels or None)


def read_layout(model: Model, options: YoloSplitOptions) -> HeadLayout:
    head = model.tensor(options.tensor) if options.tensor else _find_head(model)
    described = f'"{head.name}" {format_shape(head.shape or ())}'
    if (axis := _find_channel_axis(head, options)) is None:
        raise InputError(f"cannot tell whether {described} is a v5 or a v8 head. Set layout.")
    channels, named = static_size(head, axis), len(class_names(model.metadata) or ()) or None
    if model.metadata.get("end2end") == "True" and not options.tensor:
        raise InputError(f"{described} holds finished detections. Use top_detections in place of yolo_split and nms.")

    extras = _find_extras(model, options, head, axis, named)
    prototypes = _find_prototypes(model, options) if extras == "masks" else None
    keypoint_shape = _find_keypoint_shape(model, options) if extras == "keypoints" else None
    width = int(extras == "angles")
    if prototypes is not None:
        width = prototypes.shape[1]
    elif keypoint_shape:
        width = keypoint_shape[0] * keypoint_shape[1]

    # How many channels lie between the box and the classes: one of objectness, or none.
    between = channels - 4 - width - named if channels and named and options.classes in (None, named) else None
    counted: Layout | None = "v8" if between == 0 else "v5" if between == 1 and not options.classes else None
    layout = counted or ("v5" if axis == 2 else "v8") if options.layout == "auto" else options.layout
    if counted and counted != layout and not options.classes:
        raise InputError(
            f"{described} is not a YOLO {layout} head: with the {named} classes that the metadata names, it is a "
            f"{counted} head. Remove layout, or set classes if the metadata is wrong."
        )

    room = channels and channels - _FIRST_CLASS[layout] - width
    wrong_rank = head.shape is not None and len(head.shape) != 3
    if wrong_rank or (room is not None and room < (options.classes or 1)):
        rest = f" and then {width} channels of {extras}" if width else ""
        raise InputError(
            f"{described} is not a YOLO {layout} head, which is {_FORMS[layout]}{rest}. "
            "Check layout, transposed and classes, or name the head with tensor."
        )
    if width and room and options.classes not in (None, room):
        raise InputError(f"{described} has {room} classes before its {extras}, not {options.classes}. Check classes.")
    return HeadLayout(
        head=head.name,
        layout=layout,
        classes=options.classes or room,
        transposed=axis != _CHANNEL_AXIS[layout],
        box_format="corners" if options.box_format == "corners" else "centre",
        extras=extras,
        extra_channels=width,
        keypoint_shape=keypoint_shape,
        prototypes=None if prototypes is None else prototypes.name,
        by_shape=options.layout == "auto" and not counted,
    )


def _channel_axis(layout: str, transposed: bool) -> int:
    return 3 - _CHANNEL_AXIS[layout] if transposed else _CHANNEL_AXIS[layout]


def _find_channel_axis(head: gs.Tensor, options: YoloSplitOptions) -> int | None:
    """A head has more boxes than channels, and only the number of boxes can be dynamic."""
    if options.layout == "auto":
        middle, last = static_size(head, 1), static_size(head, 2)
        return None if middle == last else 2 if middle is None or (last is not None and last < middle) else 1
    if options.transposed is not None:
        return _channel_axis(options.layout, options.transposed)
    # Hundreds of classes for a handful of boxes is a transposed head.
    channels, boxes = (static_size(head, _channel_axis(options.layout, swap)) or 0 for swap in (False, True))
    return _channel_axis(options.layout, boxes > 4 and channels > max(256, 8 * boxes))


def _find_head(model: Model) -> gs.Tensor:
    outputs = model.graph.outputs
    heads = [tensor for tensor in outputs if tensor.shape is None or len(tensor.shape) == 3]
    if len(heads) != 1:
        raise InputError(
            f"a YOLO head is one output of shape {' or '.join(_FORMS.values())}, but the model gives "
            f"{', '.join(map(str, specs(outputs)))}. Name the head with tensor, or remove the pass."
        )
    return heads[0]


def _find_extras(
    model: Model, options: YoloSplitOptions, head: gs.Tensor, axis: int, named: int | None
) -> Literal["none", Extra]:
    if options.extras != "auto":
        return options.extras
    if options.prototypes or options.keypoint_shape:
        return "masks" if options.prototypes else "keypoints"
    task = _BY_TASK.get(model.metadata.get("task", ""))
    if options.classes:
        # `classes` alone asks for plain boxes, but a rotated box without its angle is a wrong one.
        return "angles" if task == "angles" else "none"
    if task or not (channels := static_size(head, axis)):
        return task or "none"
    widths = {width for tensor in _maps(model) if (width := static_size(tensor, 1)) and width < channels - 4}
    if named:  # YOLOv5 names its classes but not its task
        return "masks" if any(channels - named - width in _FIRST_CLASS.values() for width in widths) else "none"
    # The first few coefficients may happen to lie between 0 and 1.
    return "masks" if widths and 0 < _count_improbable(model, head, axis) <= max(widths) else "none"


def _count_improbable(model: Model, head: gs.Tensor, axis: int) -> int:
    """How many channels there are from the first after the box that is no probability, on a seeded input."""
    fixed = at_trial_size(model)
    feeds = synthetic_feeds(fixed, {tensor.name: tensor.shape for tensor in fixed.graph.inputs})
    try:
        rows = np.moveaxis(Session(fixed, [head.name]).run(feeds)[head.name], axis, 2)
    except OracleError:
        return 0
    probable = np.cumprod(((rows >= 0) & (rows <= 1))[..., 4:].all(axis=(0, 1)))
    return int((probable == 0).sum())


def _maps(model: Model) -> list[gs.Tensor]:
    return [tensor for tensor in model.graph.outputs if len(tensor.shape or ()) == 4]


def _find_prototypes(model: Model, options: YoloSplitOptions) -> gs.Tensor:
    found = [model.tensor(options.prototypes)] if options.prototypes else _maps(model)
    if len(found) != 1 or len(found[0].shape or ()) != 4 or not static_size(found[0], 1):
        raise InputError(
            "masks need one tensor of prototypes, [B,M,h,w] with a fixed M, but there is "
            f"{', '.join(map(str, specs(found))) or 'none'}. Name it with prototypes, or set extras: none and classes."
        )
    return found[0]


def _find_keypoint_shape(model: Model, options: YoloSplitOptions) -> tuple[int, int]:
    match options.keypoint_shape or literal(model.metadata.get("kpt_shape", "")):
        case [int(points), 2 | 3 as size] if points > 0:
            return points, size
    raise InputError("the metadata does not give the keypoints' shape. Set keypoint_shape, such as [17, 3].")
