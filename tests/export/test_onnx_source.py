import hashlib
import os

import numpy as np
import onnx
import pytest

from tests.export.helpers import export, source
from tests.graphs import parse_proto, run
from trt_pipeline import cache
from trt_pipeline.errors import InputError
from trt_pipeline.export import memo
from trt_pipeline.export.stage import fingerprint
from trt_pipeline.graph.io import load_model

TEXT = "g (float[N,4] x) => (float[N,4] y) { y = Mul(x, w) }"


def weights(value):
    return np.full(4, value, np.float32)


def inline(value=2):
    return parse_proto(TEXT, w=weights(value)).SerializeToString()


def external(location="model.data"):
    proto = parse_proto(TEXT, w=weights(0))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    proto.graph.initializer[0].ClearField("raw_data")
    return proto.SerializeToString()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def factor(folder, **section):
    """What the exported file multiplies by, which shows whose weights it has."""
    export(folder, **section)
    return run(load_model(folder / "bundle/graphs/export.onnx"), x=np.ones((1, 4), np.float32))["y"][0, 0]


def test_path_is_copied_and_described(tmp_path):
    proto = parse_proto(TEXT, w=weights(2))
    onnx.helper.set_model_props(proto, {"names": "{0: 'cat', 1: 'dog'}"})
    onnx.save(proto, tmp_path / "né t.onnx")
    _, record = export(tmp_path, onnx="né t.onnx")
    assert [str(spec) for spec in record.inputs + record.outputs] == ["x float32 [-1,4]", "y float32 [-1,4]"]
    assert (record.opset, record.class_names, record.command) == (17, ["cat", "dog"], None)


def test_external_weights_are_part_of_the_fingerprint(tmp_path):
    (tmp_path / "model.onnx").write_bytes(external())
    with pytest.raises(InputError, match=r'external weights "model.data" are missing'):
        fingerprint(source(tmp_path, onnx="model.onnx"))
    for value in (3, 4):
        (tmp_path / "model.data").write_bytes(weights(value).tobytes())
        assert fingerprint(source(tmp_path, onnx="model.onnx"))["model.data"] == sha256(weights(value).tobytes())
        assert factor(tmp_path, onnx="model.onnx") == value


def test_missing_file_points_at_the_recipe(tmp_path):
    with pytest.raises(InputError, match="No such file") as caught:
        export(tmp_path, onnx="absent.onnx")
    assert caught.value.key == ("source", "onnx")


