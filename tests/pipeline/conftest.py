import numpy as np
import pytest

from tests.graphs import write

RECIPE = """\
name: tiny
source: {onnx: "the model.onnx"}
batch: {min: 1, opt: 2, max: 4}
samples: {npz: in.npz}
"""
MODEL = "g (float[B,16] x) => (float[B,16] y) { hidden = MatMul(x, w) active = Relu(hidden) y = MatMul(active, w) }"


@pytest.fixture
def tiny(tmp_path):
    """The recipe of a two-layer model, in a folder with an awkward name."""
    folder = tmp_path / "modèle 1"
    folder.mkdir()
    rng = np.random.default_rng(0)
    write(folder / "the model.onnx", MODEL, w=rng.normal(size=(16, 16)).astype(np.float32))
    np.savez(folder / "in.npz", x=rng.normal(size=(6, 16)))
    (folder / "recipe.yaml").write_text(RECIPE)
    return folder / "recipe.yaml"
