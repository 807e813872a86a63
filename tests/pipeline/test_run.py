import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import run as run_graph
from tests.graphs import write
from tests.pipeline.conftest import MODEL
from tests.surgery.test_nms import chain
from trt_pipeline import HostError, InputError, StageFailed, host, open_bundle, run
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.graph.io import load_model
from trt_pipeline.surgery.passes import yolo_split

without_gpu = pytest.mark.skipif(host.find_gpu() is not None, reason="this host has a GPU")

PAIR = """g (float[B,N,4] b, float[B,N,1] s) => (float[B,N,4] boxes, float[B,N,1] scores) {
    boxes = Identity(b) scores = Identity(s) }"""
PAIR_RECIPE = """
source: {onnx: pair.onnx}
profiles: {b: [1, 40, 4], s: [1, 40, 1]}
samples: {npz: in.npz}
surgery: [{nms: {iou_threshold: 0.5, max_candidates: 64, max_detections: 30}}]
precision: fp32
"""


def statuses(bundle):
    return {stage: record.status for stage, record in bundle.manifest.stages.items()}


def rerun_stages(bundle):
    return [
        stage for stage, record in bundle.manifest.stages.items() if record.status == "passed" and not record.cached
    ]


@pytest.fixture
def chained(tmp_path):
    boxes, scores = chain(40)
    write(tmp_path / "pair.onnx", PAIR)
    np.savez(tmp_path / "in.npz", b=boxes, s=scores)
    (tmp_path / "recipe.yaml").write_text(PAIR_RECIPE)
    return tmp_path / "recipe.yaml"


def test_every_public_name_exists():
    assert all(getattr(trt_pipeline, name) for name in trt_pipeline.__all__)


@without_gpu
def test_a_bundle_is_complete_and_can_be_moved(tiny, tmp_path):
    before = {path: path.read_bytes() for path in tiny.parent.iterdir()}
    run(tiny, tmp_path / "out")
    assert {path: path.read_bytes() for path in tiny.parent.iterdir()} == before
    bundle = open_bundle(shutil.move(tmp_path / "out", tmp_path / "moved"))

    manifest = bundle.manifest
    assert list(statuses(bundle).values()) == ["passed"] * 5 + ["not_run"] * 2
    assert "GPU" in manifest.stages["verify"].reason
    files = {path.relative_to(bundle.path).as_posix() for path in bundle.path.rglob("*") if path.is_file()}
    assert files == {*manifest.files, "manifest.json", "report.html"}
    assert {"model.plan", "build.log", "graphs/export.onnx", "graphs/surgery.onnx", "graphs/precision.onnx"} <= files
    assert [(trial.case, trial.shapes["x"]) for trial in manifest.check.trials] == [
        ("profile0-opt", (2, 16)),
        ("profile0-min", (1, 16)),
        ("profile0-max", (4, 16)),
    ]
    assert 1e-5 < manifest.check.trials[0].comparisons[0].metrics["relative"] < 1e-2, "FP16 must really round"
    feeds, expected = read_case(bundle, manifest.golden[2])
    assert len(np.unique(feeds["x"], axis=0)) == 4
    assert run_graph(load_model(tiny.with_name("the model.onnx")), **feeds)["y"] == pytest.approx(expected["y"])


@without_gpu
def test_requiring_a_gpu_fails_before_any_work(tiny, tmp_path):
    with pytest.raises(HostError, match="GPU"):
        run(tiny, tmp_path / "out", require_gpu=True)
    assert not (tmp_path / "out").exists()


def test_each_change_reruns_exactly_the_stages_that_it_affects(tiny, tmp_path, empty_cache):
    def again(*overrides, **options):
        return rerun_stages(run(tiny, tmp_path / "out", until="build", overrides=overrides, **options))

    everything = ["export", "surgery", "precision", "check", "build"]
    assert again() == everything
    assert again() == []
    assert again("build.optimization_level=1") == ["build"]
    assert again("batch.max=5") == ["precision", "check", "build"]
    assert again("check.tolerance.relative=0.02") == ["precision", "check"]
    np.savez(tiny.with_name("in.npz"), x=np.random.default_rng(1).normal(size=(6, 16)))
    assert again() == ["precision", "check"]
    write(tiny.with_name("the model.onnx"), MODEL, w=np.eye(16, dtype=np.float32))
    assert again() == everything
    assert again(force=True) == everything


