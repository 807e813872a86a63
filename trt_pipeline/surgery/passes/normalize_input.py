"""`normalize_input`: move image preprocessing into the graph, so that the engine takes pixels as they come."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import model_validator

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image import Preprocessing, nodes
from trt_pipeline.inputs.image.options import Deviation, Mean, ModelImageOptions, Order, Scale, per_channel
from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.metadata import set_image_config
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.channels import channel_axis
from trt_pipeline.signature.passes import as_image
from trt_pipeline.signature.pixel_paths import gains, image_inputs
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.editing import evaluate_if_fed, evaluate_rest, rewire

#: A gain below this divides by about 255.
_DIVIDES = 0.1


class NormalizeInputOptions(PassOptions):
    input: str | list[str] | None = None
    """The input or inputs. By default, the model's only float input of four or five axes."""
    after: str | None = None
    """Normalise this inner tensor for all that read it, rather than an input."""
    scale: Scale | None = None
    """Multiply by this first, as in `1/255`. By default 1, or 1/255 for `uint8` with ImageNet's figures."""
    mean: Mean | None = None
    """Then subtract this: one number, one for each of the model's channels, or `imagenet`."""
    std: Deviation | None = None
    """Then divide by this, likewise. With neither, `dtype: uint8` takes the model's own figures if it has them."""
    channel_order: Order | None = None
    """The order of the channels that the engine is given. By default the model's."""
    model_channel_order: Order | None = None
    """The order that the model was trained on. By default what its configuration says, or `rgb`."""
    dtype: Annotated[Literal["uint8", "float16", "float32"], AnyCase] | None = None
    """The type that the engine takes. By default the model's."""
    layout: Annotated[Literal["nchw", "nhwc"], AnyCase] | None = None
    """Whether the engine takes channels first or last. By default as the model does."""
    channel_axis: int | None = None
    """Where the model has its channels, if its shape does not show that."""

    @model_validator(mode="after")
    def _consistent(self) -> NormalizeInputOptions:
        if self.after and (self.input or self.dtype or self.layout):
            raise ValueError("input, dtype and layout describe an input, so they cannot go with after")
        if len({len(per_channel(name, getattr(self, name), "rgb")) for name in ("mean", "std")} - {1}) > 1:
            raise ValueError("mean and std must have the same number of channels")
        return self

    @property
    def says_nothing(self) -> bool:
        return not any((self.scale, self.mean, self.std, self.channel_order, self.dtype, self.layout))


class ConvertedSite(Record):
    channel_axis: int
    order: list[int]
    """The model's axes in the order in which the engine takes them."""
    dtype: str


class NormalizeInputDetails(Record):
    tensors: dict[str, ConvertedSite]
    scale: float
    mean: list[float]
    std: list[float]
    swaps: bool
    """Whether red and blue change places."""

    @property
    def plan(self) -> Preprocessing:
        """Only its arithmetic is used, on pixels whose channels are last."""
        figures = self.model_dump(include={"scale", "mean", "std"})
        return Preprocessing(layout="nhwc", resize="stretch", pad_value=0, channel_order="rgb", **figures)

    @property
    def standardises(self) -> bool:
        return any(self.mean) or set(self.std) != {1}

    @property
    def channels(self) -> int | None:
        """How many channels the figures are for, if they say."""
        listed = max(len(self.mean), len(self.std))
        return listed if listed > 1 else 3 if self.swaps else None


def apply(model: Model, options: NormalizeInputOptions, context: Context) -> Outcome:
    g, signature = Builder(model, "normalize_input"), context.signature
    targets = [model.tensor(options.after)] if options.after else image_inputs(model, signature, options.input)
    fed = {name: gain for target in targets for name, gain in gains(model, target).items()}
    meanings = {name: as_image(model, signature, context.samples, name) for name in fed}
    images = {name: found for name, meaning in meanings.items() if (found := ImageSettings.of(meaning))}
    config = next((found.config for found in images.values()), ModelImageOptions())
    as_bytes = options.dtype == "uint8" or any(
        model.tensor(name).dtype == np.uint8 and gain >= _DIVIDES for name, gain in fed.items()
    )
    details, order, notes = _arithmetic(config, options, as_bytes)
    if not fed:
        notes.append(f'the graph computes "{options.after}" from its inputs, so samples says how those are scaled')
    scales = {name: _pixel_scale(name, fed[name], one.config, details, as_bytes) for name, one in images.items()}
    sites = {tensor.name: _insert(g, tensor, options, details, images.get(tensor.name)) for tensor in targets}

    inputs = {}
    for name, before in images.items():
        left = _left_to_the_caller(before.config, scales[name], order, details)
        settings = before.model_copy(update={"layout": options.layout or before.layout})
        because = meanings[name].because
        if as_bytes or details.scale != 1 or details.standardises:
            settings = settings.prepared(specs([model.tensor(name)])[0], context.samples.image_options, left)
            because = "normalize_input has moved its normalisation into the graph"
        else:
            settings = settings.rearranged(order, context.samples.channel_order)
        inputs[name] = settings.meaning(meanings[name], because)
        if len(images) == 1 and before.expects:
            set_image_config(model, left)
    return Outcome(
        rewrote=[Rewrite(node=name, description="normalised it in the graph") for name in sites],
        notes=notes,
        details=details.model_copy(update={"tensors": sites}).model_dump(),
        inputs=inputs,
    )


