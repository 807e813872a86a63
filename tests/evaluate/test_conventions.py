import numpy as np
import pytest
from PIL import Image

from tests.graphs import write
from trt_pipeline import StageFailed, run


@pytest.fixture
def recipe(tmp_path):
    """A classifier of red, green and blue photos. Only labels can show that it takes BGR."""
    text = """g (float[B,3,4,4] x) => (float[B,3] y) {
        means = ReduceMean<axes=[2,3], keepdims=0>(x) scores = MatMul(means, w) y = Softmax(scores) }"""
    write(tmp_path / "m.onnx", text, w=9 * np.eye(3, dtype=np.float32)[::-1])
    for number in range(30):
        folder = tmp_path / f"val/{number % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        colour = tuple(200 + number if channel == number % 3 else number for channel in range(3))
        Image.new("RGB", (4, 4), colour).save(folder / f"{number}.png")
    sections = "source: {onnx: m.onnx}, batch: {max: 4}, samples: {images: val}, evaluate: {images: val}"
    (tmp_path / "r.yaml").write_text(f"{{{sections}, precision: fp32}}")
    return tmp_path / "r.yaml"


def test_a_far_better_convention_fails_the_stage_and_its_keys_cure_that(recipe):
    with pytest.raises(StageFailed, match=r"top-1 0\.333 .* and 1 with channel_order: bgr"):
        run(recipe, recipe.parent / "out", until="check")
    cured = run(recipe, recipe.parent / "out", until="check", overrides=["samples.channel_order=bgr"])
    assert cured.manifest.evaluation.reference["top1"] == 1
