import json
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.command import trt_pipeline
from tests.nightly.bundles import HOSTILE, changed
from trt_pipeline.nightly import gate_formats
from trt_pipeline.nightly.findings import GateReport
from trt_pipeline.nightly.gates import compare
from trt_pipeline.nightly.markup import markdown_table, one_line
from trt_pipeline.pipeline.finalize import finalize


@pytest.fixture
def report(baseline):
    renamed = baseline.manifest.engine.outputs[0].model_copy(update={"name": HOSTILE})
    return compare(baseline, changed(baseline, engine={"outputs": [renamed]}, tools={HOSTILE: HOSTILE}))


def test_junit_is_well_formed_and_counts_its_cases(report):
    root = ElementTree.fromstring(gate_formats.as_junit(report))
    failed = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert failed == ["contract: output y", f"contract: output {one_line(HOSTILE)}"]
    assert root.attrib == {"tests": str(len(report.findings)), "failures": "2", "errors": "0", "skipped": "2"}


def test_text_carries_no_terminal_codes(report):
    text = gate_formats.as_text(report)
    assert "\x1b" not in text and "\\x1b[31m" in text
    assert text.startswith("Regression in contract. Not run: latency, throughput.\n\nfail ")


@pytest.mark.parametrize("name", [HOSTILE, "a\\", "&amp; ~~x~~ $y$", "https://example.com/``<b>", "@team #12 :tada:"])
def test_a_name_stays_one_cell_of_text_in_markdown(name):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown_table(("A", "B"), [(name, "end")]))
    *_, cell, last = (token.children for token in tokens if token.type == "inline")
    assert [(part.type in ("text", "code_inline"), part.content) for part in cell] == [(True, one_line(name))]
    assert last[0].content == "end"


def test_what_did_not_change_is_folded_into_one_line(baseline):
    larger = changed(baseline, engine={"size_bytes": int(baseline.engine.size_bytes * 1.05)})
    passed, unchanged = gate_formats.as_text(compare(baseline, larger)).split("\n\n")[1].splitlines()
    assert passed.split()[:2] == ["pass", "plan_size"] and "+5.0%" in passed
    assert unchanged.startswith("unchanged    stages, contract, accuracy") and "plan_size" not in unchanged


def test_markdown_puts_the_failures_first(report):
    html = MarkdownIt("gfm-like", {"linkify": False}).render(gate_formats.as_markdown(report))
    assert html.index("<td>fail</td>") < html.index("<td>pass</td>")
    assert "<img" not in html and "<a " not in html


def test_the_command_exits_by_the_verdict(baseline, tmp_path):
    larger = changed(baseline, engine={"size_bytes": baseline.engine.size_bytes * 2})
    finalize(type(larger)(shutil.copytree(baseline.path, tmp_path / "larger"), larger.manifest))
    arguments = "compare", baseline.path, tmp_path / "larger"
    assert GateReport.model_validate_json(trt_pipeline(*arguments, "--json", expect=1).stdout).verdict == "fail"
    passed = trt_pipeline(*arguments, "--set", "plan_size=150%", "--format", "junit")
    assert ElementTree.fromstring(passed.stdout).get("failures") == "0"
    refused = trt_pipeline(*arguments, "--set", "plansize=1%", "--json", expect=2)
    assert 'Did you mean "plan_size"' in json.loads(refused.stdout)["error"]
