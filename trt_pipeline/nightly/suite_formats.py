"""A suite run as a page, as Markdown and as JUnit XML."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.nightly import gate_formats
from trt_pipeline.nightly.markup import JunitCase, Outcome, escape_markdown, junit_xml, markdown_table, one_line
from trt_pipeline.nightly.results import HistoryEntry, JobResult, JobStatus, SuiteResult
from trt_pipeline.nightly.trends import SHOWN_RUNS, trend_charts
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
    ranked = {ranking.model for ranking in result.fastest}
    for model in dict.fromkeys(job.model for job in finished if job.model not in ranked):
        if len({job.variant for job in result.jobs if job.model == model}) > 1:
            notes.append(f"No fastest variant of {model} is named: that needs timings at the same shapes.")
    return notes


def as_text(result: SuiteResult) -> str:
    promoted = [job.name for job in result.jobs if job.promoted]
    lines = [
        *(ranking.summary for ranking in result.fastest),
        f"Promoted: {', '.join(promoted)}." if promoted else "",
        f"Report: {Path(result.folder, REPORTS[0])}",
        f"{headline(result)}.",
        *caveats(result),
    ]
    return "\n".join(one_line(line) for line in lines if line)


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
        difference_rows=gate_formats.difference_rows,
    )


def as_markdown(result: SuiteResult) -> str:
    rows = [
        (
            job.name,
            job.status.replace("_", " ") + ", promoted" * job.promoted,
            f"{format_number(job.figures.latency_ms)} ms" if job.figures.latency_ms else "",
            format_bytes(job.figures.plan_bytes) if job.figures.plan_bytes else "",
            job.reason[:400],
        )
        for job in sorted(result.jobs, key=lambda job: job.ok)
    ]
    parts = [
        f"## {escape_markdown(result.name)}",
        f"**{headline(result)}**",
        "\n".join(f"- Fastest: {escape_markdown(ranking.summary)}" for ranking in result.fastest),
        *map(escape_markdown, caveats(result)),
        markdown_table(("Job", "Status", "Latency", "Plan", "Why"), rows),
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
