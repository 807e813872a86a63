"""The double is only evidence if it fails. Each test breaks the runner in one way, and expects to be caught."""

import numpy as np
import pytest

from tests.doubles import cuda
from tests.doubles.gpu import install
from tests.gpu.bundles import pretend_execution
from trt_pipeline.gpu.buffer import Buffer
from trt_pipeline.gpu.engine import Engine
from trt_pipeline.gpu.execution import Execution

reserve = Buffer.reserve


def nothing(*arguments):
    pass


def read_early(self, feeds):
    self.bind(feeds)
    self.upload()
    self.enqueue()
    self.download()
    return {name: buffer.array.copy() for name, buffer in self._outputs.items()}


@pytest.mark.parametrize(
    ("owner", "method", "mistake", "complaint"),
    [
        (Execution, "infer", read_early, "read before synchronisation"),
        (Buffer, "reserve", lambda self, nbytes: reserve(self, nbytes - 1), "undersized"),
        (Execution, "_set_shapes", nothing, "unset"),
        (Execution, "upload", nothing, "read before it is written"),
        (Buffer, "_pin", lambda self, nbytes: vars(self).setdefault("plain", np.empty(64, np.uint8)), "not pinned"),
        (Buffer, "_free_device", nothing, "allocations leaked"),
        (Engine, "close", nothing, "leaked: .*Engine"),
        (cuda.Context, "pop", nothing, "pushed more often than popped"),
        (cuda.Context, "push", nothing, "no current context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_mistake_is_caught(monkeypatch, tmp_path, owner, method, mistake, complaint):
    gpu = install(monkeypatch)
    monkeypatch.setattr(owner, method, mistake)
    try:
        with pretend_execution(tmp_path, "g (float[n] x) => (float[n] y) { y = Neg(x) }", x=([1], [4])) as execution:
            execution.infer({"x": np.ones(4)})
    except cuda.Misuse:
        pass
    with pytest.raises(AssertionError, match=complaint):
        gpu.assert_clean()
