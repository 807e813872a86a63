import shutil
import subprocess

import pytest

from tests.bundle.editing import add_file, editing, flip_a_bit
from tests.command import as_json
from tests.doubles.gpu import QUICK_BENCH, pretend_gpu  # noqa: F401
from tests.gpu.bundles import built_bundle, bundle, make_bundle, no_gpu, snapshot  # noqa: F401
from trt_pipeline import host
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.engine import backends
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.pipeline import build_stage
from trt_pipeline.pipeline.job import StageFailed
from trt_pipeline.pipeline.rebuild import rebuild
from trt_pipeline.records.engine import Backend, Gpu

# ruff: noqa: F811  (the fixtures are imported)


def test_a_copy_is_rebuilt_without_its_model_or_recipe(bundle, tmp_path):
    with editing(bundle) as manifest:
        manifest["recipe"]["source"]["onnx"] = "/elsewhere/model.onnx"
    before, old = snapshot(bundle), open_bundle(bundle).manifest
    printed = as_json("rebuild", bundle, "-o", tmp_path / "new", "--set", "build.gpus=sm_86")
    new = open_bundle(tmp_path / "new").manifest
    assert new.engine.gpus == printed["engine"]["gpus"] == new.recipe["build"]["gpus"] == ["sm_86"]
    assert new.files.keys() == old.files.keys()
    assert {name for name in new.files if new.files[name] != old.files[name]} == {"model.plan", "build.log"}
    assert (new.check, new.golden, new.engine.profiles) == (old.check, old.golden, old.engine.profiles)
    assert list(new.stages) == list(old.stages) and new.stages["check"] == old.stages["check"]
    assert snapshot(bundle) == before


def test_a_damaged_plan_is_mended_in_place_and_other_files_stay(bundle, no_gpu):
    flip_a_bit(bundle / "model.plan")
    (bundle / "notes.txt").write_text("mine")
    assert rebuild(bundle).path == bundle
    assert open_bundle(bundle).manifest.stages["verify"].reason == "this host has no GPU"
    assert (bundle / "notes.txt").read_text() == "mine"


def test_the_gpu_stages_follow_and_an_old_failure_goes(bundle, pretend_gpu):
    add_file(bundle, "fault/engine.onnx", b"old evidence")
    with editing(bundle) as manifest:
        fault = {"tensor": "y", "node": "n", "op": "Add", "relative": 1, "summary": "", "files": ["fault/engine.onnx"]}
        manifest["verify"] = manifest["check"] | {"fault": fault}
        manifest["stages"]["verify"] = {"status": "failed", "reason": "it differs"}
    manifest = rebuild(bundle, overrides=QUICK_BENCH, require_gpu=True).manifest
    assert {record.status for record in manifest.stages.values()} == {"passed"}
    assert manifest.bench and not manifest.verify.fault and not (bundle / "fault").exists()


def test_an_engine_that_fails_verification_does_not_replace_the_bundle(bundle, pretend_gpu):
    with editing(bundle) as manifest:
        golden = manifest["golden"][0]
        golden["outputs"]["y"] = golden["inputs"]["x"]
    before = snapshot(bundle)
    with pytest.raises(StageFailed) as failure:
        rebuild(bundle, overrides=QUICK_BENCH)
    assert failure.value.bundle.name == "copy.failed" and snapshot(bundle) == before


