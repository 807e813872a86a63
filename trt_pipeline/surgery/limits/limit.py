"""What a check is given, and what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.model import Model
from trt_pipeline.records.engine import Backend

CUT_OR_REWRITE = "Cut it off with prune, or write it with other operators and export the model again."
USE_CLASSIC = "Build with classic TensorRT (build: {backend: tensorrt}), or cut it off with prune."


@dataclass(frozen=True)
class Limit:
    problem: str
    #: What to do if `legalize` cannot help.
    advice: str = CUT_OR_REWRITE
    #: The pass that `advice` names, if it is known to make the node build.
    cure: str | None = None
    #: Whether other operators could give the same result. If not, no rule is tried.
    rewritable: bool = True


@dataclass(frozen=True)
class Target:
    """The model, the backend, and the names of the model's inputs and outputs, which have rules of their own."""

    model: Model
    backend: Backend
    inputs: frozenset[str]
    outputs: frozenset[str]

    @classmethod
    def of(cls, model: Model, backend: Backend) -> Target:
        inputs, outputs = (frozenset(t.name for t in ends) for ends in (model.graph.inputs, model.graph.outputs))
        return cls(model, backend, inputs, outputs)

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.model)

    @property
    def rtx(self) -> bool:
        return self.backend.name == "rtx"

    def before(self, *release: int) -> bool:
        """Whether this is classic TensorRT, and older than `release`."""
        return not self.rtx and self.backend.release < release


Check = Callable[[gs.Node, Target], Iterator[Limit]]
