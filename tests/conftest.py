import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.doubles.gpu import pretend_gpu  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def test_data():
    """Real models and their expected results, which are too large or not ours to ship."""
    folder = os.environ.get("TRT_PIPELINE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TRT_PIPELINE_TEST_DATA does not name the folder of real models")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRT_PIPELINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """For tests that must see every stage really run."""
    monkeypatch.setenv("TRT_PIPELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def demo_bundle(tmp_path_factory, _private_cache):
    """The demo, through a real build. It is shared, so copy it before changing it."""
    from trt_pipeline import run
    from trt_pipeline.cli.run import DEMO_RECIPE

    return run(DEMO_RECIPE, tmp_path_factory.mktemp("demo") / "bundle", until="build")


@pytest.fixture(scope="session")
def released_bundle():
    """A bundle as format version 1 was released. It must never change, and must always open."""
    return Path(__file__).parent / "released" / "1" / "bundle"
