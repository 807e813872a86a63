"""Several images to a sample."""

import numpy as np
import pytest
from PIL import Image

from tests.graphs import write
from trt_pipeline import InputError, infer, run


def clip(folder, levels):
    folder.mkdir(parents=True)
    for number, level in zip((1, 2, 10, 11, 12), levels, strict=False):
        Image.new("RGB", (8, 8), (level, 0, 255)).save(folder / f"frame{number}.png")


@pytest.mark.parametrize("shape", ["B,4,3,8,8", "B,3,4,8,8"])
def test_each_folder_is_a_sample_with_its_frames_in_order(shape, tmp_path):
    graph = f"g (float[{shape}] x) => (float[{shape[:5]}] y) {{ y = ReduceMean<axes=[3,4], keepdims=0>(x) }}"
    write(tmp_path / "model.onnx", graph)
    levels = np.arange(12).reshape(3, 4) * 20
    for number, own in enumerate(levels.tolist()):
        clip(tmp_path / f"clips/{number}", own)
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "source: {onnx: model.onnx}\nbatch: {min: 1, opt: 2, max: 2}\nsamples: {images: clips}\nprecision: fp32"
    )
    bundle = run(recipe, tmp_path / "out", until="check")
    means = np.array([one["outputs"]["y"] for one in infer(bundle, tmp_path / "clips")])
    frames = means if shape.startswith("B,4") else means.swapaxes(1, 2)
    np.testing.assert_allclose(frames[..., 0] * 255, levels, atol=1e-3)
    assert (frames[..., 1:] == (0, 1)).all()
    clip(tmp_path / "long", range(5))
    with pytest.raises(InputError, match="long has 5 images, and the engine takes 4"):
        infer(bundle, tmp_path / "long")
