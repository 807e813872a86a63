import numpy as np
import pytest

from tests.graphs import ops, parse, run
from tests.surgery.passes import build, edit, ints, noise
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.surgery.batching import rewrite
from trt_pipeline.surgery.passes import dynamic_batch


@pytest.fixture(autouse=True)
def _only_by_tracing(request, monkeypatch):
    """So that no case passes merely because relabelling its inputs was enough."""

    def decline(model, probe):
        raise InputError("not tried")

    if "relabel" not in request.node.name:
        monkeypatch.setattr(dynamic_batch, "_relabelled", decline)


def graph(shape, body, rank, opset=17, **weights):
    return parse(f"g (float{list(shape)} x) => (float[{','.join('?' * rank)}] y) {{ {body} }}", opset, **weights)


def assert_takes_any_batch(model, *passes, exported=1, sizes=(1, 2, 7)):
    """Held to the original directly, not through the pass's own reference alone."""
    edited = edit(model, *passes or ["dynamic_batch"])
    for size in sizes:
        x = noise(size, *specs(model.graph.inputs)[0].shape[1:])
        alone = [np.split(run(model, x=np.stack([sample] * exported))["y"], exported)[0] for sample in x]
        np.testing.assert_allclose(edited.run(x=x)["y"], np.concatenate(alone), rtol=1e-4, atol=1e-5)
    return edited


def windows(b):
    """Shifted-window attention: the batch is folded with 4 windows, then with 2 heads, and a mask is per window."""
    return graph(
        (b, 4, 4, 6),
        """a = Reshape(x, s0) t = Transpose<perm=[0,1,3,2,4,5]>(a) w = Reshape(t, s1) h = Transpose<perm=[0,2,1,3]>(w)
        q = Reshape(h, s2) k = Transpose<perm=[0,2,1]>(q) raw = MatMul(q, k) biased = Add(raw, bias)
        split = Reshape(biased, s3) masked = Add(split, mask) joined = Reshape(masked, s4) p = Softmax(joined)
        o = MatMul(p, q) y = Reshape(o, s5)""",
        2,
        s0=ints(b, 2, 2, 2, 2, 6),
        s1=ints(4 * b, 4, 2, 3),
        s2=ints(8 * b, 4, 3),
        s3=ints(b, 4, 2, 4, 4),
        s4=ints(-1, 4, 4),
        s5=ints(b, -1),
        bias=np.tile(noise(8, 4, 4), (b, 1, 1)),
        mask=noise(1, 4, 1, 4, 4),
    )


def sequence_first(b):
    """As `torch.nn.MultiheadAttention`: the batch is folded after the sequence, and before the heads."""
    return graph(
        (b, 5, 6),
        """s = Transpose<perm=[1,0,2]>(x) h = Reshape(s, s0) q = Transpose<perm=[1,0,2]>(h)
        k = Transpose<perm=[1,2,0]>(h) raw = MatMul(q, k) p = Softmax(raw) o = MatMul(p, q)
        back = Transpose<perm=[1,0,2]>(o) rows = Reshape(back, s1) lin = Gemm(rows, w, by_position)
        again = Reshape(lin, s2) y = Transpose<perm=[1,0,2]>(again)""",
        3,
        s0=ints(5, 2 * b, 3),
        s1=ints(5 * b, 6),
        s2=ints(5, b, 6),
        w=noise(6, 6),
        by_position=np.repeat(noise(5, 6), b, axis=0),
    )


def class_token(b):
    body = "t = Expand(token, s) j = Concat<axis=1>(t, x) n = Gather<axis=1>(j, i) y = Expand(n, s1)"
    return graph((b, 3, 4), body, 3, token=noise(1, 1, 4), s=ints(b, 1, 4), i=ints(0), s1=ints(b, 2, 4))


def resize(b):
    return graph((b, 2, 3, 3), 'y = Resize<mode="linear">(x, , , s)', 4, s=ints(b, 2, 5, 7))


def slice_assignment(b):
    index = np.stack(np.meshgrid(np.arange(b), np.arange(3), [0, -1], indexing="ij"), -1)
    body = "part = Slice(x, starts, ends, axes) new = Exp(part) y = ScatterND(x, index, new)"
    return graph((b, 3, 4), body, 3, starts=ints(0, 0), ends=ints(b, 2), axes=ints(0, 2), index=index)


def flat_lookup(b):
    """`x[arange(B), x.argmax()]`, as the older exporter writes it."""
    body = "i = ArgMax<axis=1, keepdims=0>(x) at = Add(i, starts) f = Reshape(x, s) y = Gather(f, at)"
    return graph((b, 5), body, 1, starts=np.arange(b) * 5, s=ints(5 * b))


