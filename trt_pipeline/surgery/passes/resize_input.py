"""`resize_input`: the engine takes a camera's frames, and gives coordinates in the frame's pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import Field

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image import Placement, Preprocessing, nodes
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions, Order
from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.metadata import set_image_config
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors, TensorSpec
from trt_pipeline.signature.passes import as_image
from trt_pipeline.signature.pixel_paths import image_inputs
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.detection.frame_coordinates import FrameCoordinates
from trt_pipeline.surgery.editing import rewire

Side = Annotated[int, Field(ge=1, le=16384)]


class ResizeInputOptions(PassOptions):
    frame: tuple[Side, Side]
    """The height and width of the frames."""
    channel_order: Order = "rgb"
    """The order of the frames' channels. OpenCV's is `bgr`."""
    input: str | None = None
    """By default, the model's only input that has the shape of images."""
    size: tuple[Side, Side] | None = None
    """The height and width to run the model at, if it takes any. By default what its configuration says."""
    boxes: Annotated[Literal["pixels", "normalised"], AnyCase] = "pixels"
    """What the model's own boxes are in: pixels of its input, or 0 to 1 across it."""


class ResizeInputDetails(Record):
    input: str
    dtype: str
    """What the model's own input was."""
    preprocessing: Preprocessing
    placement: Placement
    coordinates: FrameCoordinates | None


def apply(model: Model, options: ResizeInputOptions, context: Context) -> Outcome:
    tensor = image_inputs(model, context.signature, options.input)[0]
    meaning = as_image(model, context.signature, context.samples, tensor.name)
    plan, config, notes = _plan(specs([tensor])[0], ImageSettings.of(meaning), context.samples.image_options)
    placement = plan.place(options.frame[::-1], _canvas(tensor, plan, options, config))
    details = ResizeInputDetails(
        input=tensor.name,
        dtype=np.dtype(tensor.dtype).name,
        preprocessing=plan,
        placement=placement,
        coordinates=_coordinates(options, context, plan, placement),
    )
    g = Builder(model, "resize_input")
    _take_frames(g, tensor, details, options)
    if details.coordinates:
        details.coordinates.add_nodes(g)
    else:
        notes.append("no earlier pass gives detections, so any coordinates stay in the model's own pixels")
    frames = ModelImageOptions(resize=plan.resize, pad_value=plan.pad_value, channel_order=options.channel_order)
    set_image_config(model, frames)
    (width, height), (x, y) = placement.resized, placement.offset
    description = f"takes frames, which become {width}x{height} at ({x}, {y}) in the model's input"
    return Outcome(
        rewrote=[Rewrite(node=tensor.name, description=description)],
        notes=notes,
        variant=plan.resize,
        details=details.model_dump(mode="json"),
        exact_outputs=details.coordinates.outputs if details.coordinates else [],
        detections=details.coordinates.moved_layout if details.coordinates else None,
        inputs={tensor.name: _frames(specs([tensor])[0], meaning, frames, details)},
    )


def _plan(
    spec: TensorSpec, image: ImageSettings | None, recipe: ImageOptions
) -> tuple[Preprocessing, ModelImageOptions, list[str]]:
    if image is None or len(spec.shape) != 4:
        raise InputError(f"needs an input of shape [B,C,H,W] or [B,H,W,C] with 1 or 3 channels, but got {spec}.")
    config, notes = image.config, []
    config.require_settled(recipe)
    plan = image.preprocessing or image.prepared(spec, recipe, config).preprocessing
    assert plan
    if plan.in_engine:
        raise InputError(f'"{spec.name}" already takes frames. List the pass once.')
    if recipe.antialias or recipe.interpolation not in (None, "bilinear"):
        raise InputError(
            "the engine resizes as OpenCV's bilinear does, without antialiasing. "
            "Remove interpolation and antialias from samples, or resize outside the engine."
        )
    if config.resize and plan.antialias:
        notes.append(
            f"{config.origin or 'the model'} asks for an antialiased {plan.interpolation} resize, and the engine's "
            "is OpenCV's bilinear. evaluate shows what that costs"
        )
    return plan.for_engine(), config, notes


