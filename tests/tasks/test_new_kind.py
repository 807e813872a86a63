"""A new kind of output is one file in `tasks/`. No other package changes."""

import sys

import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline import infer, run, tasks
from trt_pipeline.tasks.registry import defined

MODULE = """
import numpy as np
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor

class Depth(Tensor):
    kind, turn = "depth", 0
    measures = Tensor.measures | {"log_error": Measure("log error", brief="log error {:.1g}")}

    @classmethod
    def recognise(cls, evidence):
        return evidence.name == "depth"

    def measure(self, expected, actual):
        return super().measure(expected, actual) | {"log_error": float(np.abs(np.log(actual / expected)).max())}

    def implied_limits(self, relative):
        return {"log_error": relative}

KIND = Depth
"""


@pytest.fixture
def depth_kind(tmp_path, monkeypatch):
    (tmp_path / "depth.py").write_text(MODULE)
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    defined.cache_clear()
    yield
    defined.cache_clear()
    sys.modules.pop("trt_pipeline.tasks.depth", None)


def test_a_kind_reaches_check_the_report_and_infer(depth_kind, tmp_path):
    graph = "g (float[2,8] x) => (float[2,8] depth) { h = MatMul(x, w) depth = Exp(h) }"
    write(tmp_path / "m.onnx", graph, w=np.eye(8, dtype=np.float32))
    np.savez(tmp_path / "in.npz", x=np.linspace(0, 1, 16, dtype=np.float32).reshape(2, 8))
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nsamples: {npz: in.npz}")
    bundle = run(tmp_path / "r.yaml", tmp_path / "out", until="check")
    assert "log error" in bundle.manifest.check.summary
    assert "Log error" in (bundle.path / "report.html").read_text()
    assert len(infer(bundle, tmp_path / "in.npz")[0]["outputs"]["depth"]) == 8
