import runpy
import shlex
import shutil
from contextlib import nullcontext
from importlib import metadata

import numpy as np
import pytest
from google.protobuf import text_format

from tests.bundle.editing import add_file, add_plugin, editing, flip_a_bit, variant
from tests.command import as_json, trt_pipeline
from tests.gpu.bundles import make_bundle, snapshot
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.handover.files import signed
from trt_pipeline.handover.triton import write_triton_model

CLASSIC = {"backend": "tensorrt", "tensorrt_version": "10.16.0.72", "gpus": ["sm_89"]}
BATCH = {"min": 1, "opt": 2, "max": 4}
CLASSIFIER = """
g (float[B,L,8] x) => (float[B,3] scores, float[B] best) {
    pooled = ReduceMean<axes=[1], keepdims=0>(x)
    scores = MatMul(pooled, w)
    best = ReduceMax<axes=[1], keepdims=0>(scores)
}"""


def ranges(batch, length=(2, 6)):
    return {"x": {"min": [batch[0], length[0], 8], "opt": [batch[1], length[1], 8], "max": [batch[1], length[1], 8]}}


@pytest.fixture(scope="module")
def schema():
    """Run as a file, because importing its package would need gRPC."""
    return runpy.run_path(metadata.distribution("tritonclient").locate_file("tritonclient/grpc/model_config_pb2.py"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    weights = {"w": np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)}
    folder = tmp_path_factory.mktemp("triton")
    recipe = {"profiles": [ranges((1, 4))], "check": {"kinds": {"scores": "classes"}}, "build": {"backend": "rtx"}}
    return make_bundle(folder, CLASSIFIER, weights, name="pets", **recipe)


@pytest.fixture
def classic(built, tmp_path):
    return variant(built, tmp_path / "classic", **CLASSIC)


@pytest.fixture
def export(schema, tmp_path):
    def write(*bundles, **options):
        model = write_triton_model(bundles, tmp_path / "models", **options)
        return model, text_format.Parse((model.path / "config.pbtxt").read_text(), schema["ModelConfig"]())

    return write


def test_the_configuration_is_the_engines(classic, export, schema):
    model, config = export(classic)
    assert (config.name, config.platform, config.max_batch_size) == ("pets", "tensorrt_plan", 4)
    assert config.HasField("dynamic_batching") and not config.cc_model_filenames and not model.warnings
    tensors = [
        (each.name, each.data_type, each.dims, each.HasField("reshape")) for each in (*config.input, *config.output)
    ]
    fp32 = schema["TYPE_FP32"]
    assert tensors == [("x", fp32, [-1, 8], False), ("scores", fp32, [3], False), ("best", fp32, [1], True)]
    assert not config.output[1].reshape.shape
    assert sorted(map(str, snapshot(model.path))) == [f"{model.path}/1/model.plan", f"{model.path}/config.pbtxt"]
    assert (model.path / "1/model.plan").read_bytes() == (classic / "model.plan").read_bytes()


def test_the_command_says_that_triton_cannot_load_an_rtx_plan(built, tmp_path):
    result = trt_pipeline("triton", built, "-o", tmp_path)
    assert "Triton cannot load this plan" in result.stderr and "rebuild" in result.stderr
    assert "tritonserver" not in result.stdout
    assert "# Triton cannot load this plan" in (tmp_path / "pets/config.pbtxt").read_text()


def test_a_damaged_bundle_is_exit_2_with_the_files_name(classic, tmp_path):
    flip_a_bit(classic / "model.plan")
    assert "model.plan is damaged" in as_json("triton", classic, "-o", tmp_path / "models", expect=2)["error"]
    assert not (tmp_path / "models").exists()


def test_a_bundle_that_failed_verification_is_not_served(classic, export):
    with editing(classic) as manifest:
        manifest["stages"]["verify"] |= {"status": "failed", "reason": "it differs"}
    with pytest.raises(CheckFailed, match=r"failed its verify stage.*it differs"):
        export(classic)


@pytest.mark.parametrize(
    ("profiles", "limit", "loaded", "warning"),
    [
        ([ranges((1, 1)), ranges((1, 8))], 8, [0, 1], None),
        ([ranges((1, 4)), ranges((5, 16))], 16, [0, 1], None),
        ([ranges((1, 4)), ranges((8, 16))], 4, [0], "4, not 16"),
        ([ranges((1, 8), (2, 6)), ranges((1, 2), (7, 64))], 2, [0, 1], "2, not 8"),
        ([ranges((1, 8), (2, 6)), ranges((1, 1), (7, 64))], 1, [0, 1], "1, not 8"),
        ([ranges((2, 8))], 0, [0], "Start its batch range at 1"),
        ([ranges((1, 4), (2, 6)), ranges((4, 8), (2, 64))], 0, [0, 1], "profile 1"),
        ([ranges((4, 4))], 0, [0], "fixed at 4"),
    ],
)
def test_triton_never_forms_a_batch_that_no_profile_takes(built, tmp_path, export, profiles, limit, loaded, warning):
    model, config = export(variant(built, tmp_path / "b", **CLASSIC, profiles=profiles))
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (limit, limit > 1)
    assert config.instance_group[0].profile == list(map(str, loaded))
    assert config.input[0].dims == ([-1, 8] if limit else [-1, -1, 8])
    assert [warning in text for text in model.warnings] == ([True] if warning else [])


def test_a_dynamic_first_axis_is_not_taken_for_a_batch(tmp_path, export):
    pytest.importorskip("tensorrt_rtx")
    text = """g (float[B,8] x) => (float[N,4] halves, float[8] total, float[B,8] y) {
        halves = Reshape(x, shape) total = ReduceMax<axes=[0], keepdims=0>(x) y = Relu(x) }"""
    model, config = export(make_bundle(tmp_path / "b", text, {"shape": np.array([-1, 4])}, batch=BATCH))
    assert config.max_batch_size == 0 and not config.HasField("dynamic_batching")
    assert [output.dims for output in config.output] == [[-1, 4], [8], [-1, 8]]
    assert 'no batch axis in "total" and "halves".' in model.warnings[-1]


def test_flat_detections_are_never_batched(classic, export):
    with editing(classic) as manifest:
        names = dict.fromkeys(("counts", "boxes", "scores", "classes"), "best")
        limits = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_detections": 1}
        manifest["check"]["criteria"]["detections"] = {"layout": "flat", **names, **limits}
    model, config = export(classic)
    assert config.max_batch_size == 0 and "outputs: padded" in model.warnings[0]


def test_an_input_that_all_samples_share_is_not_batched(classic, export):
    with editing(classic) as manifest:
        manifest["engine"]["inputs"].append({"name": "table", "dtype": "int64", "shape": [4]})
        manifest["engine"]["profiles"][0]["table"] = dict.fromkeys(("min", "opt", "max"), (4,))
    model, config = export(classic)
    assert config.max_batch_size == 0 and "not one batch axis" in model.warnings[0]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16"])
def test_types_and_awkward_names_survive(classic, export, schema, dtype):
    name = 'a/b:0 "é" \\\n}'
    with editing(classic) as manifest:
        manifest["engine"]["outputs"][0] |= {"name": name, "dtype": dtype}
    _, config = export(classic, name='modèle "1"')
    assert (config.name, config.output[0].name) == ('modèle "1"', name)
    wanted = dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")
    assert schema["DataType"].Name(config.output[0].data_type) == f"TYPE_{wanted}"


@pytest.mark.parametrize(("change", "message"), [({"shape": []}, "scalar"), ({"dtype": "float8_e4m3fn"}, "float8")])
def test_what_triton_cannot_describe_is_refused(classic, export, tmp_path, change, message):
    with editing(classic) as manifest:
        manifest["engine"]["outputs"][1] |= change
    with pytest.raises(InputError, match=f'output "best".*{message}'):
        export(classic)
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", ".hidden", "a\n"])
def test_a_name_stays_inside_the_repository(classic, export, name):
    with pytest.raises(InputError, match="--name"):
        export(classic, name=name)


def test_class_names_become_labels(classic, export):
    with editing(classic) as manifest:
        manifest["class_names"] = ["cat", "guinea\npig", "écureuil"]
    model, config = export(classic)
    assert [output.label_filename for output in config.output] == ["labels.txt", ""]
    assert (model.path / "labels.txt").read_text(encoding="utf-8") == "cat\nguinea pig\nécureuil\n"


def test_each_gpu_gets_its_plan_and_a_portable_one_is_the_default(built, tmp_path, export):
    kinds = {"sm_75": "none", "sm_120": "none", "sm_80": "ampere_plus"}
    bundles = []
    for gpu, kind in kinds.items():
        bundles.append(variant(built, tmp_path / gpu, **CLASSIC | {"gpus": [gpu], "hardware_compatibility": kind}))
        add_file(bundles[-1], "model.plan", gpu.encode())
    model, config = export(*bundles)
    plans = {key: (model.path / "1" / file).read_text() for key, file in config.cc_model_filenames.items()}
    assert plans == {"7.5": "sm_75", "12.0": "sm_120", "8.0": "sm_80"}
    assert config.cc_model_filenames["8.0"] == "model.plan"
    export(bundles[0])
    assert [path.name for path in (model.path / "1").iterdir()] == ["model.plan"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpus": ["sm_89"]}, "both for sm_89"),
        ({"tensorrt_version": "10.16.1.11"}, "different TensorRT versions"),
        ({"profiles": [ranges((1, 2))]}, "different profiles"),
        ({"outputs": []}, "different inputs or outputs"),
    ],
)
def test_bundles_must_be_one_model_for_different_gpus(classic, tmp_path, export, change, message):
    with pytest.raises(InputError, match=message):
        export(classic, variant(classic, tmp_path / "other", **{"gpus": ["sm_90"]} | change))


