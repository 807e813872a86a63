import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from tests.cpp.programs import build_programs
from tests.gpu.bundles import built_bundle, bundle  # noqa: F401


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """Built once, even under xdist. TRT_PIPELINE_CPP_BUILD names a folder that keeps the build between runs."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    folder = Path(os.environ.get("TRT_PIPELINE_CPP_BUILD") or shared / "cpp").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        return build_programs(folder)


@pytest.fixture
def demo(demo_bundle, tmp_path):
    return shutil.copytree(demo_bundle.path, tmp_path / "démo 1")
