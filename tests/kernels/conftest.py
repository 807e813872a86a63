import pytest

from tests.kernels.harness import Workshop


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """Without nvcc this is an error rather than a skip: these tests run only when asked for."""
    return Workshop(tmp_path_factory.mktemp("shim"))
