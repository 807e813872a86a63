import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.graphs import run
from trt_pipeline import open_bundle
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.nms import pairwise_iou
from trt_pipeline.tasks.detection.detections import split_by_image

ROOT = Path(__file__).parents[1]


def test_the_fp16_graph_finds_exactly_the_shapes_that_were_drawn(demo_bundle):
    manifest = demo_bundle.manifest
    drawn = json.loads((DEMO_RECIPE.parent / "samples" / "drawn.json").read_text())
    case = next(case for case in manifest.golden if case.name == "profile0-max")
    assert sorted(case.samples) == sorted(drawn)
    outputs = run(load_model(demo_bundle.path / "graphs" / "precision.onnx"), **read_case(demo_bundle, case)[0])
    for name, found in zip(case.samples, split_by_image(outputs, manifest.check.criteria.detections), strict=True):
        assert len(found) == len(drawn[name]), name
        for shape in drawn[name]:
            overlap = pairwise_iou(np.array([shape["box"]], np.float32), found.boxes)[0]
            assert overlap.max() > 0.8 and found.classes[overlap.argmax()] == shape["class"], name


def test_the_demo_is_small_fused_and_warning_free(demo_bundle):
    manifest = demo_bundle.manifest
    assert DEMO_RECIPE.with_name("shapes.onnx").stat().st_size < 1e6
    assert manifest.class_names == ["circle", "square", "triangle"]
    assert manifest.precision.weight_coverage > 0.9
    assert (demo_bundle.engine.fused_attentions, manifest.warnings) == (1, [])


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="this is not a git checkout")
def test_the_demo_works_when_installed_from_a_git_url_and_from_a_wheel(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    tools = tmp_path / "venv" / "bin"
    call(sys.executable, "-m", "venv", tools.parent)
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = zipfile.ZipFile(wheel).namelist()
    assert "trt_pipeline/_plugins/CMakeLists.txt" in shipped and not any("tests/" in name for name in shipped)

    for number, source in enumerate((f"git+{ROOT.as_uri()}", wheel)):
        call(tools / "pip", "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", source)
        call(tools / "trt-pipeline", "demo", "--force", "-o", f"out{number}")
        assert open_bundle(tmp_path / f"out{number}").engine.fused_attentions == 1
        call(tools / "pip", "uninstall", "--quiet", "--yes", "trt-pipeline")
