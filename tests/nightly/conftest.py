import pytest

import trt_pipeline
from tests.doubles.gpu import pretend_gpu  # noqa: F401
from tests.nightly.bundles import write_recipe


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("recipe"))


@pytest.fixture(scope="session")
def baseline(recipe):
    return trt_pipeline.run(recipe, recipe.parent / "baseline", until="build")