def test_another_model_of_the_same_shapes_is_refused(classic, tmp_path, export):
    other = variant(classic, tmp_path / "other", gpus=["sm_90"])
    add_file(other, "graphs/export.onnx", b"retrained")
    with pytest.raises(InputError, match="different source models"):
        export(classic, other)


def test_libraries_that_register_themselves_go_in_the_plugins_flag(classic, export):
    for name in ("libone.so", "libtwo.so"):
        add_plugin(classic, name, b"\0getPluginRegistry\0")
    model, _ = export(classic)
    flag = f"--backend-config=tensorrt,plugins={model.path}/1/libone.so;{model.path}/1/libtwo.so"
    assert shlex.split(model.command) == ["tritonserver", f"--model-repository={model.path.parent}", flag]
    assert (model.path / "1/libtwo.so").is_file() and not model.warnings


@pytest.mark.parametrize("embedded", [False, True])
def test_other_libraries_must_be_embedded(classic, export, embedded):
    add_plugin(classic, "libpassive.so", b"\0getCreators\0", embedded)
    model, _ = export(classic)
    assert ("version-compatible=true" in model.command) == embedded
    assert ["embed_plugins=true" in text for text in model.warnings] == ([] if embedded else [True])


@pytest.mark.parametrize("embedded", [False, True])
def test_libraries_from_two_hosts_may_differ_only_inside_their_plans(classic, tmp_path, export, embedded):
    other = variant(classic, tmp_path / "other", gpus=["sm_90"])
    for bundle in (classic, other):
        add_plugin(bundle, "libown.so", bundle.name.encode(), embedded)
    with nullcontext() if embedded else pytest.raises(InputError, match="different plugin libraries"):
        assert len(export(classic, other)[1].cc_model_filenames) == 2


