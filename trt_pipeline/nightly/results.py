"""What a suite run stores: `suite.json`, and the lines of its history."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from trt_pipeline.bundle.manifest import Stage
from trt_pipeline.nightly.findings import GateReport
from trt_pipeline.schema import Record

#: `failed` is a stage that found a difference, and `regressed` a gate that did. An `error` kept the job from
#: reaching a verdict. `not_run` is a job for a GPU type that this host is not.
JobStatus = Literal["passed", "inconclusive", "regressed", "failed", "error", "timeout", "not_run"]


class Figures(Record):
    """A bundle in a few numbers. The timings are of the engine alone."""

    error: float | None = None
    """The worst relative error against the reference or, for a detector, the worst error of a score."""
    metric: str | None = None
    """The main metric on labelled data, such as `map` or `top1`."""
    score: float | None = None
    """Its value for the engine, or else for the final graph."""
    reference_score: float | None = None
    """Its value for the FP32 model."""
    plan_bytes: int | None = None
    activation_bytes: int | None = None
    gpu: str | None = None
    shapes: str | None = None
    """The input shapes that were timed: the optimal ones, or else the largest."""
    latency_ms: float | None = None
    throughput: float | None = None


class JobSummary(Record):
    name: str
    model: str
    status: JobStatus
    figures: Figures = Figures()


class JobResult(JobSummary):
    variant: str
    gpu_type: str | None = None
    reason: str = ""
    seconds: float = 0.0
    bundle: str | None = None
    """Relative to the suite's folder, like `log`."""
    log: str | None = None
    stages_not_run: list[Stage] = []
    warnings: list[str] = []
    gates: GateReport | None = None
    """Null if there was no baseline, or no bundle that passed its stages."""
    promoted: bool = False
    """Whether this run made it the baseline."""
    fingerprint: str = ""
    """Of what went into the job. A resumed run repeats the job if that has changed."""

    @property
    def ok(self) -> bool:
        return self.promoted or self.status in ("passed", "inconclusive", "not_run")


class Ranked(Record):
    variant: str
    latency_ms: float
    ratio: float
    """Its time over the fastest's."""
    tied: bool
    """Whether noise could account for the gap."""


class Ranking(Record):
    """The variants of one model that passed on one GPU, fastest first."""

    model: str
    gpu: str
    shapes: str
    variants: list[Ranked]

    @property
    def summary(self) -> str:
        best, *others = self.variants
        text = f"{self.model} on {self.gpu}: {best.variant} is the fastest that passes, at {best.latency_ms:.3g} ms"
        if tied := [entry.variant for entry in others if entry.tied]:
            return f"{text}, but too close to call against {', '.join(tied)}."
        return f"{text}; {others[0].variant} takes {others[0].ratio:.2f} times as long." if others else f"{text}."


class SuiteResult(Record):
    format_version: Literal[1] = 1
    name: str
    folder: str
    """Where the run wrote its results."""
    run: str
    """Identifies the run. Resuming keeps it."""
    started: str
    """In ISO 8601 and UTC."""
    finished: bool = False
    jobs: list[JobResult] = []
    fastest: list[Ranking] = []

    @property
    def passed(self) -> bool:
        return self.finished and all(job.ok for job in self.jobs) and any(job.bundle for job in self.jobs)

    @property
    def tally(self) -> str:
        counts = Counter(job.status for job in self.jobs)
        return ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in counts.most_common())


class HistoryEntry(Record):
    format_version: Literal[1] = 1
    suite: str
    run: str
    started: str
    jobs: list[JobSummary]
