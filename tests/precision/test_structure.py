import numpy as np
import pytest

from tests.graphs import parse, run
from tests.precision.lowering import W, X, lower, normal
from tests.surgery import yolo_models
from tests.surgery.passes import edit
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.ops.layer_norm import fused_layer_norm

NORMS = {
    "layer": """m = ReduceMean<axes=[-1]>(a)  c = Sub(a, m)  p = Pow(c, two)  v = ReduceMean<axes=[-1]>(p)
        e = Add(v, eps)  s = Sqrt(e)  n = Div(c, s)""",
    "rms": "p = Mul(a, a)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)  s = Sqrt(e)  r = Reciprocal(s) n = Mul(a, r)",
    "shifted": """m = ReduceMean<axes=[-1]>(a)  p = Mul(a, a)  q = ReduceMean<axes=[-1]>(p)  mm = Mul(m, m)
        v = Sub(q, mm)  e = Add(v, eps)  s = Sqrt(e)  r = Reciprocal(s)  u = Mul(a, r)  o = Mul(m, r)  n = Sub(u, o)""",
    "l2": "l = ReduceL2<axes=[-1]>(a)  s = Max(l, eps)  n = Div(a, s)",
    "lp": "n = LpNormalization(a)",
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_spelled_out_norm_is_one_island_that_survives_inputs_unlike_the_samples(norm):
    text = f"g (float[4,32] x) => (float[4,32] y) {{ a = MatMul(x, w)  {norm}  k = Mul(n, gain)  y = MatMul(k, w) }}"
    result = lower(parse(text, w=W, two=np.float32(2), eps=np.float32(1e-12), gain=normal(32)), {"x": X})
    assert (result.record.casts, result.dtype("a"), result.dtype("k")) == (4, "float16", "float16")
    assert "norm's statistics" in result.kept["n"]
    for scale in (0, 1e-3, 1e3):
        assert result.error(x=X * scale) < 2e-3


def test_a_fused_norm_is_narrow_since_it_keeps_its_own_statistics():
    text = """g (float[4,32] x) => (float[4,32] y) {
        a = MatMul(x, w)  n = LayerNormalization<epsilon=1e-12>(a, gain)  y = MatMul(n, w) }"""
    result = lower(parse(text, w=W, gain=normal(32)), {"x": X * 1000})
    assert not result.kept
    assert result.error(x=X * 0) == 0


@pytest.mark.parametrize(("name", "dtype"), [("fp16", "float16"), ("bf16", "float32")])
def test_a_plugin_node_takes_one_type_and_only_those_it_has_kernels_for(name, dtype):
    model = parse("g (float[4,32] x) => (float[4,32] y) { a = MatMul(x, w)  n = Identity(a)  y = MatMul(n, w) }", w=W)
    g = Builder(model, "norm")
    infer_shapes(model)
    g.replace(model.tensor("n"), fused_layer_norm(g, g.wrap(model.tensor("a")), g.constant(normal(32))))
    model.tidy()
    [node] = [n for n in lower(model, {"x": X * 300}, type=name, tolerance=2e-2).model.graph.nodes if n.domain]
    assert {np.dtype(tensor.dtype).name for tensor in node.inputs + node.outputs} == {dtype}


def test_an_operator_of_another_domain_gets_fp32():
    model = parse("g (float[4,32] x) => (float[4,32] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, w) }", w=W)
    model.graph.nodes[1].op, model.graph.nodes[1].domain = "Gelu", "com.microsoft"
    result = lower(model, {"x": X})
    assert (result.dtype("a"), result.error(x=X) < 2e-3) == ("float16", True)


def test_shape_arithmetic_is_exact_at_sizes_that_fp16_cannot_count():
    model = parse(
        """g (float[N,32] x) => (float[M,32] y) {
            a = MatMul(x, w)  s = Shape(a)  f = Cast<to=1>(s)  h = Mul(f, half)  r = Floor(h)  n = Cast<to=7>(r)
            y = Slice(a, start, n) }""",
        w=W,
        half=np.array([0.5, 1], np.float32),
        start=np.array([0, 0]),
    )
    result = lower(model, {"x": X})
    assert result.record.casts == 2
    assert run(result.model, x=normal(4103, 32))["y"].shape == (2051, 32)


def test_resize_keeps_its_scales_in_fp32():
    model = parse(
        "g (float[1,4,3,3] x) => (float[1,4,H,W] y) { a = Conv(x, w)  s = Concat<axis=0>(p, q)  y = Resize(a, , s) }",
        w=normal(4, 4, 1, 1),
        p=np.ones(2, np.float32),
        q=np.full(2, 7.9999, np.float32),
    )
    assert lower(model, {"x": normal(1, 4, 3, 3)}).kept.keys() == {"s"}


def test_rotary_angles_hold_far_beyond_the_sampled_positions():
    model = parse(
        """g (float[4,32] x, int64[4,1] position) => (float[4,32] y) {
            p = Cast<to=1>(position)  angle = MatMul(p, frequency)  c = Cos(angle)
            a = MatMul(x, w)  y = Mul(a, c) }""",
        w=W,
        frequency=np.geomspace(1, 1e-3, 32, dtype=np.float32)[None],
    )
    result = lower(model, {"x": X, "position": np.arange(4)[:, None]})
    assert result.error(x=X, position=np.arange(30001, 30005)[:, None]) < 2e-3


def test_positions_that_are_counted_from_a_mask_stay_exact():
    model = parse(
        """g (float[4,32] x, bool[4,1] mask) => (float[4,32] y) {
            ones = Cast<to=1>(mask)  count = CumSum(ones, axis)  angle = Mul(count, frequency)  c = Cos(angle)
            a = MatMul(x, w)  y = Mul(a, c) }""",
        w=W,
        axis=np.array(0),
        frequency=np.geomspace(1, 1e-3, 32, dtype=np.float32)[None],
    )
    result = lower(model, {"x": X, "mask": np.ones((4, 1), bool)})
    assert result.kept["angle"] == result.kept["c"] == "it computes with sizes or positions"
    assert result.dtype("a") == "float16"


def test_an_embedding_table_is_narrow_even_before_an_fp32_island():
    model = parse(
        """g (int64[4] ids) => (float[4,32] y) {
            e = Gather(table, ids)  l = ReduceL2<axes=[-1]>(e)  n = Div(e, l)  t = Transpose(table)
            y = MatMul(n, t) }""",
        table=W,
    )
    assert lower(model, {"ids": np.arange(4)}).record.weight_coverage == 1


def test_box_decoding_with_a_dfl_convolution_stays_fp32_and_the_last_learned_layers_do_not():
    model = parse(
        """g (float[1,8,4,4] x) => (float[1,1,4,4] boxes, float[1,1,4,4] scores, float[1,16,4,4] other) {
            bins = Conv(x, w)  p = Softmax<axis=1>(bins)  distance = Conv(p, ramp)  boxes = Mul(distance, stride)
            logit = Conv(x, one_class)  scores = Sigmoid(logit)  other = Relu(bins) }""",
        w=normal(16, 8, 1, 1),
        ramp=np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1),
        one_class=normal(1, 8, 1, 1),
        stride=np.float32(32),
    )
    feeds = {"x": normal(1, 8, 4, 4)}
    result = lower(model, feeds, exact=["boxes", "scores"], force={"ops": ["Conv", "Relu"]}, narrow_outputs=True)
    assert result.kept.keys() == {"p", "distance", "boxes", "scores"}
    assert [np.dtype(tensor.dtype).name for tensor in result.model.graph.outputs] == ["float32", "float32", "float16"]


