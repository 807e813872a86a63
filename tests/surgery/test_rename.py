import numpy as np
import pytest

from tests.graphs import parse, parse_proto
from tests.surgery.passes import edit, noise
from trt_pipeline.errors import InputError
from trt_pipeline.graph.proto import from_proto, to_proto

GRAPH = "g (float[2] a, float[2] b) => (float[2] y) { [minus] d = Sub(a, b) [y] y = Mul(d, w) }"


def model():
    return parse(GRAPH, w=np.float32(2))


def test_renames_inputs_outputs_inner_tensors_weights_and_nodes():
    names = {"a": "left", "y": "out/put:0", "d": "difference", "w": "gain", "minus": "subtract"}
    edited = edit(model(), {"rename": names})
    assert list(edited.model.tensors()) == ["left", "b", "difference", "gain", "out/put:0"]
    assert [node.name for node in edited.model.graph.nodes] == ["subtract", "y"]
    assert "minus" not in edited.record.renamed
    edited.run(left=noise(2), b=noise(2, seed=1))


def test_swaps_names():
    outputs = edit(model(), {"rename": {"a": "b", "b": "a"}}).run(a=np.float32([1, 1]), b=np.float32([3, 3]))
    assert outputs["y"].tolist() == [4, 4]


def test_a_node_with_a_tensors_name_keeps_its_doc_string():
    proto = parse_proto(GRAPH, w=np.float32(2))
    proto.graph.node[1].doc_string = "scales"
    edited = edit(from_proto(proto), {"rename": {"nodes": {"y": "scale"}}})
    node = to_proto(edited.model).graph.node[1]
    assert (node.name, node.doc_string, list(node.output)) == ("scale", "scales", ["y"])


def test_a_subgraph_follows_what_it_captures():
    branching = parse("""g (bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }> }""")
    edit(branching, {"rename": {"x": "pixels"}}).run(c=np.array(True), pixels=noise(2))
    with pytest.raises(InputError, match='would both be called "a"'):
        edit(branching, {"rename": {"x": "a"}})


def test_a_tensor_may_have_the_name_of_an_option():
    odd = parse("g (float[2] names) => (float[2] expect) { expect = Neg(names) }")
    assert edit(odd, {"rename": {"names": "x"}}, {"rename": {"names": {"expect": "y"}, "expect": 1}}).signature == [
        "x float32 [2]",
        "y float32 [2]",
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"minuss": "x"}, 'Did you mean "minus"'),
        ({"a": "d"}, '"d" and "a" would both be called "d"'),
        ({"a": "x", "b": "x"}, '"a" and "b" would both be called "x"'),
        ({"nodes": {"d": "x"}}, 'no node "d"'),
    ],
)
def test_refuses(names, message):
    with pytest.raises(InputError, match=message):
        edit(model(), {"rename": names})
