"""Our real plugin library, loaded into the registry of the real TensorRT-RTX runtime."""

import shutil

import numpy as np
import pytest

from tests.gpu.bundles import make_bundle
from tests.plugin_library.nodes import headers_or_skip
from tests.plugin_library.plans import rtx_or_skip
from trt_pipeline.gpu.runner import Runner
from trt_pipeline.pipeline.on_gpu import verify
from trt_pipeline.plugin_library.headers import Release

pytestmark = pytest.mark.slow

NORM = "g (float[2, 8] x) => (float[2, 8] y) { y = LayerNormalization(x, scale) }"


@pytest.mark.parametrize("embedded", [False, True])
def test_plugins_are_loaded_first_unless_the_plan_carries_them(pretend_gpu, tmp_path, monkeypatch, embedded):
    backend = rtx_or_skip()
    headers_or_skip(Release.parse(backend.name, backend.version))
    monkeypatch.setenv("CUDAARCHS", "86")
    recipe = {"surgery": [{"fuse_layer_norm": {"target": "plugin"}}], "build": {"embed_plugins": embedded}}
    bundle = make_bundle(tmp_path, NORM, {"scale": np.ones(8, np.float32)}, **recipe)
    assert [library.embedded for library in verify(bundle).engine.plugins] == [embedded]

    # A service may hold several bundles, each with its own copy of the library.
    with Runner(bundle) as first, Runner(shutil.copytree(bundle, tmp_path / "copy")) as second:
        for runner in (first, second):
            assert runner.run({"x": np.ones((2, 8))})["y"].tolist() == [[0] * 8] * 2