def _arithmetic(
    config: ModelImageOptions, options: NormalizeInputOptions, as_bytes: bool
) -> tuple[NormalizeInputDetails, Order, list[str]]:
    """What to compute, the order of the channels that the engine is given, and where the figures came from."""
    trained = options.model_channel_order or config.channel_order or "rgb"
    scale, mean, std, notes = options.scale, options.mean, options.std, []
    # A uint8 input cannot hold standardised pixels, so what the model needs has to happen here.
    if config.normalises and not (mean or std or options.after) and (as_bytes or options.says_nothing):
        scale, mean, std = scale or config.scale, config.mean, config.std
        notes.append(f"took the figures that were not given from {config.origin}")
    details = NormalizeInputDetails(
        tensors={},
        scale=scale or (1 / 255 if as_bytes and "imagenet" in (mean, std) else 1),
        mean=per_channel("mean", mean, trained),
        std=per_channel("std", std, trained),
        swaps=options.channel_order not in (None, trained),
    )
    if details.scale == 1 and not (details.standardises or details.swaps or options.dtype or options.layout):
        raise InputError(
            "it would change nothing. Set scale, mean, std, channel_order, dtype or layout, "
            "as in {scale: 1/255, mean: imagenet, std: imagenet}."
        )
    return details, options.channel_order or trained, notes


def _pixel_scale(
    name: str, gain: float, config: ModelImageOptions, details: NormalizeInputDetails, as_bytes: bool
) -> float:
    """What the caller multiplies pixels by, given that the graph multiplies by `gain` before the normalisation."""
    if details.scale < _DIVIDES and (gain < _DIVIDES or (config.scale or 0) > _DIVIDES):
        raise InputError(
            f'the graph already takes "{name}" from 0 to 255, so scale would divide the pixels a second time. '
            "Remove scale.",
            key=("scale",),
        )
    # Any of these shows that the input runs to 255. Otherwise it still runs as it did.
    whole = as_bytes or gain * details.scale < _DIVIDES or max(*details.mean, *details.std) > max(gain, 1)
    return 1 if whole else 1 / 255 if details.standardises else config.scale or 1 / 255


def _left_to_the_caller(
    config: ModelImageOptions, scale: float, order: Order, details: NormalizeInputDetails
) -> ModelImageOptions:
    """The model's preprocessing, less what its graph now does."""
    figures = config.figures(order)
    if config.standardises and not details.standardises:
        scale = (config.scale or 1 / 255) / details.scale
        figures["mean"] = [value / details.scale for value in figures["mean"]]
    else:
        figures = dict.fromkeys(figures)
    return config.model_copy(update={"scale": scale, **figures, "channel_order": order})


def _insert(
    g: Builder,
    tensor: gs.Tensor,
    options: NormalizeInputOptions,
    details: NormalizeInputDetails,
    image: ImageSettings | None,
) -> ConvertedSite:
    if tensor.shape is None or tensor.dtype is None or np.dtype(tensor.dtype).kind != "f":
        raise InputError(f"needs a float tensor of known rank, but got {specs([tensor])[0]}.")
    if any(tensor is output for output in g.model.graph.outputs):
        raise InputError(f'"{tensor.name}" is an output of the model. Name a tensor that its layers read.')
    stated = options.channel_axis
    if stated is None and image and len(tensor.shape) <= 4:
        stated = -3 if image.layout == "nchw" else -1
    axis = channel_axis(tensor, stated, details.channels, must_be_sure=bool(details.channels or options.layout))
    order = _outer_order(len(tensor.shape), axis, options.layout)
    site = ConvertedSite(channel_axis=axis, order=order, dtype=np.dtype(tensor.dtype).name)
    consumers, dtype, shape = list(tensor.outputs), tensor.dtype, list(tensor.shape)
    if not options.after:
        tensor.dtype = np.dtype(options.dtype or dtype)
        tensor.shape = [shape[source] for source in order]
    result = _normalise(g.wrap(tensor), site, details).astype(dtype)
    if result.tensor is not tensor:
        result.tensor.shape = shape
        rewire(tensor, result.tensor, consumers)
    return site


def _normalise(x: Value, site: ConvertedSite, details: NormalizeInputDetails) -> Value:
    x = x.astype(np.float32)  # first, since TensorRT can do nothing else with uint8
    if site.order != sorted(site.order):
        x = x.builder.transpose(x, np.argsort(site.order).tolist())
    if details.swaps:
        x = nodes.swap_red_and_blue(x, site.channel_axis, details.channels or 3)
    return nodes.normalise(details.plan, x, axes_after_channels=len(site.order) - site.channel_axis - 1)


def _outer_order(rank: int, axis: int, layout: str | None) -> list[int]:
    """The model's axes in the order in which the engine takes them."""
    order = list(range(rank))
    if layout == "nhwc" or (layout == "nchw" and axis == rank - 1):
        order.remove(axis)
        order.insert(rank if layout == "nhwc" else min(1, rank - 3), axis)
    return order


def reference(options: NormalizeInputOptions, details: NormalizeInputDetails, before: Evaluate) -> Evaluate:
    def normalise(pixels: Array, site: ConvertedSite) -> Array:
        last = np.moveaxis(pixels.transpose(np.argsort(site.order)), site.channel_axis, -1)
        if details.swaps:
            last = np.concatenate([last[..., 2::-1], last[..., 3:]], axis=-1)
        return np.ascontiguousarray(np.moveaxis(details.plan.normalise(last), -1, site.channel_axis), site.dtype)

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        sites = details.tensors
        raw = {name: found[name] for name in sites if (found := evaluate_if_fed(before, feeds, [name]))}
        fed = {name: normalise(pixels, sites[name]) for name, pixels in raw.items()}
        values = evaluate_rest(before, {**feeds, **fed}, names)
        return values | {name: raw[name] for name in names if name in raw}

    return evaluate


PASS = Pass(NormalizeInputOptions, apply, looks_for="image input", reference=reference, details=NormalizeInputDetails)
