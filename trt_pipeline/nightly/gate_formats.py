"""A gate report as text, Markdown and JUnit XML."""

from __future__ import annotations

import re
from collections import Counter

from trt_pipeline.nightly.findings import Difference, Finding, GateReport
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
    return f"{text} {source_note(report)}".rstrip()


def source_note(report: GateReport) -> str:
    if not report.source_changed:
        return ""
    compared = any(finding.gate == "answers" for finding in report.findings)
    return "The source model changed" + ("." if compared else ", and its answers were not compared (set answers=true).")


def split_findings(report: GateReport) -> tuple[list[Finding], list[Finding]]:
    """Those worth reading, failures first, and those that show no change."""
    return [one for one in report.ordered if not one.unchanged], [one for one in report.findings if one.unchanged]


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
    shown, unchanged = split_findings(report)
    shown = [finding for finding in shown if finding.verdict != "not_run" or report.thresholds.strict]
    width = min(max((len(one_line(finding.title)) for finding in shown), default=0), 44)
    lines = [
        f"{finding.verdict:<13}{one_line(finding.title):<{width}}  {one_line(finding.detail)}" for finding in shown
    ]
    lines += [f"{'unchanged':<13}{_fold(unchanged)}"] if unchanged else []
    return "\n\n".join(filter(None, [headline(report), "\n".join(lines), differences_text(report)]))


def as_markdown(report: GateReport) -> str:
    def table(findings: list[Finding]) -> str:
        rows = [(finding.verdict.replace("_", " "), finding.title, finding.detail) for finding in findings]
        return markdown_table(("Verdict", "Gate", "Baseline to candidate"), rows)

    shown, unchanged = split_findings(report)
    differences = markdown_table(("Kind", "What", "Baseline", "Candidate"), difference_rows(report.differences))
    folded = f"<details><summary>Unchanged: {_fold(unchanged)}</summary>\n\n{table(unchanged)}\n\n</details>"
    parts = [
        f"### {escape_markdown(headline(report))}",
        f"Candidate {escape_markdown(report.candidate)} against baseline {escape_markdown(report.baseline)}",
        table(shown) if shown else "",
        folded if unchanged else "",
        f"#### What differs\n\n{differences}" if report.differences else "Nothing differs.",
    ]
    return "\n\n".join(filter(None, parts))


def as_junit(report: GateReport) -> str:
    return junit_xml(
        {"compare": junit_cases(report)}, {"compare": f"{source_note(report)}\n{differences_text(report)}".lstrip()}
    )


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


def _fold(findings: list[Finding]) -> str:
    counts = Counter(finding.gate for finding in findings)
    return ", ".join(gate if count == 1 else f"{gate} ({count})" for gate, count in counts.items())


def _brief(value: str | None) -> str:
    text = "none" if value is None else one_line(value)
    if re.fullmatch(r"[0-9a-f]{64}", text):
        return text[:12]
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"
