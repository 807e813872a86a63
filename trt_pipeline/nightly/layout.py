"""Where a suite run keeps things."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.nightly.suite_file import SuiteJob


@dataclass(frozen=True)
class SuitePaths:
    output: Path
    baselines: Path
    history: Path

    @property
    def state(self) -> Path:
        return self.output / "suite.json"

    def bundle(self, job: SuiteJob) -> Path:
        return self.output / "bundles" / job.folder

    def log(self, job: SuiteJob) -> Path:
        return self.output / "logs" / job.folder.parent / f"{job.folder.name}.log"

    def baseline(self, job: SuiteJob) -> Path:
        return self.baselines / job.folder

    def relative(self, path: Path) -> str:
        return path.relative_to(self.output).as_posix()
