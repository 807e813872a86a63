"""Which inputs take images, and how a photo becomes each."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.inputs.image.conventions import CONVENTIONS
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions, per_channel
from trt_pipeline.inputs.image.settings import ImageSettings, image_settings
from trt_pipeline.inputs.metadata import image_config
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.shapes import Array, Shape
from trt_pipeline.signature.channels import image_layout
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.pixel_paths import first_normalisation
from trt_pipeline.signature.probe import Probe

#: A graph that takes bytes divides by 255, by 127.5, or by a deviation of about 58.
_BYTE_DIVISORS = (40, 300)
#: No mean of pixels from 0 to 1 is above this, and none of bytes is below.
_BYTE_MEAN = 16
_STRIDES = (1, 2, 4, 8, 16, 32, 64)


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    found = {}
    recipe, config = evidence.samples.image_options, image_config(evidence.model.metadata)
    for tensor in evidence.model.graph.inputs:
        name, layout, stated = tensor.name, image_layout(tensor), evidence.stated(tensor.name)
        is_told = stated or config or evidence.is_given("images")
        if stated and stated.image in ("nchw", "nhwc") and len(tensor.shape or ()) > 2:
            channels = evidence.specs[name].shape[-3 if stated.image == "nchw" else -1]
            layout = (stated.image, 3 if channels == -1 else channels) if channels in (-1, 1, 3) else None
        elif not layout and is_told and evidence.specs[name].shape[1:] == (-1, -1, -1):
            layout = "nchw", 3  # as Hugging Face's exporter leaves it
        is_video = _has_frames_after_channels(evidence.specs[name].shape, tensor)
        layout = ("nchw", evidence.specs[name].shape[1]) if is_video else layout
        arrays = evidence.arrays.get(name)
        is_beside = arrays is not None and (evidence.samples.images or evidence.samples.text)
        if not known[name].is_undecided or layout is None or is_beside:
            continue
        # A spectrogram has the shape of a grey image, so only the recipe or the metadata can say that it is one.
        has_keys = recipe.model_dump(exclude_defaults=True) and (arrays is None or arrays.dtype == np.uint8)
        if (layout[1] == 1 or is_video) and not (is_told or has_keys):
            continue
        settings = ImageSettings(layout=layout[0], channels=layout[1], frame_axis=2 if is_video else 1)
        expected, because = _expected(evidence, tensor, settings, config or ModelImageOptions())
        if expected:
            settings = settings.prepared(evidence.specs[name], recipe, expected)
        found[name] = settings.meaning(known[name], because)
    return found


def _has_frames_after_channels(shape: Shape, tensor: gs.Tensor) -> bool:
    """`[B,3,T,H,W]`. With three frames, only a convolution over time shows that it is not `[B,T,3,H,W]`."""
    if len(shape) != 5 or shape[1] not in (1, 3) or shape[4] in (1, 3):
        return False
    return shape[2] not in (1, 3) or any(node.op == "Conv" for node in tensor.outputs)


def _expected(
    evidence: InputEvidence, tensor: gs.Tensor, image: ImageSettings, config: ModelImageOptions
) -> tuple[ModelImageOptions | None, str]:
    """What the model expects of pixels, or `None` if the samples show that it is none of the usual conventions."""
    is_stated = evidence.samples.scale or evidence.samples.mean or evidence.samples.std
    if tensor.dtype == np.uint8:
        return config, "it takes bytes in the shape of images"
    if in_graph := _less_the_graphs_part(config, *first_normalisation(tensor)):
        return in_graph, "the recipe says how it takes pixels" if is_stated else "the graph normalises its pixels"
    if is_stated or config.origin or config.normalises:
        return config, f"{'the recipe' if is_stated else config.origin or 'the metadata'} says how it takes pixels"
    if (arrays := evidence.arrays.get(tensor.name)) is None or evidence.inputs_change:
        return config, "it has the shape of images, and nothing speaks against pixels from 0 to 1"
    if name := _convention_of(arrays, image):
        return config.model_copy(update=CONVENTIONS[name].model_dump(exclude_none=True)), f"its samples show {name}"
    return None, "it has the shape of images, but its samples are not scaled in any usual way"


def _less_the_graphs_part(config: ModelImageOptions, gain: float, centre: float) -> ModelImageOptions | None:
    """For a graph that starts with `(x - centre) * gain`, if that is a part of the preprocessing."""
    scale, figures = config.scale or 1 / 255, config.figures(config.channel_order or "rgb")
    takes_bytes = 1 / _BYTE_DIVISORS[1] < gain < 1 / _BYTE_DIVISORS[0] or centre > _BYTE_MEAN
    if takes_bytes and scale < 1 / _BYTE_DIVISORS[0]:
        if config.standardises and not centre:
            return config.model_copy(update={"scale": scale / gain, "mean": [one / gain for one in figures["mean"]]})
        return config.model_copy(update={"scale": 1, "mean": None, "std": None})
    own = float(np.mean(figures["mean"])), 1 / float(np.mean(figures["std"]))
    repeats = config.standardises and np.allclose((centre, gain), own, rtol=0.1)
    return config.model_copy(update={"mean": None, "std": None}) if repeats else None


def _convention_of(arrays: Array, image: ImageSettings) -> str | None:
    """Undoing the right one gives whole grey levels. If a resize has blurred those, only a plain range can show."""
    if arrays.dtype.kind != "f" or arrays.ndim < 3 or not arrays.size:
        return None
    values = np.moveaxis(image.by_frame(arrays[:8]), -3 if image.layout == "nchw" else -1, -1).astype(np.float32)
    whole, in_range = [], []
    for name, convention in CONVENTIONS.items():
        if (pixels := _restored(values, convention)) is not None and -1 < pixels.min() <= pixels.max() < 256:
            if np.ptp(pixels) > _BYTE_MEAN and np.mean(np.abs(pixels - np.rint(pixels)) < 0.07) > 0.99:
                whole.append(name)
            if np.ptp(pixels) > 160 and len(convention.mean or ()) == 1:
                in_range.append(name)
    return next((names[0] for names in (whole, in_range) if len(names) == 1), None)


def _restored(values: Array, convention: ImageOptions) -> Array | None:
    mean, std = (per_channel(name, getattr(convention, name), "rgb") for name in ("mean", "std"))
    return np.asarray((values * std + mean) / (convention.scale or 1)) if len(mean) in (1, values.shape[-1]) else None


def with_strides(signature: Signature, evidence: InputEvidence) -> Signature:
    """A model that takes any size, and that nothing says to resize for, takes a photo as it is where it can."""
    images = image_settings(signature)
    is_resized = evidence.samples.resize or evidence.samples.crop_fraction
    if is_resized or any(one.config.resize or not one.preprocessing for one in images.values()):
        return signature
    probe = Probe(evidence.model, signature)
    if not probe.sides or (sizes := probe.find_sizes()) is None:
        return signature

    def takes_steps_of(stride: int) -> bool:
        grown = {axis: sizes[axis] + (1 + 2 * side) * stride for axis, side in probe.sides.items()}
        return probe.takes({**sizes, **grown})

    stride = next(filter(takes_steps_of, _STRIDES), None)
    inputs = {
        name: one.model_copy(update={"stride": stride}).meaning(signature.inputs[name], signature.inputs[name].because)
        for name, one in images.items()
    }
    return signature.model_copy(update={"inputs": signature.inputs | inputs})
