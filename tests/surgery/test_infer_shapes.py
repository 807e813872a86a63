from tests.graphs import parse
from tests.surgery.passes import edit


def test_replaces_stale_shapes():
    model = parse("g (float[N,2] x) => (float[1,2] y) <float[1,2] t> { t = Neg(x) u = Abs(t) y = Exp(u) }")
    edited = edit(model, "infer_shapes")
    assert [tensor.shape for tensor in edited.model.tensors().values()] == [["N", 2]] * 4


def test_keeps_what_the_exporter_knew_and_says_where_it_stops():
    model = parse("g (float[N,2] x) => (float[N,7] y) { [mine] t = local.Mine(x) y = local.Other(t) }")
    edited = edit(model, "infer_shapes")
    assert edited.signature[1] == "y float32 [-1,7]"
    assert edited.record.notes == ['inference stops at node "mine" (Mine)']