def mask_lookup(b):
    index = np.stack(np.broadcast_arrays(np.arange(b)[:, None, None], ints(3, 0, 1)[None, None]), -1)
    return graph((b, 4), "y = GatherND(x, index)", 3, index=index)


def recurrent(b):
    body = """s = Transpose<perm=[1,0,2]>(x) all, last = GRU<hidden_size=2>(s, w, r, , , h)
        y = Transpose<perm=[1,0,2]>(last)"""
    return graph((b, 4, 3), body, 3, w=noise(1, 6, 3), r=noise(1, 6, 2), h=np.ones((1, b, 2), np.float32))


def computed_shape(b):
    body = """s = Shape(x) n = Gather(s, zero) rows = Mul(n, two) t = Concat<axis=0>(rows, three) f = Reshape(x, t)
        ones = ConstantOfShape<value=float[1]{1}>(t) j = Concat<axis=1>(f, ones) y = Reshape(j, fixed)"""
    return graph((b, 6), body, 2, zero=ints(0), two=ints(2), three=ints(3), fixed=ints(b, 12))


@pytest.mark.parametrize("exported", [1, 2])
@pytest.mark.parametrize(
    "make", [windows, sequence_first, class_token, resize, slice_assignment, mask_lookup, recurrent, computed_shape]
)
def test_frees(make, exported):
    edited = assert_takes_any_batch(make(exported), exported=exported)
    assert [spec.shape.count(-1) for spec in specs(edited.model.graph.outputs)] == [1]
    assert edited.record.details["exported_batch"] == exported


@pytest.mark.parametrize(
    "model",
    [
        lambda: flat_lookup(1),
        lambda: graph((1, 2, 3), "y = Flatten<axis=0>(x)", 2),
        lambda: graph((1, 1, 3), "t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, s)", 3, s=ints(0, 0, 3)),
        lambda: graph((1, 3, 3), "a = Add(x, heads) y = Reshape(a, s)", 2, heads=noise(2, 3, 3), s=ints(1, 18)),
        lambda: graph((1, 3), "a = Expand(x, s) y = Reshape(a, t)", 2, s=ints(4, 3), t=ints(1, 12)),
        lambda: graph(
            (1, 2, 3), 'a = Einsum<equation="...ij,kj">(x, w) y = Reshape(a, s)', 2, w=noise(4, 3), s=ints(1, 8)
        ),
        lambda: graph((1, 6), "a = Reshape(x, s) b = Softmax(a) y = Reshape(b, t)", 2, 11, s=ints(2, 3), t=ints(1, 6)),
        lambda: graph((1, 2, 3), "a = Reshape<allowzero=1>(x, s) y = Neg(a)", 2, s=ints(1, 6)),
    ],
    ids=["lookup", "flatten", "copied sizes", "broadcast", "expanded", "einsum", "opset 11", "allowzero"],
)
def test_frees_what_only_a_batch_of_one_allows(model):
    assert_takes_any_batch(model())


def test_edits_nothing_but_constants_where_it_can():
    model = graph((1, 2, 6), "a = Reshape(x, s) y = Reshape(a, t)", 2, s=ints(2, 6), t=ints(1, -1))
    assert ops(assert_takes_any_batch(model).model) == ["Reshape", "Reshape"]


@pytest.mark.parametrize("make", [windows, sequence_first, slice_assignment])
def test_builds(make, tmp_path):
    assert build(edit(make(1), "dynamic_batch").model, tmp_path).outputs[0].shape[0] == -1


def test_other_axes_stay_dynamic():
    model = parse(
        """g (float[1,L,6] x) => (float[1,L,6] y) { s = Shape(x) l = Gather(s, one)
            t = Concat<axis=0>(one, l, heads) a = Reshape(x, t) b = Transpose<perm=[0,2,1,3]>(a)
            u = Concat<axis=0>(two, rest) c = Reshape(b, u) d = Softmax<axis=1>(c)
            v = Shape(b) e = Reshape(d, v) f = Transpose<perm=[0,2,1,3]>(e) y = Reshape(f, s) }""",
        one=ints(1),
        two=ints(2),
        heads=ints(2, 3),
        rest=ints(-1, 3),
    )
    edited = edit(model, "dynamic_batch")
    assert edited.signature == ["x float32 [-1,-1,6]", "y float32 [-1,-1,6]"]
    edited.run(x=noise(4, 5, 6))


def test_an_axis_that_needs_a_particular_size():
    model = parse("g (float[1,L] x) => (float[1,?,7] y) { y = Reshape(x, s) }", s=ints(1, -1, 11))
    with pytest.raises(InputError, match="under shapes"):
        edit(model, "dynamic_batch")
    edit(model, {"dynamic_batch": {"shapes": {"x": [1, 22]}}}).run(x=noise(2, 33))


