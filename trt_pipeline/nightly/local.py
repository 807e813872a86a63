"""Running jobs on this host, one at a time, so that each has the GPU to itself."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence

from trt_pipeline import host
from trt_pipeline.nightly.child import JobExit, run_child
from trt_pipeline.nightly.layout import SuitePaths
from trt_pipeline.nightly.suite_file import Suite, SuiteJob

#: Jobs as they end.
Outcomes = Generator[tuple[SuiteJob, JobExit], None, None]


def run_here(suite: Suite, jobs: Sequence[SuiteJob], layout: SuitePaths) -> Outcomes:
    gpu = host.find_gpu()
    options = {"until": suite.until, "require_gpu": suite.require_gpu}
    for job in jobs:
        if job.gpu and gpu and not is_of_type(gpu.name, job.gpu):
            yield job, JobExit("not_run", reason=f"it is for {job.gpu}, and this host has {gpu.name}.")
        else:
            output, log = layout.bundle(job), layout.log(job)
            yield job, run_child("run", job.recipe, output, job.overrides, log, job.timeout, **options)


def is_of_type(gpu_name: str, gpu_type: str) -> bool:
    """Whether the type's words are among the name's: `L4` fits `NVIDIA L4`, and not `NVIDIA L40S`."""
    name, wanted = (re.findall(r"[a-z0-9]+", text.lower()) for text in (gpu_name, gpu_type))
    return all(word in name or f"{word}b" in name for word in wanted)  # Ray's A100-40G is an A100-SXM4-40GB