@pytest.mark.parametrize("victim", ["stages/precision-*/files/graphs/*.onnx", "stages/precision-*/entry.json"])
def test_a_damaged_cache_entry_is_made_again(tiny, tmp_path, empty_cache, victim):
    first = run(tiny, tmp_path / "out", until="check")
    (file,) = empty_cache.glob(victim)
    file.write_bytes(file.read_bytes().replace(b"1", b"2"))
    second = run(tiny, tmp_path / "out", until="check")
    assert rerun_stages(second) == ["precision"]
    assert second.manifest.files == first.manifest.files


def test_backend_limits_apply_only_when_building(chained, tmp_path):
    options = {"overrides": ["surgery.nms.method=efficient", "build.backend=rtx"]}
    bundle = run(chained, tmp_path / "out", until="check", **options)
    assert bundle.manifest.stages["build"].reason == "the run stopped after check"
    with pytest.raises(InputError, match=r'recipe\.yaml:5: nms method "efficient" needs classic TensorRT'):
        run(chained, tmp_path / "out", **options)


def test_a_graph_can_be_prepared_for_a_backend_that_is_not_installed(chained, tmp_path):
    bundle = run(chained, tmp_path / "out", until="check", overrides=["build.backend=tensorrt"])
    assert bundle.manifest.passes[0].details["method"] == "onnx"


def test_check_catches_too_short_an_unroll_and_spares_the_good_bundle(chained, tmp_path):
    good = run(chained, tmp_path / "out", until="check", overrides=["surgery.nms.unroll=39"])
    with pytest.raises(StageFailed, match=r"image 0 lost class 0.*longer than nms's unroll") as failure:
        run(chained, tmp_path / "out", overrides=["surgery.nms.unroll=3"])
    assert open_bundle(tmp_path / "out").manifest == good.manifest
    evidence = open_bundle(failure.value.bundle)
    assert evidence.path == tmp_path / "out.failed"
    assert (statuses(evidence)["check"], statuses(evidence)["build"]) == ("failed", "not_run")
    assert not evidence.plan.exists()


def test_check_catches_a_pass_that_builds_the_wrong_graph(tmp_path, monkeypatch, empty_cache):
    def sabotaged(model, options, context):
        outcome = yolo_split.apply(model, options, context)
        next(node for node in model.graph.nodes if node.op == "Mul").op = "Min"
        return outcome

    monkeypatch.setattr(yolo_split, "PASS", replace(yolo_split.PASS, apply=sabotaged))
    write(tmp_path / "m.onnx", "g (float[1,9,7] x) => (float[1,9,7] head) { head = Sigmoid(x) }")
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nsurgery: [yolo_split]\nprecision: fp32")
    with pytest.raises(StageFailed, match='the surgery graph differs from the oracle in "scores"'):
        run(tmp_path / "r.yaml", tmp_path / "out")
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["stages"]["check"]["status"] == "failed"


def test_an_overflow_at_the_largest_shape_only_is_found_and_mended(tmp_path):
    graph = """g (float[1,L,16] x) => (float[1,16] y) {
        h = MatMul(x, w) total = ReduceSum<keepdims=0>(h, axis) y = MatMul(total, small) }"""
    eye = np.eye(16, dtype=np.float32)
    write(tmp_path / "m.onnx", graph, w=eye * 100, small=eye / 100, axis=np.array([1]))
    (tmp_path / "r.yaml").write_text(
        "source: {onnx: m.onnx}\nprofiles: {x: {min: [1,1,16], opt: [1,2,16], max: [1,4000,16]}}\n"
        "precision: {type: fp16, max_promoted: 0.9}\nsamples: noise"
    )
    manifest = run(tmp_path / "r.yaml", tmp_path / "out", until="check").manifest
    assert manifest.check.passed and "profile0-max" in [trial.case for trial in manifest.check.trials]
    assert "ReduceSum" in [kept.op for kept in manifest.precision.kept_fp32]
    assert open_bundle(tmp_path / "out").manifest.files == manifest.files


@pytest.mark.parametrize(
    ("override", "warning"),
    [
        ("surgery.nms.max_candidates=16", "sample 0 reached max_candidates"),
        ("samples={}", "weaker evidence"),
    ],
)
def test_weak_evidence_is_called_so(chained, tmp_path, override, warning):
    bundle = run(chained, tmp_path / "out", until="check", overrides=[override])
    (found,) = bundle.manifest.warnings
    assert warning in found
    assert warning in (bundle.path / "report.html").read_text()


