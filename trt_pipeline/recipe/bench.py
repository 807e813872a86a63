"""The recipe's `bench` section."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from trt_pipeline.schema import OneOrMore, Options

Rounds = Annotated[int, Field(ge=3, le=1000)]


class BenchOptions(Options):
    batch_sizes: Annotated[list[PositiveInt] | None, OneOrMore] = None
    """The batch sizes to time, with other axes at their optimum. By default each profile's min, opt and max."""
    shapes: Annotated[list[dict[str, tuple[NonNegativeInt, ...]]], OneOrMore] = []
    """Further cases, each with shapes by input name. An input that is left out has its optimal shape."""
    latency_budget_ms: PositiveFloat | None = None
    """Name the batch with the highest throughput whose end-to-end p99 is within this."""
    cuda_graph: bool = True
    """Replay the engine as a CUDA graph where it can be captured."""
    streams: Annotated[int, Field(ge=1, le=16)] = 2
    """How many batches `overlapped` keeps in flight, each with its own context. With 1 that mode is left out."""
    layers: bool = True
    """Time each layer as well, in separate runs."""
    trtexec: bool = False
    """Run trtexec on the same plan, and give our throughput over its."""
    warm_up_seconds: NonNegativeFloat = 0.5
    """How long each case runs before it is timed."""
    min_rounds: Rounds = 20
    """The fewest rounds of samples to take. `compare` needs about this many to see a 5% slowdown through noise."""
    max_rounds: Rounds = 40
    """The most, if the median does not settle."""
    stable_within: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """Rounds stop once the median's 95% interval reaches no further than this share of it to either side."""

    @model_validator(mode="after")
    def _consistent(self) -> BenchOptions:
        if self.min_rounds > self.max_rounds:
            raise ValueError(
                f"min_rounds is {self.min_rounds}, which is more than max_rounds, {self.max_rounds}. Set both"
            )
        if self.batch_sizes == [] and not self.shapes:
            raise ValueError("batch_sizes and shapes are both empty, which leaves nothing to time")
        return self
