"""What a surgery pass is. Each pass's module defines one `PASS`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import NonNegativeInt

from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.schema import Options, Record
from trt_pipeline.shapes import Array, Tensors

#: Computes the named tensors of a graph from feeds. Feeds may also stand in for inner tensors. The result
#: may hold more than was asked for, which callers pass on.
Evaluate = Callable[[Tensors, Sequence[str]], dict[str, Array]]


class PassOptions(Options):
    expect: NonNegativeInt | None = None
    """Fail unless the pass makes exactly this many rewrites. Without it, making none fails, except in `optimize`."""


@dataclass(frozen=True)
class Context:
    """What a pass may know of the run."""

    #: The TensorRT that will build the graph, if this host has one.
    backend: Backend | None = None
    #: The recipe's precision: `fp32`, `fp16` or `bf16`.
    precision: str = "fp32"
    #: The recipe's samples section.
    samples: SampleOptions = field(default_factory=SampleOptions)
    #: What the graph takes and gives before this pass. The driver keeps it up to date.
    signature: Signature = field(default_factory=Signature)
    #: Whether the recipe asks for INT8 or FP8. `precision` is then that of the other layers.
    quantised: bool = False


OptionsT = TypeVar("OptionsT", bound=PassOptions)


@dataclass(frozen=True)
class Pass(Generic[OptionsT]):
    options: type[OptionsT]
    #: Edits the model in place. Shapes are inferred before it runs, and the model is tidied afterwards.
    apply: Callable[[Model, OptionsT, Context], Outcome]
    #: What is missing when it finds nothing to work on, such as "LayerNorm". `None` if that is no fault.
    looks_for: str | None
    #: For a pass that changes what the graph takes or gives: from its options, its outcome's details and
    #: the graph before it, what the graph after it should compute. `check` compares the graph with this, so
    #: it must not use the nodes that the pass built.
    reference: Callable[[OptionsT, Any, Evaluate], Evaluate] | None = None
    #: The type of the outcome's details, as `reference` is given them.
    details: type[Record] | None = None
    #: Why the backend could not build the result, and what to do instead.
    backend_limit: Callable[[OptionsT, Backend], str | None] | None = None