def test_an_edited_configuration_is_kept_unless_forced(classic, export):
    model, _ = export(classic)
    (model.path / "2").mkdir()
    (model.path / "2/model.plan").write_text("theirs")
    config = model.path / "config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 3"))
    before = snapshot(model.path)
    with pytest.raises(InputError, match="--force"):
        export(classic)
    assert snapshot(model.path) == before
    assert export(classic, force=True)[1].instance_group[0].count == 1
    assert (model.path / "2/model.plan").read_text() == "theirs"


def test_only_our_own_plans_are_replaced_or_removed(classic, export):
    model, _ = export(classic)
    (model.path / "1/model.sm_75.plan").write_text("theirs")
    export(classic)
    assert (model.path / "1/model.sm_75.plan").read_text() == "theirs"
    (model.path / "1/model.plan").write_text("theirs")
    with pytest.raises(InputError, match=r"model\.plan was edited, or is not ours"):
        export(classic)


def test_a_model_from_a_release_that_listed_no_hashes_is_replaced(classic, export):
    model, _ = export(classic)
    body = 'name: "pets"\n'
    (model.path / "config.pbtxt").write_text(signed("triton", body, {}))
    (model.path / "1/model.plan").write_text("older")
    export(classic)
    assert (model.path / "1/model.plan").read_bytes() == (classic / "model.plan").read_bytes()


def test_a_failed_copy_leaves_the_served_model_as_it_was(classic, export, monkeypatch):
    model, _ = export(classic)
    before = snapshot(model.path)
    add_plugin(classic, "libone.so", b"\0getPluginRegistry\0")

    def full_disk(source, target):
        target.write_text("half")
        if source.name == "model.plan":
            raise OSError("no space")

    monkeypatch.setattr(shutil, "copyfile", full_disk)
    with pytest.raises(OSError, match="no space"):
        export(classic)
    assert snapshot(model.path) == before


def test_the_bundle_is_not_made_into_the_model_folder(classic):
    with pytest.raises(InputError, match="the bundle itself"):
        write_triton_model([classic], classic.parent, name=classic.name)


def test_a_model_that_mixes_its_samples_is_not_batched(tmp_path, export):
    graph = "g (float[B,8] x) => (float[B,8] y) { y = Softmax<axis=0>(x) }"
    model, config = export(variant(make_bundle(tmp_path / "b", graph, {}, batch=BATCH), tmp_path / "c", **CLASSIC))
    assert config.max_batch_size == 0 and "depends on the others" in model.warnings[0]
