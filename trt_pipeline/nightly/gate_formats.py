"""A gate report as text, Markdown and JUnit XML."""

from __future__ import annotations

import re
from collections import Counter

from trt_pipeline.nightly.findings import Difference, GateReport
from trt_pipeline.nightly.markup import JunitCase, Outcome, escape_markdown, junit_xml, markdown_table, one_line

_SHOWN_OF_A_KIND = 12


def headline(report: GateReport) -> str:
    def gates(*verdicts: str) -> str:
        return ", ".join(dict.fromkeys(finding.gate for finding in report.findings if finding.verdict in verdicts))

    if report.verdict == "fail":
        text = (
            f"Regression in {gates('fail')}." if gates("fail") else "Failed, because strict needs every gate to pass."
        )
    else:
        text = "No regression." if report.verdict == "pass" else "No regression was shown."
    for label, names in (
        ("Inconclusive", gates("inconclusive")),
        ("Not run", gates("not_run")),
        ("Ignored", ", ".join(report.thresholds.ignore)),
    ):
        text += f" {label}: {names}." if names else ""
    return text


def difference_rows(differences: list[Difference]) -> list[tuple[str, str, str, str]]:
    """Kind, name, before and after, short enough to read. The JSON has them all."""
    rows, totals, seen = [], Counter(entry.kind for entry in differences), Counter[str]()
    for entry in differences:
        seen[entry.kind] += 1
        if seen[entry.kind] <= _SHOWN_OF_A_KIND:
            rows.append((str(entry.kind), _brief(entry.name), _brief(entry.baseline), _brief(entry.candidate)))
        elif seen[entry.kind] == _SHOWN_OF_A_KIND + 1:
            rows.append((entry.kind, f"and {totals[entry.kind] - _SHOWN_OF_A_KIND} more", "", ""))
    return rows


def as_text(report: GateReport) -> str:
    width = min(max(len(one_line(finding.title)) for finding in report.findings), 44)
    lines = [
        f"{finding.verdict:<13}{one_line(finding.title):<{width}}  {one_line(finding.detail)}"
        for finding in report.findings
    ]
    return "\n".join([*lines, "", differences_text(report), "", headline(report)])


def as_markdown(report: GateReport) -> str:
    rows = [(finding.verdict.replace("_", " "), finding.title, finding.detail) for finding in report.ordered]
    differences = markdown_table(("Kind", "What", "Baseline", "Candidate"), difference_rows(report.differences))
    parts = [
        f"### {escape_markdown(headline(report))}",
        f"Candidate {escape_markdown(report.candidate)} against baseline {escape_markdown(report.baseline)}",
        markdown_table(("Verdict", "Gate", "Baseline to candidate"), rows),
        f"#### What differs\n\n{differences}" if report.differences else "Nothing differs.",
    ]
    return "\n\n".join(parts)


def as_junit(report: GateReport) -> str:
    return junit_xml({"compare": junit_cases(report)}, {"compare": differences_text(report)})


def junit_cases(report: GateReport) -> list[JunitCase]:
    undecided: Outcome = "failure" if report.thresholds.strict else "skipped"
    outcomes: dict[str, Outcome | None] = {"pass": None, "fail": "failure"}
    return [
        JunitCase(finding.title, outcomes.get(finding.verdict, undecided), f"{finding.verdict}: {finding.detail}")
        for finding in report.findings
    ]


def differences_text(report: GateReport) -> str:
    lines = [
        f"  {kind:<8}{name}" + (f": {before} -> {after}" if before or after else "")
        for kind, name, before, after in difference_rows(report.differences)
    ]
    return "\n".join(["What differs:", *lines]) if lines else "Nothing differs."


def _brief(value: str | None) -> str:
    text = "none" if value is None else one_line(value)
    if re.fullmatch(r"[0-9a-f]{64}", text):
        return text[:12]
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"
