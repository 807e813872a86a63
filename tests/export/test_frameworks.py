"""What happens before a framework is needed, and when it is not there."""

import subprocess
import sys
import venv
import zipfile

import pytest

from tests.export.helpers import export
from trt_pipeline.errors import HostError, InputError


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder


def archive(path, **members):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            file.writestr(f"archive/{name}", data)


@pytest.mark.parametrize(
    ("framework", "model", "packages"),
    [
        ("torch", "net:build", "torch onnx onnxscript"),
        ("timm", "resnet18", "torch onnx onnxscript timm"),
        ("huggingface", "owner/repo", "torch onnx onnxscript transformers"),
        ("tensorflow", "model.keras", "tensorflow tf2onnx"),
        ("paddle", ".", "paddlepaddle paddle2onnx packaging"),
    ],
)
def test_missing_framework_gets_the_install_line(tmp_path, bare_python, framework, model, packages):
    for name in ("model.keras", "model.json", "model.pdiparams"):
        (tmp_path / name).touch()
    with pytest.raises(HostError) as caught:
        export(tmp_path, **{framework: {"model": model, "python": bare_python}})
    assert f"{bare_python}/bin/python -m pip install {packages}\n" in str(caught.value)


def test_a_package_that_is_too_old_is_named(tmp_path, monkeypatch, bare_python):
    for name, version in {"torch": "2.9.0+cpu", "onnx": "1.19", "onnxscript": "0.5", "transformers": "2.3.0"}.items():
        (tmp_path / f"{name}.py").touch()
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(HostError, match=r"transformers 2\.3\.0, which is too old"):
        export(tmp_path, huggingface={"model": "owner/repo", "python": bare_python})


def test_environment_names_the_interpreter_when_the_recipe_does_not(tmp_path, bare_python, monkeypatch):
    monkeypatch.setenv("TRT_PIPELINE_TORCH_PYTHON", str(tmp_path / "absent"))
    with pytest.raises(HostError, match=r"no interpreter .*absent.* Set TRT_PIPELINE_TORCH_PYTHON"):
        export(tmp_path, timm="resnet18")
    with pytest.raises(HostError, match="pip install"):
        export(tmp_path, timm={"model": "resnet18", "python": bare_python})


@pytest.mark.parametrize(
    ("module", "fault", "message"),
    [
        ("import os; os.abort()", InputError, r"exporter crashed \(Abort"),
        ("raise OSError('libfoo.so is missing')", HostError, "importing paddle failed: OSError: libfoo.so is missing"),
    ],
)
def test_broken_framework_leaves_a_log_and_a_command(tmp_path, monkeypatch, module, fault, message):
    for name in ("model.json", "model.pdiparams", "paddle2onnx.py"):
        (tmp_path / name).touch()
    (tmp_path / "paddle.py").write_text(f"print('starting')\n{module}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(fault, match=message) as caught:
        export(tmp_path, paddle={"model": ".", "python": sys.executable})
    command = str(caught.value).partition("To reproduce: ")[2]
    assert subprocess.run(command, shell=True, capture_output=True, check=False).stdout.startswith(b"starting")


@pytest.mark.parametrize(
    ("pickled", "command"),
    [
        (b"cultralytics.nn.tasks\nDetectionModel\n", r"yolo export model=\S+best.pt format=onnx dynamic=True"),
        (b"cmodels.yolo\nModel\n", r"python export.py --weights \S+best.pt --include onnx --dynamic"),
    ],
)
@pytest.mark.parametrize("section", ["best.pt", {"model": "net:build", "weights": "best.pt"}])
def test_ultralytics_checkpoint_gets_its_export_command(tmp_path, section, pickled, command):
    archive(tmp_path / "best.pt", **{"data.pkl": b"\x80\x02}" + pickled})
    with pytest.raises(InputError, match=command):
        export(tmp_path, torch=section)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"torch": "state.pt"}, "has weights but no graph"),
        ({"torch": "pointer.pt"}, "git lfs pull"),
        ({"torch": "opaque.pt2"}, "pickled objects"),
        ({"torch": "lonely.json"}, "is not a .pt2 program or TorchScript"),
        ({"torch": "absent.py:build"}, "cannot read .*absent.py"),
        ({"tensorflow": "."}, "is not a SavedModel"),
        ({"tensorflow": "absent"}, "cannot read .*absent"),
        ({"paddle": "."}, "has no .json or .pdmodel"),
        ({"paddle": "lonely.json"}, "Put them at .*lonely.pdiparams"),
    ],
)
def test_wrong_file_is_explained_without_the_framework(tmp_path, section, message):
    archive(tmp_path / "state.pt", **{"data.pkl": b"\x80\x02}"})
    archive(tmp_path / "opaque.pt2", **{"archive_format": b"pt2", "data/constants/opaque_obj_0": b""})
    (tmp_path / "pointer.pt").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "lonely.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        export(tmp_path, **section)
