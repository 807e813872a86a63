import numpy as np
import pytest

from tests.graphs import ops, parse
from tests.surgery.passes import edit, noise
from trt_pipeline.errors import InputError

CHAIN = """g (float[N,2] x, float[N,2] z, float[1] idle) => (float[N,2] y, float[N,2] other)
    { a = Neg(x) b = Exp(a) y = Add(b, z) other = Abs(z) }"""


def test_on_its_own_it_removes_unused_inputs():
    assert [tensor.name for tensor in edit(parse(CHAIN), "prune").model.graph.inputs] == ["x", "z"]


def test_cuts_between_inner_tensors():
    edited = edit(parse(CHAIN), {"prune": {"inputs": ["a"], "outputs": ["b"]}})
    assert edited.signature == ["a float32 [-1,2]", "b float32 [-1,2]"]
    assert ops(edited.model) == ["Exp"]
    np.testing.assert_allclose(edited.run(a=noise(3, 2))["b"], np.exp(noise(3, 2)), rtol=1e-6)


def test_says_which_old_inputs_are_still_needed():
    edited = edit(parse(CHAIN), {"prune": {"inputs": ["b"], "outputs": ["y"]}})
    assert edited.record.notes == ['the outputs still need "z"']


def test_keeps_an_input_that_only_a_subgraph_reads():
    model = parse("""g (bool c, float[2] x, float[2] idle) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }> }""")
    assert edit(model, "prune").run(c=np.array(True), x=noise(2))["y"].tolist() == (-noise(2)).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["othr"]}, 'no tensor "othr". Did you mean "other"'),
        ({"inputs": ["a"], "outputs": ["other"]}, 'no output depends on "a"'),
    ],
)
def test_refuses(options, message):
    with pytest.raises(InputError, match=message):
        edit(parse(CHAIN), {"prune": options})


def test_fails_with_nothing_to_do():
    with pytest.raises(InputError, match="found no unused input"):
        edit(parse(CHAIN), "prune", "prune")
