"""The `check` stage."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.check.memo import Memo
from trt_pipeline.check.run import runner
from trt_pipeline.check.verdict import CheckResult, check_final_graph
from trt_pipeline.inputs.hashes import hash_every_file
from trt_pipeline.inputs.image.settings import image_plans
from trt_pipeline.inputs.text.kind import save_tokenizer
from trt_pipeline.pipeline.graph_stages import Edited
from trt_pipeline.pipeline.job import Done, Graph, Job, passed
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.source import Tokenization


class _Result(CheckResult):
    signature: Signature
    tokenization: Tokenization | None


@dataclass(frozen=True)
class Checked:
    result: CheckResult
    #: The final graph, with the outputs that it has given so far.
    final: Memo


def check(job: Job, edited: Edited, final: Graph, *, last_try: bool = False) -> Done[Checked]:
    inputs = edited.reference_inputs()
    run = runner(final.load, job.recipe.check.threads, edited.record.signature.batch_axes)

    def produce(folder: Path) -> _Result:
        found = check_final_graph(edited.reference, final.load(), run, folder, holds_out=not last_try)
        tokenization = save_tokenizer(edited.reference.samples.inputs, folder)
        return _Result(**dict(found), signature=edited.reference.signature, tokenization=tokenization)

    key = edited.key | {"final": final.files, "inputs": inputs, "precision": job.recipe.precision, "last_try": last_try}
    key["max_drop"] = job.recipe.evaluate and job.recipe.evaluate.max_drop  # it sets a quantised graph's limits
    key["files"] = hash_every_file(job.recipe.samples)
    result = job.cached("check", key, _Result, produce)
    found = result.record
    record = passed(result, found.check.summary)
    if not found.check.passed:
        record = StageRecord(status="failed", cached=result.cached, reason=found.check.failure + found.advice)
    sections = {name: getattr(found, name) for name in ("check", "golden", "signature", "tokenization")}
    sections["preprocessing"] = image_plans(found.signature)
    return Done(record, Checked(found, run), sections, result.files, inputs, found.promotion_may_help and not last_try)
