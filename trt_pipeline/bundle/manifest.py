"""`manifest.json`: what a bundle holds, how it was made, and the evidence that it is right."""

from __future__ import annotations

from typing import Any, Final, Literal, get_args

from pydantic import JsonValue, field_validator

from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.records.bench import BenchRecord
from trt_pipeline.records.check import CheckRecord, GoldenCase
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.engine import EngineRecord
from trt_pipeline.records.evaluation import Evaluation
from trt_pipeline.records.precision import PrecisionRecord
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.source import ExportRecord, Tokenization
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.records.tuning import Tuning
from trt_pipeline.schema import Record
from trt_pipeline.urls import redact_values

FORMAT_VERSION: Final = 1

Stage = Literal["export", "surgery", "precision", "check", "evaluate", "build", "verify", "bench"]
ALL_STAGES: tuple[Stage, ...] = get_args(Stage)
#: Those that every manifest lists. It lists `evaluate` if its recipe has that section.
STAGES: tuple[Stage, ...] = tuple(stage for stage in ALL_STAGES if stage != "evaluate")
Status = Literal["passed", "failed", "not_run"]


class StageRecord(Record):
    status: Status
    reason: str | None = None
    """Why it failed or did not run."""
    summary: str = ""
    cached: bool = False
    seconds: float = 0.0


class Manifest(Record):
    """A stage's section is null if the stage did not run. Paths are relative to the bundle."""

    format_version: Literal[1]
    package: bool = False
    """Whether this is a package, which has only what a service loads: no graph, sample, report or path."""
    name: str
    created: str
    """When the run started, in ISO 8601 and UTC."""
    stages: dict[str, StageRecord]
    """In order. A later release may add some."""
    recipe: dict[str, JsonValue]
    """The recipe with every default and override filled in. URLs have no user, password, query or fragment."""
    tools: dict[str, str]
    """Versions by package name."""
    inputs: dict[str, str] = {}
    """The SHA-256 or version of everything that went in: model, weights and samples."""
    files: dict[str, str] = {}
    """The SHA-256 of every file except this one and `report.html`, which is made from this one."""
    export: ExportRecord | None = None
    passes: list[PassRecord] = []
    precision: PrecisionRecord | None = None
    check: CheckRecord | None = None
    golden: list[GoldenCase] = []
    signature: Signature | None = None
    """What each input and output means, and why."""
    preprocessing: dict[str, Preprocessing] = {}
    """For each input that takes images, how the samples were prepared, and so how a service should."""
    tokenization: Tokenization | None = None
    """For a model that takes text."""
    class_names: list[str] | None = None
    evaluation: Evaluation | None = None
    engine: EngineRecord | None = None
    verify: CheckRecord | None = None
    bench: BenchRecord | None = None
    tuning: Tuning | None = None

    @field_validator("stages")
    @classmethod
    def _complete(cls, stages: dict[str, StageRecord]) -> dict[str, StageRecord]:
        if missing := [stage for stage in STAGES if stage not in stages]:
            raise ValueError(f"the {missing[0]} stage is missing")
        return stages

    @field_validator("recipe", mode="before")
    @classmethod
    def _without_secrets(cls, recipe: Any) -> Any:
        """On reading too, so that `rebuild` and `compare` do not pass on what an earlier release stored."""
        return redact_values(recipe)

    @property
    def criteria(self) -> Criteria:
        """What the engine must meet: the check's limits, on the outputs as the signature reads them."""
        assert self.check and self.signature
        return self.signature.judged_by(self.check.criteria)

    @property
    def failed_stage(self) -> str | None:
        return next((stage for stage, record in self.stages.items() if record.status == "failed"), None)

    @property
    def timing_only(self) -> bool:
        """Whether noise stood in for samples, so that the engine's answers cannot be trusted."""
        return bool(self.precision and self.precision.timing_only)

    @property
    def warnings(self) -> list[str]:
        found = [
            warning
            for record in (self.precision, self.check, self.evaluation, self.verify, self.bench)
            if record
            for warning in record.warnings
        ]
        return list(dict.fromkeys(found))

    def with_stage(self, stage: Stage, record: StageRecord, **sections: object) -> Manifest:
        return self.model_copy(update={"stages": {**self.stages, stage: record}, **sections})
