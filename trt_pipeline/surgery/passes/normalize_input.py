"""`normalize_input`: move image preprocessing into the graph, so that the engine takes pixels as they come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal

import numpy as np
import onnx_graphsurgeon as gs
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.records.surgery import Outcome, PixelInput, Rewrite
from trt_pipeline.schema import AnyCase
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.editing import evaluate_if_fed, evaluate_rest, rewire

#: For RGB values from 0 to 1.
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except ZeroDivisionError as error:
        raise ValueError(f"{value} divides by zero") from error


Imagenet = Annotated[Literal["imagenet"], AnyCase]
Order = Annotated[Literal["rgb", "bgr"], AnyCase]


class NormalizeInputOptions(PassOptions):
    input: str | list[str] | None = None
    """The input or inputs. By default, the model's only float input of four or five axes."""
    after: str | None = None
    """Normalise this inner tensor for all that read it, rather than an input."""
    scale: Annotated[PositiveFloat, BeforeValidator(_fraction, json_schema_input_type=float | str)] | None = None
    """Multiply by this first, as in `1/255`. By default 1, or 1/255 for `uint8` with ImageNet's figures."""
    mean: float | Annotated[list[float], Field(min_length=1)] | Imagenet = 0.0
    """Then subtract this: one number, one for each of the model's channels, or `imagenet`."""
    std: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1)] | Imagenet = 1.0
    """Then divide by this, likewise."""
    channel_order: Order | None = None
    """The order of the channels that the engine is given. By default the model's."""
    model_channel_order: Order = "rgb"
    """The order that the model was trained on."""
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
        if len({len(values) for values in self.statistics} - {1}) > 1:
            raise ValueError("mean and std must have the same number of channels")
        neutral = self.factor == 1 and not any(self.statistics[0]) and set(self.statistics[1]) == {1}
        if neutral and not (self.swaps or self.dtype or self.layout):
            raise ValueError(
                "it would change nothing. Set scale, mean, std, channel_order, dtype or layout, "
                "as in {scale: 1/255, mean: imagenet, std: imagenet}"
            )
        return self

    @property
    def factor(self) -> float:
        return self.scale or (1 / 255 if self.dtype == "uint8" and "imagenet" in (self.mean, self.std) else 1)

    @property
    def statistics(self) -> list[list[float]]:
        """The mean and the deviation, in the model's order of channels."""
        step = 1 if self.model_channel_order == "rgb" else -1
        return [
            IMAGENET[name][::step] if isinstance(value, str) else value if isinstance(value, list) else [value]
            for name, value in (("mean", self.mean), ("std", self.std))
        ]

    @property
    def swaps(self) -> bool:
        return self.channel_order not in (None, self.model_channel_order)

    @property
    def channels(self) -> int | None:
        """How many channels these options are for, if they say."""
        listed = max(map(len, self.statistics))
        return listed if listed > 1 else 3 if self.swaps else None


def apply(model: Model, options: NormalizeInputOptions, context: Context) -> Outcome:
    g = Builder(model, "normalize_input")
    sites: dict[str, Any] = {}
    for tensor in _targets(model, options):
        if tensor.shape is None or tensor.dtype is None or np.dtype(tensor.dtype).kind != "f":
            raise InputError(f"needs a float tensor of known rank, but got {specs([tensor])[0]}.")
        axis = _channel_axis(tensor, options)
        order = _outer_order(len(tensor.shape), axis, options.layout)
        is_output = any(tensor is output for output in model.graph.outputs)
        if is_output:
            raise InputError(f'"{tensor.name}" is an output of the model. Name a tensor that its layers read.')
        sites[tensor.name] = {"channel_axis": axis, "order": order, "dtype": np.dtype(tensor.dtype).name}
        consumers, dtype, shape = list(tensor.outputs), tensor.dtype, list(tensor.shape)
        if not options.after:
            tensor.dtype = np.dtype(options.dtype or dtype)
            tensor.shape = [shape[source] for source in order]
        result = _normalise(g, g.wrap(tensor), axis, order, options).astype(dtype)
        if result.tensor is not tensor:
            result.tensor.shape = shape
            rewire(tensor, result.tensor, consumers)
    return Outcome(
        rewrote=[Rewrite(node=name, description="normalised it in the graph") for name in sites],
        details={"tensors": sites},
        pixel_inputs=dict.fromkeys(_fed_by(model, options, list(sites)), _pixels(options)),
    )


def _normalise(g: Builder, x: Value, axis: int, order: list[int], options: NormalizeInputOptions) -> Value:
    x = x.astype(np.float32)  # first, since TensorRT can do nothing else with uint8
    if order != sorted(order):
        x = g.transpose(x, [order.index(source) for source in range(len(order))])
    if options.swaps:
        x = g.op("Gather", x, g.ints([2, 1, 0, *range(3, options.channels or 3)]), axis=axis)
    trailing = [1] * (len(order) - axis - 1)
    mean, std = (np.reshape(values, [-1, *trailing]) for values in options.statistics)
    # Subtracting before scaling keeps every step within the range of the pixels, which FP16 can hold.
    if mean.any():
        x = x - mean / options.factor
    return x * (options.factor / std) if (std != options.factor).any() else x