def test_large_file_is_read_again_only_when_it_changes(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(memo, "_LARGE_BYTES", 0)
    monkeypatch.setattr(memo, "_SETTLED_SECONDS", -1)
    path, reads = tmp_path / "weights", []

    def read(path):
        reads.append(path.read_text())
        return reads[-1]

    path.write_text("one")
    assert [memo.about_file(path, read) for _ in range(2)] == ["one", "one"] and reads == ["one"]
    stat = path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as "cp -p" does
    assert memo.about_file(path, read) == "two"
    for entry in (empty_cache / "memo").iterdir():
        entry.write_text(entry.read_text().replace("two", "six"))
    assert memo.about_file(path, read) == "two"


def test_url_is_downloaded_once_and_then_works_offline(tmp_path, site):
    site.files["/my model.onnx"] = inline()
    section = {"onnx": f"{site.url}/my model.onnx?signature=secret", "sha256": sha256(inline()).upper()}
    assert "secret" not in export(tmp_path, **section)[1].source
    site.stop()
    assert factor(tmp_path, **section) == 2
    assert len(site.requests) == 1
    assert {entry.path.parent.name for entry in cache.trim(0)} == {"downloads", "memo"}


def test_https_brings_external_weights_along(tmp_path, secure_site):
    for folder, value in (("a", 3), ("b", 4)):
        secure_site.files[f"/{folder}/model.onnx"] = external("parts/w")
        secure_site.files[f"/{folder}/parts/w"] = weights(value).tobytes()
        url = f"{secure_site.url}/{folder}/model.onnx"
        assert factor(tmp_path, onnx=url, sha256=sha256(external("parts/w"))) == value


def test_plain_http_needs_a_checksum_for_every_file(tmp_path, site):
    site.files.update({"/model.onnx": external(), "/model.data": weights(3).tobytes()})
    url, checksums = f"{site.url}/model.onnx", {path[1:]: sha256(data) for path, data in site.files.items()}
    with pytest.raises(InputError, match="plain http cannot vouch"):
        export(tmp_path, onnx=url, sha256=checksums["model.onnx"])
    with pytest.raises(InputError, match=r"model.data has the SHA-256"):
        export(tmp_path, onnx=url, sha256={**checksums, "model.data": "a" * 64})
    assert factor(tmp_path, onnx=url, sha256=checksums) == 3


def test_wrong_checksum_shows_both_and_keeps_nothing(tmp_path, site, empty_cache):
    site.files["/model.onnx"] = inline()
    with pytest.raises(InputError, match=f"{sha256(inline())}, but the recipe expects {'a' * 64}") as caught:
        export(tmp_path, onnx=f"{site.url}/model.onnx", sha256="a" * 64)
    assert (caught.value.exit_code, caught.value.key) == (2, ("source", "sha256"))
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ((404, {}, b""), "answered 404"),
        ((503, {}, b""), "answered 503"),
        ((200, {"Content-Length": 1000}, b"half"), "closed 996 bytes early"),
        (None, "refused"),
    ],
)
def test_failed_download_is_one_message(tmp_path, site, empty_cache, fault, reason):
    site.faults += [fault] * 3
    if fault is None:
        site.stop()
    with pytest.raises(InputError, match=rf"^cannot download {site.url}/model.onnx: .*{reason}.*Check the URL"):
        export(tmp_path, onnx=f"{site.url}/model.onnx", sha256="a" * 64)
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]


def test_passing_fault_is_retried_and_damaged_copy_replaced(tmp_path, site, empty_cache):
    site.files["/model.onnx"] = inline()
    site.faults += [(503, {}, b""), (200, {"Content-Length": 1000}, b"half")]
    section = {"onnx": f"{site.url}/model.onnx", "sha256": sha256(inline())}
    assert factor(tmp_path, **section) == 2
    next(empty_cache.rglob("model.onnx")).write_bytes(inline(5))
    assert factor(tmp_path, **section) == 2


@pytest.mark.parametrize("location", ["../w", "parts/../../w", "..\\w"])
def test_weights_outside_the_folder_are_never_requested(tmp_path, site, location):
    site.files["/a/model.onnx"] = external(location)
    with pytest.raises(InputError, match="outside the model's folder"):
        export(tmp_path, onnx=f"{site.url}/a/model.onnx", sha256=sha256(external(location)))
    assert len(site.requests) == 1


def test_hub_follows_its_branch_keeps_its_pins_and_works_offline(tmp_path, hub):
    first = hub.push({"onnx/model.onnx": external(), "onnx/model.data": weights(3).tobytes()})
    name = "hf://owner/repo/onnx/model.onnx"
    assert export(tmp_path, onnx=name)[1].source == f"{name}@{first}"
    second = hub.push({"onnx/model.onnx": external(), "onnx/model.data": weights(4).tobytes()})
    assert fingerprint(source(tmp_path, onnx=name))["revision"] == second
    hub.stop()
    assert factor(tmp_path, onnx=name) == 4
    assert factor(tmp_path, onnx=f"{name}@{first}") == 3
    assert factor(tmp_path, onnx=f"hf://owner/repo@{first}/onnx/model.onnx") == 3
    with pytest.raises(InputError, match=r"cannot download hf://owner/repo/other.onnx"):
        export(tmp_path, onnx="hf://owner/repo/other.onnx")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://owner/repo/other.onnx", 'has no file "other.onnx"'),
        ("hf://owner/repo/model.onnx@v9", 'no branch, tag or commit "v9"'),
        ("hf://owner/other/model.onnx", "does not exist, or is private"),
    ],
)
def test_hub_says_which_part_is_wrong(tmp_path, hub, name, message):
    hub.push({"model.onnx": inline()})
    with pytest.raises(InputError, match=message):
        export(tmp_path, onnx=name)
