"""Markdown and JUnit XML in which names stay text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from trt_pipeline.text import printable

Outcome = Literal["failure", "error", "skipped"]


@dataclass(frozen=True)
class JunitCase:
    name: str
    #: None if it passed.
    outcome: Outcome | None
    message: str
    seconds: float = 0.0


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def escape_markdown(text: str) -> str:
    """Backslashes stop markup. Only a code span also stops GitHub linking addresses, mentions and issue numbers."""
    text = one_line(text)
    if re.search(r"://|www\.|@|#\d|:\w+:", text, re.IGNORECASE):
        fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
        return f"{fence} {text.replace('|', chr(0x2223))} {fence}"  # a real bar would end a table's cell
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([escape_markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def junit_xml(groups: Mapping[str, Sequence[JunitCase]], notes: Mapping[str, str]) -> str:
    """One test suite for each group, with its note as the suite's output."""

    def counts(cases: Sequence[JunitCase]) -> dict[str, str]:
        outcomes = [case.outcome for case in cases]
        names = {"failures": "failure", "errors": "error", "skipped": "skipped"}
        return {"tests": str(len(cases))} | {key: str(sum(o == name for o in outcomes)) for key, name in names.items()}

    root = ElementTree.Element("testsuites", counts([case for cases in groups.values() for case in cases]))
    for group, cases in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", counts(cases), name=one_line(group))
        for case in cases:
            names = {"classname": one_line(group), "name": one_line(case.name), "time": f"{case.seconds:.3f}"}
            element = ElementTree.SubElement(suite, "testcase", names)
            message = {"message": one_line(case.message)} if case.outcome else {}
            ElementTree.SubElement(element, case.outcome or "system-out", message).text = printable(case.message)
        if note := notes.get(group):
            ElementTree.SubElement(suite, "system-out").text = printable(note)
    ElementTree.indent(root)
    # Character references survive whatever encoding stdout has.
    body = ElementTree.tostring(root, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}'