def _targets(model: Model, options: NormalizeInputOptions) -> list[gs.Tensor]:
    if options.after:
        return [model.tensor(options.after)]
    inputs = {tensor.name: tensor for tensor in model.graph.inputs}
    names = [options.input] if isinstance(options.input, str) else options.input
    if not names:
        names = [spec.name for spec in specs(inputs.values()) if len(spec.shape) in (4, 5) and "float" in spec.dtype]
        if len(names) != 1:
            raise InputError(
                f"cannot tell which of {', '.join(map(str, specs(inputs.values())))} is the image. "
                "Name one or several with input."
            )
    for name in names:
        if name not in inputs:
            hint = "Use after for an inner tensor." if name in model.tensors() else suggest(name, inputs)
            raise InputError(f'the graph has no input "{name}". {hint}', key=("input",))
    return [inputs[name] for name in dict.fromkeys(names)]


def _channel_axis(tensor: gs.Tensor, options: NormalizeInputOptions) -> int:
    rank, described = len(tensor.shape), specs([tensor])[0]
    if options.channel_axis is None:
        # Video is [B,C,T,H,W], [B,T,C,H,W] or [B,T,H,W,C].
        places = list(dict.fromkeys([1, rank - 3, rank - 1] if rank > 3 else range(rank)))
    elif -rank <= options.channel_axis < rank:
        places = [options.channel_axis % rank]
    else:
        raise InputError(f"{described} has no axis {options.channel_axis}.", key=("channel_axis",))
    for sizes in [(options.channels,)] if options.channels else [(3,), (1, 2, 4)]:
        fitting = [axis for axis in places if static_size(tensor, axis) in sizes]
        if len(fitting) > 1 and rank == 5 and (options.channels or options.layout):
            raise InputError(
                f"the channels of {described} could be on axis {fitting[0]} or {fitting[1]}. Set channel_axis."
            )
        if fitting:
            return fitting[0]
    if not options.channels or static_size(tensor, places[0]) is None:
        return places[0]
    raise InputError(
        f"the options are for {options.channels} channels, which {described} does not have. "
        "Correct mean, std or channel_order, or set channel_axis."
    )


def _outer_order(rank: int, axis: int, layout: str | None) -> list[int]:
    """The model's axes in the order in which the engine takes them."""
    order = list(range(rank))
    if layout == "nhwc" or (layout == "nchw" and axis == rank - 1):
        order.remove(axis)
        order.insert(rank if layout == "nhwc" else min(1, rank - 3), axis)
    return order


def _fed_by(model: Model, options: NormalizeInputOptions, names: list[str]) -> list[str]:
    """The inputs whose pixels reach the normalisation with their values and channels as they were."""
    if not options.after:
        return names
    tensor = model.tensor(options.after)
    while tensor.inputs and tensor.inputs[0].op in ("Cast", "Identity", "Pad", "Reshape", "Resize", "Transpose"):
        tensor = tensor.inputs[0].inputs[0]
    return [tensor.name for given in model.graph.inputs if given is tensor]


def _pixels(options: NormalizeInputOptions) -> PixelInput:
    """Figures above 1, or a scale, show that the input runs to 255. Otherwise it still runs from 0 to 1."""
    whole = options.dtype == "uint8" or options.factor < 0.1 or max(map(max, options.statistics)) > 1
    return PixelInput(scale=1 if whole else 1 / 255, channel_order=options.channel_order or options.model_channel_order)


def reference(options: NormalizeInputOptions, details: Mapping[str, Any], before: Evaluate) -> Evaluate:
    def normalise(pixels: Array, site: Mapping[str, Any]) -> Array:
        mean, std = options.statistics
        last = np.moveaxis(pixels.transpose(np.argsort(site["order"])), site["channel_axis"], -1)
        if options.swaps:
            last = np.concatenate([last[..., 2::-1], last[..., 3:]], axis=-1)
        last = (last.astype(np.float64) * options.factor - mean) / std
        return np.ascontiguousarray(np.moveaxis(last, -1, site["channel_axis"]), site["dtype"])

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        sites = details["tensors"]
        raw = {name: found[name] for name in sites if (found := evaluate_if_fed(before, feeds, [name]))}
        fed = {name: normalise(pixels, sites[name]) for name, pixels in raw.items()}
        values = evaluate_rest(before, {**feeds, **fed}, names)
        return values | {name: raw[name] for name in names if name in raw}

    return evaluate


PASS = Pass(NormalizeInputOptions, apply, looks_for="image input", reference=reference)
