import numpy as np
import pytest

from tests.gpu.bundles import make_bundle
from trt_pipeline import InputError

pytest.importorskip("tensorrt_rtx")
#: No limit of ours foresees that the state's length follows the round.
SHRINKING = """g (float[2,8] x) => (float[2,?] y) {
    [before] a = Relu(x) [also] b = Neg(a)
    [culprit] c = Loop<body = body (int64 i, bool go, float[2,?] s) => (bool on, float[2,?] t) {
        on = Identity(go) t = Slice(s, one, far, one) }>(rounds, yes, b)
    [after] d = Tanh(c) [last] y = Neg(d) }"""


def test_a_failed_build_names_its_node_and_a_cure(tmp_path):
    weights = {"one": np.int64([1]), "far": np.int64([99]), "rounds": np.int64(3), "yes": np.bool_(True)}
    with pytest.raises(InputError, match=r'up to node "culprit" \(Loop\).*keeps its shape\.\nTensorRT could not build'):
        make_bundle(tmp_path, SHRINKING, weights)
