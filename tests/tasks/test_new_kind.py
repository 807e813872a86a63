"""A new kind of output is a task and a recogniser, each a new file. No other package changes."""

import sys

import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline import infer, run, tasks
from trt_pipeline.signature import outputs
from trt_pipeline.tasks.registry import defined

MODULE = """
import numpy as np
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor

class Depth(Tensor):
    kind = "depth"
    measures = Tensor.measures | {"log_error": Measure("log error", brief="log error {:.1g}")}

    def measure(self, expected, actual):
        return super().measure(expected, actual) | {"log_error": float(np.abs(np.log(actual / expected)).max())}

    def implied_limits(self, relative):
        return {"log_error": relative}

KIND = Depth
"""
RECOGNISER = """
from trt_pipeline.signature.outputs.evidence import Reading, Recogniser, Support

def read(evidence):
    return Reading(Support.STRUCTURE, "it comes from an Exp") if evidence.ending.op == "Exp" else None

RECOGNISER = Recogniser("depth", read)
"""


@pytest.fixture
def depth_kind(tmp_path, monkeypatch):
    for package, text in ((tasks, MODULE), (outputs, RECOGNISER)):
        (folder := tmp_path / package.__name__).mkdir()
        (folder / "depth.py").write_text(text)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
    defined.cache_clear()
    yield
    defined.cache_clear()
    for package in (tasks, outputs):
        sys.modules.pop(f"{package.__name__}.depth", None)


def test_a_kind_reaches_check_the_report_and_infer(depth_kind, tmp_path):
    graph = "g (float[2,8] x) => (float[2,8] depth) { h = MatMul(x, w) depth = Exp(h) }"
    write(tmp_path / "m.onnx", graph, w=np.eye(8, dtype=np.float32))
    np.savez(tmp_path / "in.npz", x=np.linspace(0, 1, 16, dtype=np.float32).reshape(2, 8))
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nsamples: {npz: in.npz}")
    bundle = run(tmp_path / "r.yaml", tmp_path / "out", until="check")
    assert "log error" in bundle.manifest.check.summary
    assert "Log error" in (bundle.path / "report.html").read_text()
    assert len(infer(bundle, tmp_path / "in.npz")[0]["outputs"]["depth"]) == 8