def test_nms_that_came_with_the_source_stays_fp32_with_its_boxes():
    model = parse(
        """g (float[1,6,32] x) => (float[1,K,4] y) {
            raw = MatMul(x, w)  boxes = Mul(raw, stride)  logit = MatMul(x, v)  s = Sigmoid(logit)
            scores = Transpose<perm=[0,2,1]>(s)  picks = NonMaxSuppression(boxes, scores, most, iou)
            rows = Gather<axis=1>(picks, last)  y = Gather<axis=1>(boxes, rows) }""",
        w=normal(32, 4),
        v=normal(32, 1, scale=0.1),
        stride=np.float32(8),
        most=np.array([3]),
        iou=np.array([0.5], np.float32),
        last=np.int64(2),
    )
    result = lower(model, {"x": normal(1, 6, 32)})
    assert result.kept.keys() == {"boxes", "s", "scores", "picks", "y"}
    assert result.dtype("w") == "float16"


def test_counting_matrices_and_anchor_tables_are_part_of_the_decoding():
    model = parse(
        """g (float[4,32] x, int64[4] cell) => (float[4,32] y) {
            raw = MatMul(x, w)  anchor = Gather(anchors, cell)  box = Add(raw, anchor)
            earlier = Cast<to=1>(triangle)  rank = MatMul(box, earlier)  y = MatMul(rank, order) }""",
        w=W,
        anchors=W * 640,
        triangle=np.tri(32, dtype=bool),
        order=np.eye(32, dtype=np.float32)[::-1],
    )
    result = lower(model, {"x": X, "cell": np.arange(4)}, exact=["y"])
    assert result.kept.keys() == {"anchor", "box", "earlier", "rank", "y"}


