"""`argmax`: from a segmenter's scores for each class to one small integer for each pixel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.resampling import bilinear
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.placement import Placement
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.outputs.operands import pixel_scores
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.tasks.context import MARGINS, context_name
from trt_pipeline.tasks.top_class import margins

#: 255 is left for the pixels that masks ignore.
_MOST_BYTE_CLASSES = 255


class ArgmaxOptions(PassOptions):
    tensor: str | None = None
    """The output with the scores. By default the only one of four axes."""
    class_axis: Literal[1, 3, -1] | None = None
    """By default the one that the shape leaves beside the image's height and width."""
    upsample: bool = True
    """Resize the scores to the input's size first, as the libraries do. `false` gives a coarser map, for less work."""
    dtype: Annotated[Literal["uint8", "int32"], AnyCase] | None = None
    """By default `uint8`, and `int32` for more than 255 classes."""
    output: str = "labels"
    """The name of the `[B,H,W]` output that replaces the scores."""


class ArgmaxDetails(Record):
    tensor: str
    class_axis: int
    classes: int
    dtype: str
    image: str | None
    """The input whose size the scores are resized to, if they are."""
    side_axes: tuple[int, int] = (-2, -1)


def apply(model: Model, options: ArgmaxOptions, context: Context) -> Outcome:
    details = _details(model, options, context.signature)
    g, tensor = Builder(model, "argmax"), model.tensor(details.tensor)
    scores = g.wrap(tensor) if details.class_axis == 1 else g.transpose(g.wrap(tensor), [0, 3, 1, 2])
    if details.image:
        image = g.wrap(model.tensor(details.image))
        sides = [g.size(image, axis + 4) for axis in details.side_axes]
        scores = _resized(scores, g.dims([g.size(scores, 0), details.classes, *sides]))
    picked = g.op("ArgMax", scores, axis=1, keepdims=0, dtype=np.int64)
    # TensorRT makes bytes only from floats.
    labels = (picked.astype(np.float32) if details.dtype == "uint8" else picked).astype(details.dtype)
    made = g.output(labels, options.output, [(tensor.shape or [None])[0], None, None])
    model.graph.outputs = [made if output is tensor else output for output in model.graph.outputs]
    description = f'picked one of {details.classes} classes for each pixel, as {details.dtype} "{options.output}"'
    return Outcome(
        rewrote=[Rewrite(node=tensor.name, description=description)], details=details.model_dump(mode="json")
    )


def _resized(scores: Value, sizes: Value) -> Value:
    g = scores.builder
    nothing = g.wrap(gs.Variable.empty())
    return g.op("Resize", scores, nothing, nothing, sizes, mode="linear", coordinate_transformation_mode="half_pixel")


def _details(model: Model, options: ArgmaxOptions, signature: Signature) -> ArgmaxDetails:
    scores = pixel_scores(model, signature, options.tensor, options.class_axis)
    name, classes = scores.tensor, scores.classes
    if classes < 2 or (options.dtype == "uint8" and classes > _MOST_BYTE_CLASSES):
        raise InputError(f'"{name}" has {classes} classes. It needs two or more, and for uint8 at most 255.')
    return ArgmaxDetails(
        tensor=name,
        class_axis=scores.class_axis,
        classes=classes,
        dtype=options.dtype or ("uint8" if classes <= _MOST_BYTE_CLASSES else "int32"),
        image=scores.image if options.upsample and scores.is_coarse else None,
        side_axes=image_settings(signature)[scores.image].side_axes,
    )


def reference(options: ArgmaxOptions, details: ArgmaxDetails, before: Evaluate) -> Evaluate:
    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        if options.output not in names or options.output in feeds:
            return before(feeds, names)
        values = before(feeds, list(dict.fromkeys(details.tensor if n == options.output else n for n in names)))
        labels, near = [], []
        for scores in np.moveaxis(values[details.tensor], details.class_axis, -1):  # one photo's may be large
            if details.image:
                height, width = (feeds[details.image].shape[axis] for axis in details.side_axes)
                scores = bilinear(scores, Placement(scores.shape[1::-1], (width, height), (0, 0), (width, height)))
            labels.append(scores.argmax(axis=-1).astype(details.dtype))
            near.append(margins(scores[None])[0])
        return values | {options.output: np.array(labels), context_name(MARGINS, options.output): np.array(near)}

    return evaluate


PASS = Pass(ArgmaxOptions, apply, looks_for="scores for each pixel", reference=reference, details=ArgmaxDetails)
