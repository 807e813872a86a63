"""The C++ checks on bundles that the pipeline wrote."""

import copy
import json
import os
import random
import shutil

import pytest

from tests.bundle.editing import add_plugin, editing, flip_a_bit
from tests.bundle.hosts import every_host_case, python_verdict, reason
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.errors import InputError

pytestmark = pytest.mark.slow


def test_a_service_learns_tensors_classes_and_preprocessing(programs, demo):
    manifest = open_bundle(demo).manifest
    assert manifest.class_names
    assert programs.probe("open", demo).splitlines() == [
        "name demo",
        *(f"tensor {spec}" for spec in (*manifest.engine.inputs, *manifest.engine.outputs)),
        *(f"class {name}" for name in manifest.class_names),
        "preprocess images nchw letterbox rgb 114 0.00392157 0 1",
    ]


def test_fields_of_a_later_release_are_ignored(programs, bundle):
    with editing(bundle) as manifest:
        manifest["later"] = manifest["engine"]["later"] = {"a": [1]}
    assert "tensor x float32 [-1,-1,8]" in programs.probe("open", bundle)


def replace_with_pipe(file):
    file.unlink()
    os.mkfifo(file)


DAMAGE = {
    "changed": flip_a_bit,
    "emptied": lambda file: file.write_bytes(b""),
    "prefixed": lambda file: file.write_bytes(b"\2\0\0\0{}" + file.read_bytes()),
    "missing": os.unlink,
    "pipe": replace_with_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("name", ["model.plan", "plugins/libown.so", "graphs/precision.onnx"])
def test_damage_gets_the_same_sentence_as_in_python(programs, bundle, name, damage):
    add_plugin(bundle, "libown.so", b"code")
    damage(bundle / name)
    with pytest.raises(InputError, match=name) as python:
        open_bundle(bundle)
    assert programs.probe("open", bundle, expect=2) == str(python.value)


def test_a_slim_copy_opens_and_its_files_are_checked_when_read(programs, bundle):
    golden = "golden/profile0-opt/input0-x.npy"
    shutil.rmtree(bundle / "graphs")
    assert int(programs.probe("open-engine", bundle, golden)) == (bundle / golden).stat().st_size
    flip_a_bit(bundle / golden)
    assert f"{golden} is damaged" in programs.probe("open-engine", bundle, golden, expect=2)
    assert "has no hash" in programs.probe("open-engine", bundle, "report.html", expect=2)
    flip_a_bit(bundle / "model.plan")
    assert "model.plan is damaged" in programs.probe("open-engine", bundle, expect=2)


@pytest.mark.parametrize("command", ["open", "open-engine"])
@pytest.mark.parametrize(
    "name", ["../copy2/log", "golden/../../copy2/log", "{outside}/log", "..\\log", "build.log\0x", "link", "door/log"]
)
def test_paths_cannot_leave_the_bundle(programs, bundle, command, name):
    outside = bundle.with_name("copy2")  # the bundle's own path is a prefix of this one
    outside.mkdir()
    shutil.copy(bundle / "build.log", outside / "log")
    (bundle / "link").symlink_to(outside / "log")
    (bundle / "door").symlink_to(outside)
    with editing(bundle) as manifest:
        manifest["files"][name.format(outside=outside)] = manifest["files"]["build.log"]
    assert "outside the bundle" in programs.probe(command, bundle, expect=2)


def test_links_that_stay_inside_are_followed(programs, bundle):
    """As in a Kubernetes volume, and a deployment's link to its current release."""
    (bundle / "..data").mkdir()
    (bundle / "model.plan").rename(bundle / "..data/model.plan")
    (bundle / "model.plan").symlink_to("..data/model.plan")
    bundle.with_name("current").symlink_to(bundle)
    assert programs.probe("open", f"{bundle.with_name('current')}/") == programs.probe("open", bundle)


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        (lambda m: m.update(format_version=2, engine="new"), 2, "format version 2, and this library reads version 1"),
        (lambda m: m.pop("format_version"), 2, "no format_version"),
        (lambda m: m.update(engine=None), 2, "has no engine"),
        (lambda m: m["engine"].update(sha256="0" * 64), 2, 'two different hashes for "model.plan"'),
        (lambda m: m["engine"].update(backend="other"), 2, "engine.backend should be one of tensorrt, rtx"),
        (lambda m: m["engine"]["inputs"][0].update(shape=[1.5]), 2, "engine.inputs.0.shape.0 should be a whole"),
        (lambda m: m["engine"]["inputs"][0].update(dtype="int4"), 2, '"int4" are not supported'),
        (lambda m: m["engine"]["profiles"][1].clear(), 2, "engine.profiles should be ranges for every axis"),
        (lambda m: m["engine"]["profiles"][0]["x"].update(min=[9, 9, 9]), 2, "min <= opt <= max"),
        (lambda m: m["stages"]["verify"].update(status="failed", reason="it differs"), 1, "served: it differs"),
    ],
)
def test_manifests_that_are_refused(programs, bundle, change, code, message):
    with editing(bundle) as manifest:
        change(manifest)
    error = programs.probe("open", bundle, expect=code)
    assert message in error and str(bundle / "manifest.json") in error


