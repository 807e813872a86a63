"""What `tune` tried, and what it chose."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveInt

from trt_pipeline.schema import Record

#: The name of the candidate that is the recipe as it was written.
BASE = "base"
#: What a tuned bundle has besides the published candidate's files.
CANDIDATES, TUNED_RECIPE = "candidates", "tuned.yaml"


class Goal(Record):
    kind: Literal["latency", "throughput"] = "latency"
    batch: PositiveInt | None = None
    """Null for the optimal batch if the goal is latency, and for the largest within the budget if it is throughput."""
    latency_budget_ms: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


class CandidateTiming(Record):
    batch: int
    milliseconds: float
    """The median for one batch: from host memory to host memory for latency, and the engine alone for throughput."""
    p99_ms: float
    """From host memory to host memory."""
    ratio: float
    """The time for a sample over the base's, timed in turns with it."""
    ratio_interval: tuple[float, float]
    """With 95% confidence."""
    cuda_graph: bool


class Candidate(Record):
    name: str
    settings: dict[str, JsonValue]
    """Recipe keys as `--set` takes them, with their values."""
    status: Literal["passed", "failed", "error", "timeout", "not_run"]
    """`failed` is a difference from the model or the base. An `error` kept it from a verdict."""
    reason: str = ""
    bundle: str | None = None
    """Its own bundle inside this one, unless it could not be made or was wrong."""
    plan_sha256: str | None = None
    error: float | None = None
    """The worst relative error against the reference or, for a detector, the worst error of a score."""
    score: float | None = None
    """The main metric on labelled data."""
    kernels: int | None = None
    bytes_moved: int | None = None
    """A count from the builder, at the first profile's optimal shapes."""
    copies_to_host: int | None = None
    timing: CandidateTiming | None = None


class Tuning(Record):
    goal: Goal
    candidates: list[Candidate]
    winner: str | None
    """Null if nothing was timed. It is `base` unless another beat that by more than noise."""
    published: str
    """The candidate whose graph and plan this bundle has."""
    gpu: str | None = None
    recipe: dict[str, JsonValue]
    """The base, with only the keys that were written. `tuned.yaml` is this with the published candidate's settings."""

    @property
    def summary(self) -> str:
        passed = sum(one.status == "passed" for one in self.candidates)
        text = f"{passed} of {len(self.candidates)} candidates passed."
        timing = next(one.timing for one in self.candidates if one.name == self.published)
        if self.winner is None or timing is None:
            return f"{text} None was timed, so there is no winner, and the bundle is {self.published}."
        took = f"{timing.milliseconds:.3g} ms at batch {timing.batch} on {self.gpu}"
        if self.winner == BASE:
            return f"{text} None beats the base by more than noise, so it stays, with {took}."
        return f"{text} The winner is {self.winner}, with {took}, or {timing.ratio:.2f} of the base's time."
