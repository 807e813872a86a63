"""The suite's decisions, with its jobs run in this process on the pretend GPU. test_child.py has real processes."""

import os
from xml.etree import ElementTree

import pytest
from filelock import FileLock

from tests.nightly.bundles import write_recipe
from trt_pipeline import InputError, StageFailed, open_bundle, run
from trt_pipeline.nightly import local
from trt_pipeline.nightly.child import JobExit
from trt_pipeline.nightly.history import read_runs
from trt_pipeline.nightly.suite import run_suite

SUITE = """
recipes: [tiny.yaml]
variants: {fp32: {precision: fp32}, fp16: {precision: fp16}}
"""


class Night:
    def __init__(self, folder, gpu):
        self.folder, self.out, self.gpu = folder, folder / "out", gpu
        self.milliseconds = {"fp32": 80.0, "fp16": 50.0}
        self.started, self.interrupt = [], None

    def run_child(self, command, source, output, overrides, log, timeout, **options):
        if output.name == self.interrupt:
            raise KeyboardInterrupt
        self.started.append(output.name)
        self.gpu.latency_ms = lambda shapes: self.milliseconds.get(output.name, 10.0)
        try:
            return JobExit("bundle", run(source, output, overrides=overrides, **options).path)
        except StageFailed as failure:
            return JobExit("bundle", failure.bundle)

    def __call__(self, text=SUITE, **options):
        self.started.clear()
        (self.folder / "suite.yaml").write_text(text)
        self.result = run_suite(self.folder / "suite.yaml", self.out, **options)
        return [job.status + "+" * job.promoted for job in self.result.jobs]

    def history(self):
        return read_runs(self.out / "history.jsonl", "suite")


@pytest.fixture
def night(tmp_path, pretend_gpu, monkeypatch):
    night = Night(write_recipe(tmp_path).parent, pretend_gpu)
    monkeypatch.setattr(local, "run_child", night.run_child)
    return night


def test_baselines_change_only_on_request(night):
    assert night() == ["passed", "passed"]
    assert not (night.out / "baselines").exists()
    assert night(resume=True, promote=True) == ["passed+", "passed+"]
    assert night.started == []
    baseline = (night.out / "baselines/tiny/fp16/manifest.json").read_bytes()

    night.milliseconds["fp16"] *= 1.05
    assert night(promote=True) == ["passed+", "regressed"]
    assert not night.result.passed and night.result.jobs[1].reason.startswith("latency")
    assert (night.out / "baselines/tiny/fp16/manifest.json").read_bytes() == baseline
    assert int(ElementTree.parse(night.out / "junit.xml").getroot().get("failures")) > 0
    assert [entry.variant for entry in night.result.fastest[0].variants] == ["fp32"]

    assert night(resume=True, accept=["*/fp16"]) == ["passed+", "regressed+"]
    assert night.result.passed
    assert ElementTree.parse(night.out / "junit.xml").getroot().get("failures") == "0"
    assert night() == ["passed", "passed"]
    assert [entry.jobs[1].status for entry in night.history()] == ["passed", "regressed", "passed"]


def test_the_fastest_variant_must_also_pass(night):
    wrong = SUITE.replace("}}\n", "}, wrong: {precision: fp32}}\n")
    night.gpu.tamper = lambda model: night.started[-1] == "wrong" and setattr(model.graph.nodes[1], "op", "Tanh")
    assert night(wrong, accept=["*"]) == ["passed+", "passed+", "failed"]
    assert night.result.jobs[2].reason.startswith("verify")
    (ranking,) = night.result.fastest
    assert ranking.summary.endswith("fp16 is the fastest that passes, at 50 ms; fp32 takes 1.60 times as long.")
    assert ranking.summary in (night.out / "summary.md").read_text()


def test_a_gap_within_noise_is_called_a_tie(night):
    night.milliseconds["fp32"] = 50.2
    night()
    assert night.result.fastest[0].summary.endswith("too close to call against fp32.")


def test_resuming_repeats_only_what_is_missing_damaged_or_changed(night):
    quick = SUITE + "until: check"
    night(quick.replace("check", "export"))
    night.interrupt = "fp16"
    with pytest.raises(KeyboardInterrupt):
        night(quick)
    assert len(night.history()) == 1 and not (night.out / "summary.md").exists()
    night.interrupt = None
    assert night(quick, resume=True) == ["passed", "passed"] and night.started == ["fp16"]
    assert open_bundle(night.out / "bundles/tiny/fp16").manifest.stages["surgery"].cached

    (night.out / "bundles/tiny/fp32/graphs/export.onnx").write_bytes(b"")
    night(quick, resume=True)
    assert night.started == ["fp32"] and len(night.history()) == 2
    night(quick.replace("precision: fp16", "precision: bf16"), resume=True)
    assert night.started == ["fp16"]
    os.utime(night.folder / "model.onnx", (1, 1))
    night(quick, resume=True)
    assert night.started == ["fp32", "fp16"]


def test_a_host_runs_only_the_jobs_for_its_gpu(night):
    assert night("recipes: [tiny.yaml]\ngpus: [Pretend, L4]\nuntil: export") == ["passed", "not_run"]
    assert night.result.passed
    assert night("recipes: [tiny.yaml]\ngpus: L4") == ["not_run"]
    assert not night.result.passed


def test_a_damaged_baseline_is_an_error_until_it_is_replaced(night):
    quick = SUITE + "until: check"
    night(quick, promote=True)
    (night.out / "baselines/tiny/fp32/graphs/export.onnx").unlink()
    assert night(quick, promote=True) == ["error", "passed+"]
    assert "delete the baseline" in night.result.jobs[0].reason


def test_the_history_keeps_lines_that_it_cannot_read(night):
    night.out.mkdir()
    foreign = b'{"format_version": 2}\n{"format_version": 1, "sui'
    (night.out / "history.jsonl").write_bytes(foreign)
    night(SUITE + "until: export")
    assert (night.out / "history.jsonl").read_bytes().startswith(foreign + b"\n")
    assert len(night.history()) == 1


def test_wrong_arguments_are_refused_before_any_work(night):
    with pytest.raises(InputError, match='Did you mean "tiny/fp16"'):
        night(accept=["tiny/pf16"])
    night.out.mkdir()
    with FileLock(night.out / ".suite.lock"), pytest.raises(InputError, match="another suite is running"):
        night()
    (night.out / "summary.md").write_text("mine")
    with pytest.raises(InputError, match="that no suite wrote"):
        night()
    assert night.started == []