def test_a_batch_that_is_baked_in_behind_a_dynamic_input():
    model = parse("g (float[N,6] x) => (float[N,2,3] y) { y = Reshape(x, s) }", s=ints(2, 2, 3))
    assert edit(model, "dynamic_batch").run(x=noise(5, 6))["y"].shape == (5, 2, 3)


def test_inputs_that_hold_no_samples_or_hold_them_elsewhere():
    model = parse(
        """g (float[1,3] x, float[2,1,3] state, float[1] limit) => (float[2,1,3] y, float[1] negated)
        { a = Add(x, state) top = Squeeze(limit) b = Clip(a, , top) y = Reshape(b, s) negated = Neg(limit) }""",
        s=ints(2, 1, 3),
    )
    with pytest.raises(InputError, match="list those that do under inputs"):
        edit(model, {"dynamic_batch": {"inputs": ["x", "limit"]}})
    edited = edit(model, {"dynamic_batch": {"inputs": {"x": 0, "state": 1}}})
    assert edited.signature[1:] == [
        "state float32 [2,-1,3]",
        "limit float32 [1]",
        "y float32 [2,-1,3]",
        "negated float32 [1]",
    ]
    edited.run(x=noise(4, 3), state=noise(2, 4, 3), limit=np.float32([0.5]))


@pytest.mark.parametrize(
    ("cut", "feeds"), [({"outputs": ["rows"]}, {"x": noise(3, 5, 6)}), ({"inputs": ["s"]}, {"s": noise(5, 3, 6)})]
)
def test_later_passes_can_cut_where_the_batch_is_not_first(cut, feeds):
    edit(sequence_first(1), "dynamic_batch", {"prune": cut}).run(**feeds)


FUNCTION = '<domain: "local", opset_import: ["": 17]> F (p) => (q) {{ {} }}'


@pytest.mark.parametrize(
    ("body", "functions"), [("q = Neg(p)", 1), ("s = Constant<value_ints=[1,4]>() q = Reshape(p, s)", 0)]
)
def test_inlines_a_function_only_if_it_holds_the_batch(body, functions):
    model = parse("g (float[1,4] x) => (float[1,4] y) { y = local.F(x) }" + FUNCTION.format(body))
    assert len(assert_takes_any_batch(model).model.header.functions) == functions


def branching(body):
    return f"""[culprit] r = If(c) <then_branch = t () => (float[?,?] a) {{ {body} }},
        else_branch = e () => (float[?,?] b) {{ b = Neg(x) }}> y = Exp(r)"""


def test_passes_through_a_subgraph():
    assert_takes_any_batch(graph((1, 4), branching("a = Abs(x)"), 2, c=np.array(True)))


@pytest.mark.parametrize(
    ("batch", "body", "message"),
    [
        (
            1,
            "[culprit] m = ReduceMean(x) y = Sub(x, m)",
            r'\(ReduceMean\) .* mixes the samples.* axis 0 of "x" \[1,4\]',
        ),
        (1, "[culprit] y = Softmax<axis=0>(x)", "mixes the samples"),
        (1, "[culprit] a = Squeeze(x) y = Neg(a)", "drops the batch axis"),
        (1, "t = Transpose(x) [culprit] y = MatMul(t, x)", "mixes the samples"),
        (1, "[culprit] n = NonZero(x) y = Cast<to=1>(n)", "depends on each sample's values"),
        (1, branching("a = Softmax<axis=0>(x)"), "another result in a batch than alone"),
        (2, "[culprit] y = Add(x, per_slot)", "does not treat all samples alike"),
        (2, "t = Transpose(x) [culprit] y = Reshape(t, flat)", "would interleave the samples"),
    ],
)
def test_names_the_node_that_neither_tracing_nor_relabelling_gets_past(batch, body, message):
    model = graph((batch, 4), body, 2, c=np.array(True), per_slot=noise(2, 4), flat=ints(8, 1))
    with pytest.raises(InputError, match=f'node "culprit" .*{message}'):
        edit(model, "dynamic_batch")


def test_the_proof_catches_a_wrong_rewrite(monkeypatch):
    monkeypatch.setattr(rewrite, "_point_into_own_sample", lambda editor, site, lane, positions: positions)
    with pytest.raises(InputError, match=r"\(GatherND\) gives a sample another result"):
        edit(mask_lookup(1), "dynamic_batch")


def test_relabels_a_graph_that_cannot_be_traced_but_reads_its_sizes():
    body = "both = Concat<axis=0>(x, x) e = Exp(both) a, b = Split(e) y = Add(a, b)"
    assert len(assert_takes_any_batch(graph((1, 4), body, 2)).record.rewrote) == 1