def test_a_bundle_that_stopped_after_check_gets_its_first_plan(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    assert len(rebuild(make_bundle(tmp_path / "b", until="check")).engine.profiles) == 2
    with pytest.raises(InputError, match="no graph that passed check"):
        rebuild(make_bundle(tmp_path / "c", until="precision"))


@pytest.fixture
def classic_host(monkeypatch):
    """Classic TensorRT cannot build here, so this stops at the builder and returns what it was asked."""
    find = backends.find_backend
    classic = Backend(name="tensorrt", version="10.16.0.72")
    monkeypatch.setattr(backends, "find_backend", lambda name: classic if name == "tensorrt" else find(name))
    monkeypatch.setattr(host, "require_gpu", lambda: Gpu(name="NVIDIA H100", architecture="sm_90", cuda_driver="13.0"))
    asked = {}

    def builder(graph, folder, backend, profiles, options, **_):
        asked.update(graph=graph.read_bytes(), backend=backend, profiles=profiles, options=options)
        raise HostError("the builder stopped")

    monkeypatch.setattr(build_stage, "build_engine", builder)
    return asked


def test_a_gpu_host_builds_with_classic_tensorrt_for_its_own_gpu(bundle, classic_host):
    with editing(bundle) as manifest:
        manifest["recipe"]["build"] |= {"gpus": ["sm_86"], "timing_cache": "/elsewhere/t", "optimization_level": 5}
    before = snapshot(bundle.parent)
    with pytest.raises(HostError, match="the builder stopped"):
        rebuild(bundle)
    options = classic_host["options"]
    assert classic_host["backend"].name == "tensorrt"
    assert (options.gpus, options.timing_cache, options.optimization_level) == ([], True, 5)
    assert classic_host["graph"] == (bundle / "graphs/precision.onnx").read_bytes()
    assert classic_host["profiles"] == open_bundle(bundle).engine.profiles
    assert {path: data for path, data in snapshot(bundle.parent).items() if path.suffix != ".lock"} == before


def test_a_classic_plan_becomes_an_rtx_one_only_on_request(bundle, no_gpu):
    with editing(bundle) as manifest:
        manifest["engine"]["backend"] = "tensorrt"
        manifest["recipe"]["build"] |= {"backend": "auto", "gpus": ["sm_90"], "hardware_compatibility": "ampere_plus"}
    with pytest.raises(HostError, match="TensorRT"):
        rebuild(bundle)
    assert rebuild(bundle, overrides=["build.backend=rtx"]).engine.backend == "rtx"


@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: file.unlink()], ids=["changed", "missing"])
@pytest.mark.parametrize("name", ["graphs/precision.onnx", "golden/profile0-opt/input0-x.npy"])
def test_damaged_evidence_is_named_and_nothing_is_replaced(bundle, name, damage):
    damage(bundle / name)
    before = snapshot(bundle)
    with pytest.raises(InputError, match=f"{name} is (damaged|missing)"):
        rebuild(bundle)
    assert snapshot(bundle) == before


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("precision=fp16", "Run the recipe again"),
        ("build.backnd=rtx", 'Did you mean "backend"'),
        ("build.gpus=sm_90", "--set build.gpus=sm_90: .* cannot build for"),
    ],
)
def test_wrong_overrides(bundle, no_gpu, assignment, message):
    with pytest.raises(InputError, match=message):
        rebuild(bundle, overrides=[assignment])


def test_the_output_cannot_be_inside_the_bundle_or_hold_it(bundle):
    with pytest.raises(InputError, match="inside"):
        rebuild(bundle, bundle / "graphs")
    with pytest.raises(InputError, match="inside"):
        rebuild(bundle, bundle.parent)


def test_a_graph_made_for_classic_tensorrt_is_refused_by_node(tmp_path, no_gpu):
    pytest.importorskip("tensorrt_rtx")
    text = "g (float[8] x) => (int64[1,N] y) { [find] y = NonZero(x) }"
    with pytest.raises(InputError, match=r'cannot build the graph.*node "find"'):
        rebuild(make_bundle(tmp_path / "b", text, {}, until="check"))


def test_the_recipes_own_plugins_come_from_the_bundle(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path / "libown.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=b"int own;", check=True)
    path = make_bundle(tmp_path / "b", build={"plugins": [str(library)]})
    library.unlink()
    for _ in range(2):
        rebuilt = rebuild(path)
        assert [plugin.path for plugin in rebuilt.engine.plugins] == ["plugins/libown.so"]
        assert rebuilt.manifest.recipe["build"]["plugins"] == [str(library)]
    flip_a_bit(path / "plugins/libown.so")
    with pytest.raises(InputError, match=r"libown\.so is damaged"):
        rebuild(path)
    assert not rebuild(path, overrides=["build.plugins=[]"]).engine.plugins
    assert "plugins/libown.so" not in open_bundle(path).manifest.files
