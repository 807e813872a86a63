"""Interpreters that have the real frameworks, and the models that scripts in `makers/` save with them."""

import os
import subprocess
from pathlib import Path

import pytest

from trt_pipeline.export.interpreter import find_interpreter


def _require(framework):
    variable = f"TRT_PIPELINE_{framework.upper()}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; make test-exporters installs {framework} and sets it")
    return find_interpreter(framework, None).path


def _make(framework, tmp_path_factory):
    python, folder = _require(framework), tmp_path_factory.mktemp(framework)
    script = Path(__file__).with_name("makers") / f"{framework}_models.py"
    done = subprocess.run([python, script], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="package", autouse=True)
def _keep_bytecode():
    """The environments are installed uncompiled, and compiling a framework anew for each test triples the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="package")
def torch_python():
    return _require("torch")


@pytest.fixture(scope="package")
def paddle_python():
    return _require("paddle")


@pytest.fixture(scope="package")
def torch_models(tmp_path_factory):
    return _make("torch", tmp_path_factory)


@pytest.fixture(scope="package")
def tensorflow_models(tmp_path_factory):
    return _make("tensorflow", tmp_path_factory)


@pytest.fixture(scope="package")
def paddle_models(tmp_path_factory):
    return _make("paddle", tmp_path_factory)
