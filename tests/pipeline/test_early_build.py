"""The builder works while `check` does, and only a checked graph's plan reaches the bundle."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline import StageFailed, open_bundle, run
from trt_pipeline.check import reference, verdict
from trt_pipeline.pipeline import build_stage
from trt_pipeline.storage import sha256_file

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def builds(monkeypatch):
    """The hash of each graph that the real builder was given, and an event that is set at the first."""
    graphs, started, build = [], threading.Event(), build_stage.build_engine

    def spy(graph, *arguments, **options):
        graphs.append(sha256_file(graph))
        started.set()
        return build(graph, *arguments, **options)

    monkeypatch.setattr(build_stage, "build_engine", spy)
    monkeypatch.setattr(build_stage, "default_threads", lambda: 2)
    return graphs, started


def before_checking(monkeypatch, action):
    check_graphs = verdict.check_graphs

    def check(reference, subjects, *rest):
        action(subjects)
        return check_graphs(reference, subjects, *rest)

    monkeypatch.setattr(verdict, "check_graphs", check)


def test_the_plan_is_built_once_while_the_graph_is_checked(tiny, tmp_path, builds, monkeypatch):
    graphs, started = builds
    seen = []
    before_checking(monkeypatch, lambda _: seen.append(started.wait(60)))
    run(tiny, tmp_path / "out")
    manifest = open_bundle(tmp_path / "out").manifest
    assert seen == [True] and graphs == [manifest.files["graphs/precision.onnx"]]
    assert manifest.files["model.plan"] == manifest.engine.sha256 and not manifest.stages["build"].cached
    assert run(tiny, tmp_path / "out").manifest.stages["build"].cached and len(graphs) == 1


def test_a_large_graph_has_the_memory_to_itself(tiny, tmp_path, builds, monkeypatch):
    graphs, started = builds
    seen = []
    monkeypatch.setattr(build_stage, "_SMALL_GRAPH_BYTES", 0)
    before_checking(monkeypatch, lambda _: seen.append(started.wait(0.5)))
    run(tiny, tmp_path / "out")
    assert seen == [False] and len(graphs) == 1


def test_a_graph_that_fails_gets_no_plan(tiny, tmp_path, builds, monkeypatch):
    def ruin(subjects):
        assert builds[1].wait(60)
        [final] = subjects
        subjects[0] = replace(final, expected=lambda feeds: {"y": -final.expected(feeds)["y"]})

    before_checking(monkeypatch, ruin)
    with pytest.raises(StageFailed):
        run(tiny, tmp_path / "out")
    assert open_bundle(tmp_path / "out").manifest.engine is None
    assert not (tmp_path / "out" / "model.plan").exists()


def test_a_graph_that_is_mended_after_check_is_the_one_that_is_built(tmp_path, builds, monkeypatch):
    graphs, started = builds
    monkeypatch.setattr(reference, "_CHEAP_ELEMENTS", 0)
    before_checking(monkeypatch, lambda _: started.wait(60))
    graph = "g (float[B,16] x) => (float[B,16] y) { h = MatMul(x, w) q = Mul(h, h) r = Sqrt(q) y = MatMul(r, w) }"
    write(tmp_path / "m.onnx", graph, w=np.eye(16, dtype=np.float32))
    np.savez(tmp_path / "in.npz", x=np.arange(1, 17) * np.float32([1] * 11 + [100])[:, None])
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nbatch: {opt: 2, max: 2}\nsamples: {npz: in.npz}")
    manifest = run(tmp_path / "r.yaml", tmp_path / "out").manifest
    overflowing, mended = graphs
    assert overflowing != mended == manifest.files["graphs/precision.onnx"]
