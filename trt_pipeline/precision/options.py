"""The recipe's `precision` section."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trt_pipeline.errors import InputError
from trt_pipeline.records.comparison import Fraction
from trt_pipeline.schema import AnyCase, Options

#: The keys that steer the making of a narrow graph, and of a quantised one.
NARROWING_KEYS = ("keep_fp32", "force", "narrow_inputs", "narrow_outputs", "headroom", "max_promoted")
QUANTISING_KEYS = ("keep_fp16", "min_share", "method", "equalize", "channel_scales")
#: The types under which each key acts. `limit` acts under any, if the source came quantised.
_TYPES = {
    **dict.fromkeys(NARROWING_KEYS, ("fp16", "bf16", "int8", "fp8")),
    **dict.fromkeys(QUANTISING_KEYS, ("int8", "fp8")),
    "method": ("int8",),
}


class Selection(Options):
    """Some of a graph's nodes."""

    nodes: tuple[str, ...] = ()
    """Node names, in which `*` stands for any text. These win over `ops`."""
    ops: tuple[str, ...] = ()
    """Operator types, such as `Softmax`."""


class PrecisionOptions(Options):
    type: Annotated[Literal["fp32", "fp16", "bf16", "int8", "fp8"], AnyCase] = "fp16"
    """`fp32` leaves the graph as it is. `int8` and `fp8` quantise layers, and the rest becomes FP16."""
    keep_fp32: Selection = Selection()
    """Nodes that stay FP32."""
    force: Selection = Selection()
    """Nodes that take the narrow type even where their ranges, or the search for layers to quantise, say no."""
    narrow_inputs: bool | tuple[str, ...] = False
    """The FP32 inputs that take the narrow type, or `true` for all of them."""
    narrow_outputs: bool | tuple[str, ...] = False
    """Likewise for outputs. `true` leaves out boxes, scores and detections."""
    headroom: Annotated[float, Field(ge=1, le=1024)] = 4.0
    """How many times larger, or smaller, than on the samples a tensor may become."""
    max_promoted: Fraction = 0.5
    """The largest share of the narrow layers' weights that may go back to FP32 to meet the tolerance."""
    keep_fp16: Selection = Selection()
    """Layers that `int8` and `fp8` leave unquantised."""
    limit: Annotated[float, Field(gt=0, le=10)] | None = None
    """The error that `int8` and `fp8` may cause, as a multiple of the default for each kind of output."""
    min_share: Fraction = 0.5
    """The least share of the multiplications by weights that is worth quantising."""
    method: Annotated[Literal["mse", "max"], AnyCase] = "mse"
    """Where `int8` clips an activation: where the squared error is least, or at the largest value seen."""
    equalize: bool = True
    """Whether `int8` and `fp8` may scale and shift each channel of an activation, where TensorRT can fuse that."""
    channel_scales: Annotated[Literal["weights", "outputs"], AnyCase] = "weights"
    """Where the stored graph has a quantised convolution's channel scales. TensorRT-RTX always gets `outputs`."""

    @property
    def is_quantised(self) -> bool:
        return self.type in ("int8", "fp8")

    @property
    def float_type(self) -> Literal["fp32", "fp16", "bf16"]:
        """The type of whatever is not quantised."""
        return "fp16" if self.type == "int8" or self.type == "fp8" else self.type

    @staticmethod
    def acts(key: str, type_name: str) -> bool:
        return type_name in _TYPES.get(key, ("int8", "fp8"))

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        """Stop if the recipe changes any of `keys`, which have no effect on this model for `reason`."""
        changed = self.model_dump(exclude_defaults=True)
        if key := next((key for key in keys if key in changed), None):
            raise InputError(f"precision.{key} has no effect, as {reason}. Remove it.", key=("precision", key))

    @field_validator(*_TYPES)
    @classmethod
    def _acts_under_the_type(cls, value: object, info: ValidationInfo) -> object:
        """A default asks for nothing, and the recipe in a manifest spells them all out."""
        key, chosen = str(info.field_name), info.data.get("type")
        if chosen and chosen not in _TYPES[key] and value != cls.model_fields[key].default:
            raise ValueError(f"it has no effect under {chosen}. Remove it, or use {' or '.join(_TYPES[key])}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _consistent(self) -> PrecisionOptions:
        for key, kept in (("keep_fp32", self.keep_fp32), ("keep_fp16", self.keep_fp16)):
            if both := set(kept.nodes) & set(self.force.nodes) or set(kept.ops) & set(self.force.ops):
                raise ValueError(f'"{min(both)}" is in both {key} and force. Remove it from one')
        return self