def test_other_things_are_not_bundles(programs, bundle):
    for path in (bundle / "absent", bundle / "graphs", bundle / "model.plan"):
        assert "is not a bundle" in programs.probe("open", path, expect=2)


def test_no_damaged_manifest_crashes_the_reader(programs, demo, tmp_path):
    whole = json.loads((demo / "manifest.json").read_text())
    whole = {key: value for key, value in whole.items() if key not in ("recipe", "passes", "precision", "export")}
    whole["check"], whole["engine"]["kernels"] = {"criteria": whole["check"]["criteria"]}, []
    rng, text = random.Random(0), json.dumps(whole)
    texts = ["", "[]", "3", "[" * 200_000, "[" * 50_000 + "]" * 50_000, '{"format_version": 1e999}']
    texts += [text[: rng.randrange(len(text))] for _ in range(10)]
    certain = len(texts)
    for _ in range(150):
        node = changed = copy.deepcopy(whole)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list) and rng.random() < 0.85):
                break
            node = node[key]
        node[key] = rng.choice([None, True, -7, 2**63, 2**64 - 1, 1e300, "", [], [[]], {}, {"a": None}])
        texts.append(json.dumps(changed))
    files = [tmp_path / f"{number}.json" for number in range(len(texts))]
    for file, content in zip(files, texts, strict=True):
        file.write_text(content)
    verdicts = programs.probe("manifests", *files).splitlines()
    assert "read" not in verdicts[:certain]
    assert all(verdict == "read" or str(file) in verdict for file, verdict in zip(files, verdicts, strict=True))


@every_host_case
def test_hosts_get_the_same_verdict_as_in_python(programs, bundle, case):
    with editing(bundle) as manifest:
        manifest["engine"] |= case["engine"]
    host = case["host"]
    verdict = programs.probe("host", bundle, host["backend"], host["version"], host["gpu"], host["architecture"][3:])
    assert reason(verdict) == case["reason"]
    assert (verdict or None) == python_verdict(case)


@pytest.mark.parametrize(("shape", "profile"), [("1,2,8", 0), ("4,4,8", 0), ("4,7,8", 1), ("8,32,8", 1)])
def test_a_profile_that_fits_is_selected(programs, built_bundle, shape, profile):
    assert int(programs.probe("select", built_bundle, f"x={shape}")) == profile


def test_of_two_that_fit_the_nearer_is_selected(programs, bundle):
    with editing(bundle) as manifest:
        manifest["engine"]["profiles"][1]["x"]["opt"] = [8, 6, 8]
    assert [int(programs.probe("select", bundle, shape)) for shape in ("x=4,2,8", "x=4,6,8")] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["select", "x=9,4,8"],
            'input "x" is [9,4,8], and profile 0 takes 1 to 4 along axis 0; '
            'input "x" is [9,4,8], and profile 1 takes 4 to 8 along axis 0.',
        ),
        (["select", "x=2,32,8"], "profile 0 takes 2 to 6 along axis 1"),
        (["select", "x=2,4,9"], "takes only 8 along axis 2"),
        (["select", "x=-1,4,8"], "along axis 0"),
        (["select", "x=2,4"], "is [2,4], and the engine takes [-1,-1,8]"),
        (["select"], 'input "x" is missing'),
        (["select", "x=2,4,8", "z=1"], 'there is no input "z". The engine takes "x".'),
        (["fit", 1, "x=2,4,8"], "profile 1 takes 4 to 8"),
        (["fit", 2, "x=2,4,8"], "no profile 2"),
        (["fit", -1, "x=2,4,8"], "no profile -1"),
    ],
)
def test_shapes_that_are_refused(programs, built_bundle, arguments, message):
    assert message in programs.probe(arguments[0], built_bundle, *arguments[1:], expect=2)
