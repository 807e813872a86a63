"""A suite run as a page, as Markdown and as JUnit XML."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.nightly import gate_formats
from trt_pipeline.nightly.markup import JunitCase, Outcome, escape_markdown, junit_xml, markdown_table, one_line
from trt_pipeline.nightly.results import Figures, HistoryEntry, JobResult, JobStatus, SuiteResult
from trt_pipeline.nightly.trends import SHOWN_RUNS, trend_charts
from trt_pipeline.records.metrics import metric_label
from trt_pipeline.report.html import render
from trt_pipeline.storage import write_text
from trt_pipeline.text import counted, format_bytes, format_number

REPORTS = ("report.html", "summary.md", "junit.xml")
_OUTCOMES: dict[JobStatus, Outcome] = {"failed": "failure", "error": "error", "timeout": "error", "not_run": "skipped"}


def write_reports(result: SuiteResult, runs: Sequence[HistoryEntry]) -> None:
    for name, text in zip(REPORTS, (as_html(result, runs), as_markdown(result), as_junit(result)), strict=True):
        write_text(Path(result.folder, name), text + "\n")


def headline(result: SuiteResult) -> str:
    jobs = counted(len(result.jobs), "job")
    if all(job.status == "passed" for job in result.jobs):
        return f"Passed: {jobs}"
    return f"{'Passed' if result.passed else 'Failed'}: {jobs} ({result.tally})"


def caveats(result: SuiteResult) -> list[str]:
    """What a pass does not cover."""
    notes = []
    finished = [job for job in result.jobs if job.bundle and job.status not in ("failed", "error")]
    for stages in dict.fromkeys(tuple(job.stages_not_run) for job in finished if job.stages_not_run):
        count = sum(tuple(job.stages_not_run) == stages for job in finished)
        notes.append(f"Not run in {counted(count, 'job')}: {', '.join(stages)}.")
    if ungated := sum(job.gates is None and not job.promoted for job in finished):
        notes.append(f"{counted(ungated, 'job')} had no baseline to be gated against. --promote makes them.")
    if weak := sum(bool(job.warnings) for job in finished):
        notes.append(f"{counted(weak, 'job')} passed with warnings about the evidence.")
    if retrained := [job.name for job in finished if job.gates and job.gates.source_changed]:
        notes.append(f"The source model changed since the baseline in {', '.join(retrained)}.")
    ranked = {ranking.model for ranking in result.fastest}
    for model in dict.fromkeys(job.model for job in finished if job.model not in ranked):
        if len({job.variant for job in result.jobs if job.model == model}) > 1:
            notes.append(f"No fastest variant of {model} is named: that needs timings at the same shapes.")
    return notes


def accuracy(figures: Figures) -> str:
    if figures.metric is None or figures.score is None or figures.reference_score is None:
        return ""
    change = round(figures.score - figures.reference_score, 4) + 0.0  # never -0.0000
    return f"{metric_label(figures.metric)} {figures.score:.4f} ({change:+.4f})"


def job_table(result: SuiteResult) -> list[tuple[str, ...]]:
    """A header, and a row for each job, failures first. Columns that no job fills are left out."""
    rows = [
        (
            job.name,
            job.status.replace("_", " ") + (", promoted" if job.promoted else ""),
            accuracy(job.figures),
            "" if job.figures.error is None else format_number(job.figures.error),
            format_bytes(job.figures.plan_bytes) if job.figures.plan_bytes else "",
            format_bytes(job.figures.activation_bytes) if job.figures.activation_bytes else "",
            f"{format_number(job.figures.latency_ms)} ms" if job.figures.latency_ms else "",
            job.reason[:400],
        )
        for job in sorted(result.jobs, key=lambda job: job.ok)
    ]
    header = ("Job", "Status", "Accuracy (from FP32)", "Error", "Plan", "Activations", "Latency", "Why")
    return list(zip(*(column for column in zip(header, *rows, strict=True) if any(column[1:])), strict=True))


def as_text(result: SuiteResult) -> str:
    promoted = [job.name for job in result.jobs if job.promoted]
    lines = [
        *(ranking.summary for ranking in result.fastest),
        f"Promoted: {', '.join(promoted)}." if promoted else "",
        f"Report: {Path(result.folder, REPORTS[0])}",
        f"{headline(result)}.",
        *caveats(result),
    ]
    table = _accuracy_table(result) if any(job.figures.metric for job in result.jobs) else []
    return "\n".join([*table, *(one_line(line) for line in lines if line)])


def _accuracy_table(result: SuiteResult) -> list[str]:
    columns = [list(map(one_line, column)) for column in zip(*job_table(result), strict=True) if column[0] != "Why"]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return ["", *("  ".join(row).rstrip() for row in zip(*padded, strict=True)), ""]


def as_html(result: SuiteResult, runs: Sequence[HistoryEntry]) -> str:
    recent = runs[-SHOWN_RUNS:]
    notes = caveats(result)
    complete = not notes and all(job.status == "passed" for job in result.jobs)
    models = dict.fromkeys(job.model for job in result.jobs)
    return render(
        "suite.html",
        result=result,
        tone="failed" if not result.passed else "passed" if complete else "partial",
        headline=headline(result),
        caveats=notes,
        past=[(run.started, {job.name: job.status for job in run.jobs}) for run in recent[-14:]],
        trends={model: trend_charts(model, recent) for model in models},
        accuracy=accuracy,
        difference_rows=gate_formats.difference_rows,
        split_findings=gate_formats.split_findings,
    )


def as_markdown(result: SuiteResult) -> str:
    header, *rows = job_table(result)
    parts = [
        f"## {escape_markdown(result.name)}",
        f"**{headline(result)}**",
        "\n".join(f"- Fastest: {escape_markdown(ranking.summary)}" for ranking in result.fastest),
        *map(escape_markdown, caveats(result)),
        markdown_table(header, rows),
    ]
    for job in result.jobs:
        if job.gates and job.status == "regressed":
            parts += [f"## {escape_markdown(job.name)}", gate_formats.as_markdown(job.gates)]
    return "\n\n".join(filter(None, parts))


def as_junit(result: SuiteResult) -> str:
    notes = {job.name: gate_formats.differences_text(job.gates) for job in result.jobs if job.gates}
    return junit_xml({job.name: _junit_cases(job) for job in result.jobs}, notes)


def _junit_cases(job: JobResult) -> list[JunitCase]:
    outcome = _OUTCOMES.get(job.status)
    cases = [JunitCase("run", outcome, job.reason if outcome else "", job.seconds)]
    cases += [JunitCase(stage, "skipped", "not run") for stage in job.stages_not_run]
    for case in gate_formats.junit_cases(job.gates) if job.gates else []:
        accepted = job.promoted and case.outcome == "failure"
        cases.append(JunitCase(case.name, "skipped", f"accepted; {case.message}") if accepted else case)
    return cases
