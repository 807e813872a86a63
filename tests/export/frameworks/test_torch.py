import subprocess

import numpy as np
import pytest

from tests.export.helpers import export, shapes, source
from tests.graphs import run
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.export.interpreter import Interpreter
from trt_pipeline.export.stage import fingerprint
from trt_pipeline.graph.io import load_model

pytestmark = pytest.mark.exporters

IMAGE = {"image": ["batch", 3, 16, 16]}


@pytest.fixture
def net(torch_models):
    return {"model": "networks:Net", "root": torch_models, "kwargs": {"classes": 7}, "inputs": IMAGE}


def assert_trained(model, torch_models):
    expected = np.load(torch_models / "net.npz")
    np.testing.assert_allclose(run(model, image=expected["image"])["logits"], expected["logits"], atol=1e-5)


def test_factory_with_safetensors_goes_through_dynamo(tmp_path, torch_models, net):
    model, record = export(tmp_path, torch={**net, "weights": torch_models / "net.safetensors", "outputs": ["logits"]})
    assert_trained(model, torch_models)
    assert [comparison.output for comparison in record.comparisons] == ["logits at batch 1", "logits at batch 3"]
    assert record.opset == 18 and "onnxscript" in record.versions
    assert not (torch_models / "__pycache__").exists()


def test_command_reproduces_the_export_after_the_bundle_moves(tmp_path, torch_models, net):
    options = {"weights": torch_models / "checkpoint.pt", "exporter": "torchscript", "outputs": ["logits", "features"]}
    _, record = export(tmp_path, torch={**net, **options})
    moved = (tmp_path / "bundle").rename(tmp_path / "moved bundle")
    subprocess.run(record.command, shell=True, cwd=moved, check=True, capture_output=True)
    assert_trained(load_model(moved / "reproduced" / "model.onnx"), torch_models)


def test_factory_that_gives_its_example_needs_no_options(tmp_path, torch_models):
    _, record = export(tmp_path, torch=f"{torch_models}/networks.py:text")
    assert [str(spec) for spec in record.inputs] == ["mask float32 [-1,7]", "ids int64 [-1,7]"]
    assert shapes(record.outputs) == {"pooled": (-1, 8)}


def test_transformer_layer_avoids_its_fused_fast_path(tmp_path, torch_models):
    _, record = export(tmp_path, torch={"model": f"{torch_models}/networks.py:encoder", "exporter": "torchscript"})
    assert shapes(record.inputs) == {"src": (-1, 5, 8)}
    assert record.outputs[0].shape[0] == -1


def test_program_keeps_its_dynamic_axes(tmp_path, torch_models):
    model, record = export(tmp_path, torch={"model": torch_models / "program.pt2", "outputs": ["logits"]})
    assert_trained(model, torch_models)
    assert shapes(record.inputs) == {"image": (-1, 3, -1, 16)}
    assert list(shapes(record.outputs)) == ["logits"]


def test_torchscript_file(tmp_path, torch_models):
    model, _ = export(tmp_path, torch={"model": torch_models / "traced.pt", "inputs": IMAGE, "outputs": ["logits"]})
    assert_trained(model, torch_models)


def test_pickled_objects_are_not_loaded(tmp_path, torch_models, net):
    with pytest.raises(InputError, match=r"holds a pickled argparse.Namespace") as caught:
        export(tmp_path, torch={**net, "weights": torch_models / "with_objects.pt"})
    assert caught.value.key == ("source", "torch", "weights")


def test_weights_of_another_model_are_refused(tmp_path, torch_models):
    section = {"model": f"{torch_models}/networks.py:text", "weights": torch_models / "net.safetensors"}
    with pytest.raises(InputError, match=r'1 missing from the file, such as "embedding.weight"'):
        export(tmp_path, torch=section)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Branching", 'differs from the framework in "output" at batch 1'), ("Baking", "probably fixed a size")],
)
def test_export_that_is_only_right_at_the_traced_size_fails(tmp_path, torch_models, name, message):
    section = {"model": f"networks:{name}", "root": torch_models, "inputs": {"x": [-1, 4]}, "exporter": "torchscript"}
    with pytest.raises(CheckFailed, match=message):
        export(tmp_path, torch=section)
    assert not (tmp_path / "bundle/graphs/export.onnx").exists()


def test_fingerprint_follows_what_the_factory_imports_and_reads(tmp_path, torch_models, monkeypatch):
    (tmp_path / "widths.py").write_text("WIDTH = 4\n")
    (tmp_path / "own.safetensors").write_bytes((torch_models / "net.safetensors").read_bytes())
    (tmp_path / "depth.txt").write_text("1")
    (tmp_path / "factory.py").write_text(
        "import importlib, torch\n"
        "from safetensors.torch import load_file\n"
        "def build():\n"
        "    load_file('own.safetensors')\n"
        "    return torch.nn.Linear(importlib.import_module('widths').WIDTH, int(open('depth.txt').read()))\n"
    )
    options = source(tmp_path, torch="factory:build")
    first = fingerprint(options)
    assert {"factory.py", "widths.py", "depth.txt", "own.safetensors", "safetensors", "torch"} <= set(first)

    tasks, ask = [], Interpreter.ask
    monkeypatch.setattr(Interpreter, "ask", lambda self, task, job: tasks.append(task) or ask(self, task, job))
    assert fingerprint(options) == first
    assert tasks == ["packages"]
    (tmp_path / "widths.py").write_text("WIDTH = 5\n")
    assert {label for label, value in fingerprint(options).items() if first[label] != value} == {"widths.py"}