def lowered_detector(model, method, dtype="fp16", **options):
    edited = edit(model, "yolo_split", {"nms": {"method": method, "max_candidates": 8, "max_detections": 1}})
    feeds = {"images": yolo_models.images(1)}
    result = lower(edited.model, feeds, exact=edited.record.exact_outputs, tolerance=0.1, type=dtype, **options).model
    infer_shapes(result)
    return result


def types_read(model, op):
    return {np.dtype(node.inputs[0].dtype).name for node in model.graph.nodes if node.op == op}


@pytest.mark.parametrize("make", [yolo_models.v5, yolo_models.v8])
def test_a_head_is_widened_only_after_its_best_class_is_taken(make):
    model = lowered_detector(make(), "portable")
    flow = Flow(model)
    heads = (node.outputs[0] for node in flow.find("Conv"))
    logits = flow.downstream(heads, lambda node: node.op not in ("Sigmoid", "Softmax"))
    reductions = [node for node in flow.find("ReduceMax") if node.inputs[0].name in logits]
    assert {np.dtype(node.inputs[0].dtype).name for node in reductions} == {"float16"}
    assert types_read(model, "Sigmoid") == types_read(model, "TopK") == {"float32"}


@pytest.mark.parametrize(("dtype", "read"), [("fp16", "float16"), ("bf16", "float32")])
def test_the_plugin_takes_fp16_logits_and_gives_fp32(dtype, read):
    model = lowered_detector(yolo_models.v8(), "plugin", dtype)
    (node,) = (node for node in model.graph.nodes if node.op == "BatchedNms")
    assert {np.dtype(tensor.dtype).name for tensor in node.inputs} == {read}
    assert [np.dtype(tensor.dtype).name for tensor in node.outputs[1:3]] == ["float32"] * 2


@pytest.mark.parametrize("method", ["portable", "onnx", "plugin"])
def test_masks_are_multiplied_in_fp16_and_cropped_in_fp32(method):
    model = lowered_detector(yolo_models.v5(masks=4, names=list("abc")), method)
    assert (types_read(model, "MatMul"), types_read(model, "Ceil")) == ({"float16"}, {"float32"})


@pytest.mark.parametrize("method", ["portable", "plugin"])
def test_logits_that_the_recipe_keeps_in_fp32_are_never_narrowed(method):
    model = lowered_detector(yolo_models.v5(), method, keep_fp32={"nodes": ["net/Conv"]})
    kept = next(node for node in model.graph.nodes if node.name == "net/Conv").outputs[0]
    after = Flow(model).downstream([kept], lambda node: node.op != "Sigmoid")
    assert all(tensor.dtype != np.float16 for name, tensor in model.tensors().items() if name in after)
    assert types_read(model, "Conv") >= {"float16", "float32"}