NOISY = """g (float[B,16] x) => (float[B,16] y) {
    [draw] noise = RandomNormalLike(x) noisy = Add(x, noise) y = MatMul(noisy, w) }"""


def test_a_pass_on_random_numbers_is_called_weak_and_a_failure_is_blamed_on_them(tiny, tmp_path):
    """ONNX Runtime seeds each session alike, so two runs of one graph agree where an engine would not."""
    write(tiny.with_name("the model.onnx"), NOISY, w=np.eye(16, dtype=np.float32))
    blame = 'RandomNormalLike "draw" draws random numbers'
    assert blame in " ".join(run(tiny, tmp_path / "out", until="check", overrides=["precision=fp32"]).manifest.warnings)
    with pytest.raises(StageFailed, match=blame):
        run(tiny, tmp_path / "out", until="check")


def test_nodes_that_are_refused_for_one_reason_share_a_line(tiny, tmp_path):
    body = "[first] a = Det(x) b = Det(x) c = Det(x) [other] d = Bernoulli(a) y = Sum(b, c, d)"
    write(tiny.with_name("the model.onnx"), f"g (float[B,4,4] x) => (float[B] y) {{ {body} }}")
    with pytest.raises(InputError) as raised:
        run(tiny, tmp_path / "out")
    lines = str(raised.value).splitlines()[1:]
    assert [line.partition(":")[0] for line in lines] == ['node "first" and 2 more', 'node "other"']


def test_taps_are_followed_through_the_stages(tiny, tmp_path):
    overrides = ["check.taps={first: hidden, last: y}", "surgery=[{prune: {outputs: [active]}}]"]
    taps = run(tiny, tmp_path / "out", until="check", overrides=overrides).manifest.check.taps
    assert {alias: (tap.tensor, tap.absorbed_by) for alias, tap in taps.items()} == {
        "first": ("hidden", None),
        "last": (None, "prune"),
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("surgery=[yolo_split]", "yolo_split: a YOLO head is one output"),
        ("surgery=[fuse_attention]", "fuse_attention: found no"),
        ("batch=", "is dynamic and has no range"),
        ("samples.npz=gone.npz", "gone.npz"),
        ("source.onnx=in.npz", "not an ONNX model"),
        ("check.taps.h=hiden", 'Did you mean "hidden"'),
        ("check.outputs.z={relative: 1}", 'no output "z"'),
    ],
)
def test_a_mistake_leaves_the_previous_bundle_whole(tiny, tmp_path, override, message):
    good = run(tiny, tmp_path / "out", until="check")
    with pytest.raises(InputError, match=message):
        run(tiny, tmp_path / "out", overrides=[override])
    assert open_bundle(tmp_path / "out").manifest == good.manifest
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["modèle 1", "out"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_profile_that_the_graph_cannot_take(tiny, tmp_path, precision):
    graph = "g (float[B,16] x) => (float[2,16] y) { r = Reshape(x, baked) y = MatMul(r, w) }"
    write(tiny.with_name("the model.onnx"), graph, baked=np.array([2, 16]), w=np.eye(16, dtype=np.float32))
    with pytest.raises(InputError, match=r"(?s)recipe\.yaml:3: the model cannot take x \[1,16\].*dynamic_batch"):
        run(tiny, tmp_path / "out", overrides=[f"precision={precision}"])


def test_nan_in_the_original_never_passes(tiny, tmp_path):
    write(tiny.with_name("the model.onnx"), "g (float[B,16] x) => (float[B,16] y) { y = Sqrt(x) }")
    with pytest.raises(StageFailed, match="NaN"):
        run(tiny, tmp_path / "out", overrides=["precision=fp32"])


@pytest.mark.parametrize(("precision", "fused"), [("fp32", 0), ("fp16", 1)])
def test_the_attention_operator_builds_in_either_precision(tmp_path, precision, fused):
    heads = "float[1,2,8,16]"
    graph = f"g ({heads} q, {heads} k, {heads} v) => ({heads} y) {{ y = Attention(q, k, v) }}"
    write(tmp_path / "m.onnx", graph, opset=23)
    (tmp_path / "r.yaml").write_text(f"source: {{onnx: m.onnx}}\nprecision: {precision}\nsamples: noise")
    assert run(tmp_path / "r.yaml", tmp_path / "out", until="build").engine.fused_attentions == fused