def _frames(
    spec: TensorSpec, before: InputMeaning, config: ModelImageOptions, details: ResizeInputDetails
) -> InputMeaning:
    """The engine does all that the recipe's keys say, so a photo only has to become a frame."""
    recipe = ImageOptions(pixel_range=details.preprocessing.pixel_range)
    settings = ImageSettings(layout="nhwc", channels=3).prepared(spec, recipe, config)
    assert settings.preprocessing
    plan = settings.preprocessing.model_copy(
        update={"in_engine": details.placement, "maps_back": bool(details.coordinates)}
    )
    because = f"resize_input takes frames. For the model itself, {before.because}"
    return settings.model_copy(update={"preprocessing": plan}).meaning(before, because)


def _canvas(
    tensor: gs.Tensor, plan: Preprocessing, options: ResizeInputOptions, config: ModelImageOptions
) -> tuple[int, int]:
    spec = specs([tensor])[0]
    own, wanted = plan.canvas(spec.shape), (options.size or config.size or (-1, -1))[::-1]
    width, height = (side if side != -1 else other for side, other in zip(own, wanted, strict=True))
    if -1 in (width, height):
        raise InputError(f"{spec} takes any size. Say which to resize to, as in size: [640, 640].")
    if options.size and (height, width) != options.size:
        raise InputError(f"the size of {spec} is fixed. Remove size.", key=("size",))
    return width, height


def _coordinates(
    options: ResizeInputOptions, context: Context, plan: Preprocessing, placement: Placement
) -> FrameCoordinates | None:
    if (layout := context.signature.detections) is None:
        return None
    if "angles" in layout.extras and plan.resize == "stretch" and not math.isclose(*placement.zoom, rel_tol=0.01):
        raise InputError("a rotated box is no rectangle once it is stretched. Set samples.resize to letterbox or crop.")
    return FrameCoordinates(layout=layout, placement=placement, normalised=options.boxes == "normalised")


def _take_frames(g: Builder, tensor: gs.Tensor, details: ResizeInputDetails, options: ResizeInputOptions) -> None:
    plan, (width, height) = details.preprocessing, details.placement.canvas
    readers, batch = list(tensor.outputs), tensor.shape[0]
    if details.dtype == "uint8" and (others := [node for node in readers if node.op not in ("Cast", "Shape")]):
        raise InputError(
            f'node "{others[0].name}" works on the uint8 input, which TensorRT cannot make of resized frames. '
            "Put the legalize pass first."
        )
    tensor.dtype, tensor.shape = np.dtype(np.uint8), [batch, *options.frame, 3]
    x = nodes.from_frames(plan, g.wrap(tensor), details.placement, options.channel_order)
    x = g.op("Round", x) if details.dtype == "uint8" else x.astype(details.dtype)
    channels = len(plan.mean)
    x.tensor.shape = [batch, channels, height, width] if plan.layout == "nchw" else [batch, height, width, channels]
    rewire(tensor, x.tensor, readers)


def reference(options: ResizeInputOptions, details: ResizeInputDetails, before: Evaluate) -> Evaluate:
    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        fed, coordinates = dict(feeds), details.coordinates
        if details.input in feeds:
            x = details.preprocessing.from_frames(feeds[details.input], details.placement, options.channel_order)
            fed[details.input] = (np.rint(x) if details.dtype == "uint8" else x).astype(details.dtype)
        if coordinates is None:
            return before(fed, names)
        counts = [coordinates.layout.counts] if set(names) & set(coordinates.outputs) else []
        return coordinates.move(before(fed, list(dict.fromkeys([*names, *counts]))))

    return evaluate


PASS = Pass(ResizeInputOptions, apply, looks_for="image input", reference=reference, details=ResizeInputDetails)
