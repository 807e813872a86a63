"""The answers gate: whether two bundles answer the same inputs alike. Every other gate compares each with itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH
from trt_pipeline.check.run import adapt
from trt_pipeline.graph.io import load_model
from trt_pipeline.nightly.findings import Finding, Verdict
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.records.comparison import Comparison, Criteria, Tolerance
from trt_pipeline.shapes import Tensors, sample_count
from trt_pipeline.tasks.outputs import compare_outputs, pool, require_known_kinds


def answers_gate(baseline: Bundle, candidate: Bundle) -> Iterator[Finding]:
    """Each final graph runs on the CPU, on the golden inputs of the other bundle."""
    if not baseline.manifest.golden:
        yield Finding(gate="answers", verdict="not_run", detail="the baseline has no golden samples")
    elif not candidate.manifest.golden:
        yield Finding(gate="answers", verdict="inconclusive", detail="the candidate has no checked graph")
    else:
        yield from _compare(baseline, candidate, _limits(baseline, candidate, candidate), "the baseline's samples")
        if _golden_inputs(baseline) != _golden_inputs(candidate):
            yield from _compare(candidate, baseline, _limits(baseline, candidate, baseline), "the candidate's samples")


def changed_by_surgery(baseline: Bundle, candidate: Bundle) -> Iterator[tuple[str, str]]:
    """For two bundles of one model: the outputs that the candidate's FP32 graph answers otherwise, and how."""
    quantised = _precision(baseline) in ("int8", "fp8")  # whose limits would hide a real change
    limits = Criteria(default=Tolerance(relative=1e-2)) if quantised else _limits(baseline, candidate, baseline)
    for finding in _compare(baseline, candidate, limits, "the baseline's samples", "graphs/surgery.onnx"):
        if finding.verdict == "fail":
            yield finding.subject, f"the model is the same, and its passes now give other answers: {finding.detail}"


def _limits(baseline: Bundle, candidate: Bundle, runner: Bundle) -> Criteria:
    """The baseline's, so that a candidate cannot loosen them, unless a change of precision needs others."""
    before, after, own = (_check(bundle) for bundle in (baseline, candidate, runner))
    alike = _precision(baseline) == _precision(candidate)
    return before.quantised_criteria or after.quantised_criteria or (before if alike else own).criteria


def _compare(
    holder: Bundle, runner: Bundle, limits: Criteria, samples: str, graph: str = FINAL_GRAPH
) -> Iterator[Finding]:
    def finding(output: str, verdict: Verdict, detail: str) -> Finding:
        return Finding(
            gate="answers", subject=f"{output} on {samples}" if output else samples, verdict=verdict, detail=detail
        )

    assert holder.manifest.signature
    criteria, cases = holder.manifest.signature.judged_by(limits), holder.manifest.golden
    require_known_kinds(holder.manifest.signature)
    batches = [read_case(holder, case) for case in cases]
    try:
        model = load_model(runner.file(graph))
        session = Session(model)
        answers = [session.run(feeds if graph == FINAL_GRAPH else adapt(feeds, model)) for feeds, _ in batches]
    except OracleError as error:
        yield finding("", "inconclusive", f"the other bundle cannot take them: {error}")
        return
    sizes = [sample_count(feeds, holder.batch_axes) for feeds, _ in batches]
    references = [expected for _, expected in batches]
    finals = [
        reference | {name: np.load(holder.file(file)) for name, file in case.actual.items()}
        for case, reference in zip(cases, references, strict=True)
    ]
    # Either will do. The final graph's answers hold its rounding, which a second rounding could double.
    by_reference, by_final = (_judge(expected, answers, sizes, criteria) for expected in (references, finals))
    for output, comparisons in by_reference.items():
        problems = [comparison.problem for comparison in comparisons if not comparison.passed]
        if problems and not (output in by_final and all(comparison.passed for comparison in by_final[output])):
            yield finding(output, "fail", problems[0])
        elif all(comparison.empty for comparison in comparisons):
            yield finding(output, "inconclusive", "empty for every sample, which is no evidence")
        else:
            yield finding(output, "pass", "the same, within the check's limits")


def _judge(
    expected: Sequence[Tensors], actual: Sequence[Tensors], sizes: Sequence[int], criteria: Criteria
) -> dict[str, list[Comparison]]:
    batches = [compare_outputs(*pair, criteria) for pair in zip(expected, actual, strict=True)]
    by_output: dict[str, list[Comparison]] = {}
    for comparisons in [pool(batches, sizes, criteria)] if criteria.pooled else batches:
        for comparison in comparisons:
            by_output.setdefault(comparison.output, []).append(comparison)
    return by_output


def _check(bundle: Bundle) -> CheckRecord:
    assert bundle.manifest.check  # it wrote the golden files
    return bundle.manifest.check


def _precision(bundle: Bundle) -> str | None:
    return bundle.manifest.precision.type if bundle.manifest.precision else None


def _golden_inputs(bundle: Bundle) -> list[str | None]:
    return [bundle.manifest.files.get(file) for case in bundle.manifest.golden for file in case.inputs.values()]
