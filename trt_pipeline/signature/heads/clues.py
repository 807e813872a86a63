"""What the rest of a model says about its head."""

from __future__ import annotations

import math

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.class_names import class_names, literal
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import at_trial_size
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.head import Head, ImageInput
from trt_pipeline.records.signature import Signature
from trt_pipeline.schema import Record
from trt_pipeline.signature.channels import image_layout
from trt_pipeline.tasks.detection.head import grid_shape

RECIPE, METADATA, VALUES = "the recipe", "the metadata", "the values"
_PYRAMIDS = ((8, 16, 32), (8, 16), (16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (8, 16, 32, 64, 128))


class Clues(Record):
    image: ImageInput | None = None
    classes: int | None = None
    """How many class names the metadata has."""
    task: str = ""
    """Ultralytics' word for it, such as `segment` or `obb`."""
    keypoint_shape: tuple[int, int] | None = None
    maps: dict[str, int] = {}
    """The outputs that could be mask prototypes, with their channels."""


def read_clues(model: Model, signature: Signature) -> Clues:
    metadata, outputs, keypoint_shape = model.metadata, specs(model.graph.outputs), None
    match literal(metadata.get("kpt_shape", "")):
        case [int(points), 2 | 3 as values] if points > 0:
            keypoint_shape = points, values
    return Clues(
        image=find_image(model, signature),
        classes=len(class_names(metadata) or ()) or None,
        task=metadata.get("task", ""),
        keypoint_shape=keypoint_shape,
        maps={spec.name: spec.shape[1] for spec in outputs if len(spec.shape) == 4 and spec.shape[1] > 0},
    )


def find_image(model: Model, signature: Signature | None = None) -> ImageInput | None:
    """The one input that boxes could lie in. A thermal detector's arrays are such, though no photo feeds them."""
    layouts = {name: settings.layout for name, settings in image_settings(signature or Signature()).items()}
    layouts = layouts or {tensor.name: found[0] for tensor in model.graph.inputs if (found := image_layout(tensor))}
    images = [spec for spec in specs(model.graph.inputs) if spec.name in layouts and len(spec.shape) == 4]
    if len(images) != 1:
        return None
    axis = 1 if layouts[images[0].name] == "nhwc" else 2
    height, width = images[0].shape[axis : axis + 2]
    return ImageInput(name=images[0].name, height_axis=axis, size=(height, width) if min(height, width) > 0 else None)


def pyramid(size: tuple[int, int] | None, boxes: float) -> tuple[int, ...]:
    """The strides of the usual feature pyramid that has this many cells, if one has."""
    cells = {sum(math.prod(grid_shape(size, stride)) for stride in each): each for each in _PYRAMIDS} if size else {}
    return next((strides for count, strides in cells.items() if count == boxes), ())


def with_declared_extras(head: Head, clues: Clues) -> Head:
    """With the masks, keypoints or angle that the metadata shows to follow the scores."""
    if "extras" in head.because:
        return head
    if shape := clues.keypoint_shape:
        return head.settled(METADATA, extras="keypoints", extra_channels=math.prod(shape), keypoint_shape=shape)
    if clues.task == "obb":
        return head.settled(METADATA, extras="angles", extra_channels=1)
    # YOLOv5 names its classes but not its task.
    scores = [2] if head.labelled else [clues.classes, clues.classes + 1] if clues.classes else []
    for name, channels in clues.maps.items():
        if (head.width or 0) - 4 - channels in scores or (clues.task == "segment" and len(clues.maps) == 1):
            return head.settled(METADATA, extras="masks", extra_channels=channels, prototypes=name)
    return head


def with_counted_objectness(head: Head, clues: Clues) -> Head:
    """An objectness is one channel more than the metadata has classes."""
    if "objectness" in head.because or head.labelled or not (clues.classes and head.width):
        return head
    spare = head.width - 4 - head.extra_channels - clues.classes
    return head.settled(METADATA, objectness=bool(spare)) if spare in (0, 1) else head


def mask_stride(model: Model, prototypes: gs.Tensor) -> tuple[float, float]:
    """Masks cover the input."""
    fixed = at_trial_size(model)
    image = find_image(fixed)
    match image and image.size, Facts(fixed)[fixed.tensor(prototypes.name)].shape:
        case (height, width), (_, _, int(rows), int(columns)):
            return height / rows, width / columns
    raise InputError("cannot tell how many of the boxes' pixels a mask's pixel covers. Set mask_stride.")
