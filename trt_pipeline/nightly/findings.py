"""What `compare` finds."""

from __future__ import annotations

from typing import Literal

from trt_pipeline.nightly.options import Gate, Thresholds
from trt_pipeline.schema import Record

Verdict = Literal["pass", "fail", "inconclusive"]
#: Absorbs the rounding of a change that is exactly at its limit.
SLACK = 1e-9


class Finding(Record):
    gate: Gate | Literal["stages"]
    subject: str = ""
    """What was compared, where a gate compares several things."""
    verdict: Verdict | Literal["not_run"]
    """`not_run` if the baseline has nothing to compare with."""
    detail: str
    baseline: float | None = None
    candidate: float | None = None

    @property
    def unchanged(self) -> bool:
        return self.verdict == "pass" and self.baseline == self.candidate

    @property
    def title(self) -> str:
        return f"{self.gate}: {self.subject}" if self.subject else self.gate


class Difference(Record):
    """Something that changed. It may explain a regression, and is not one itself."""

    kind: Literal["tool", "recipe", "input", "model", "pass", "engine", "kernel", "gpu"]
    name: str
    baseline: str | None
    candidate: str | None


class GateReport(Record):
    format_version: Literal[1] = 1
    verdict: Verdict
    baseline: str
    candidate: str
    thresholds: Thresholds
    findings: list[Finding]
    differences: list[Difference]
    source_changed: bool = False
    """Whether the two bundles were made from different models or weights."""

    @property
    def objections(self) -> list[Finding]:
        """The findings that keep the verdict from being `pass`, failures first."""
        counted = ("fail", "inconclusive", "not_run") if self.thresholds.strict else ("fail", "inconclusive")
        return [finding for verdict in counted for finding in self.findings if finding.verdict == verdict]

    @property
    def ordered(self) -> list[Finding]:
        """All the findings: objections, then what changed within its limit, then the rest."""
        objections = self.objections
        others = [finding for finding in self.findings if finding not in objections]
        return objections + sorted(others, key=lambda finding: (finding.unchanged, finding.verdict == "not_run"))