def test_relabelling_shows_that_a_dynamic_graph_needs_nothing():
    model = parse("g (float[N,4] x) => (float[N,4] y) { s = Shape(x) y = Reshape(x, s) }")
    with pytest.raises(InputError, match=r"(?s)found no fixed batch.*takes any batch already"):
        edit(model, "dynamic_batch")
    edit(model, {"dynamic_batch": {"expect": 0}}).run(x=noise(3, 4))


@pytest.mark.parametrize("name", ["bert.dynamo", "vit.torchscript"])
def test_real_transformers_frozen_at_one(test_data, name):
    model = load_model(test_data / f"transformers/{name}.onnx")
    feeds = dict(np.load(test_data / f"transformers/{name.split('.')[0]}.npz"))
    feeds = {tensor.name: feeds[tensor.name] for tensor in model.graph.inputs}
    frozen = edit(model, {"set_input_shapes": {key: [1, *x.shape[1:]] for key, x in feeds.items()}}, "simplify").model
    assert "Shape" not in ops(frozen)
    np.testing.assert_allclose(edit(frozen, "dynamic_batch").run(**feeds)["y"], run(model, **feeds)["y"], atol=1e-5)


def test_relabelling_does_not_take_a_longer_row_for_a_batch():
    model = parse("g (float[N,2,3] x) => (float[1,?] y) { y = Reshape(x, s) }", s=ints(1, -1))
    assert edit(model, "dynamic_batch").run(x=noise(4, 2, 3))["y"].shape == (4, 6)


def test_relabelling_is_not_proved_by_outputs_that_ignore_the_samples():
    model = graph(
        (1, 4),
        "[culprit] m = ReduceMax(x) far = Greater(m, ten) y = Where(far, x, z)",
        2,
        ten=np.float32(10),
        z=np.float32(0),
    )
    with pytest.raises(InputError, match='node "culprit"'):
        edit(model, "dynamic_batch")


CROSSING = {
    "swapped rows": ("[culprit] y = Gather(x, at)", ints(1, 0)),
    "the first row twice": ("[culprit] f = Gather(x, at) y = Sub(x, f)", ints(0, 0)),
    "from the end": ("[culprit] y = Gather(x, at)", ints(-1, -2)),
    "GatherND": ("[culprit] y = GatherND(x, at)", ints(1, 0)[:, None]),
    "ScatterND": ("n = Neg(x) [culprit] y = ScatterND(x, at, n)", ints(1, 0)[:, None]),
    "computed": (
        "m = ArgMax<axis=1, keepdims=0>(x) z = Sub(m, m) i = Add(z, at) [culprit] y = Gather(x, i)",
        ints(1, 1),
    ),
}


@pytest.mark.parametrize("form", CROSSING)
def test_refuses_to_make_a_row_read_itself(form):
    body, at = CROSSING[form]
    with pytest.raises(InputError, match='node "culprit"'):
        edit(graph((2, 4), body, 2, at=at), "dynamic_batch")


@pytest.mark.parametrize("body", ["f = Gather(x, at) y = Sub(x, f)", "y = Gather(x, at)"])
def test_keeps_what_a_dynamic_graph_gives_for_a_larger_batch(body):
    model = parse(f"g (float[N,4] x) => (float[?,4] y) {{ {body} }}", at=ints(0))
    with pytest.raises(InputError, match='reads across its samples for output "y"'):
        edit(model, "dynamic_batch")
    assert_takes_any_batch(edit(model, {"set_input_shapes": {"x": [1, 4]}}).model)


@pytest.mark.parametrize("length", [5, "L"])
def test_frees_a_graph_that_works_on_its_first_sample(length):
    body = "f = Gather(x, zero) i = ArgMax<axis=1, keepdims=0>(f) r = Gather(f, i) y = Unsqueeze(r, first)"
    model = parse(f"g (float[1,{length},3] x) => (float[1,?,3] y) {{ {body} }}", zero=np.int64(0), first=ints(0))
    assert edit(model, "dynamic_batch").run(x=noise(4, 5, 3))["y"].shape == (4, 5, 3)


@pytest.mark.parametrize("node", ["Trilu(x)", "CumSum(x, zero)", "EyeLike(x)"])
def test_relabelling_is_proved_past_the_exported_batch(node):
    with pytest.raises(InputError, match='node "culprit"'):
        edit(graph((4, 5), f"[culprit] y = {node}", 2, zero=np.int64(0)), "dynamic_batch")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[1,4] x) => (seq(float[1,4]) y) { y = SequenceConstruct(x) }", '"y" is not a tensor'),
        ("(float[0,5] x) => (float[0,5] y) { y = Neg(x) }", "a batch of 0"),
        ("(float[6] x) => (float[?] y) { y = Unique(x) }", "depends on each sample's values"),
    ],
)
def test_refuses_what_has_no_batch_to_free(text, message):
    with pytest.raises(InputError, match=message):
        edit(parse(f"g {text}"), "dynamic_batch")
