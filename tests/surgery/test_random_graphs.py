"""On random graphs, every registered pass applies and preserves the outputs."""

import itertools

import numpy as np
import pytest

from tests.graphs import run
from tests.surgery.passes import edit, noise
from tests.surgery.random_graphs import RandomGraph
from trt_pipeline.graph.lookups import specs
from trt_pipeline.surgery.batching.placement import Stuck
from trt_pipeline.surgery.batching.probe import probe_graph
from trt_pipeline.surgery.passes.dynamic_batch import _traced
from trt_pipeline.surgery.registry import PASS_NAMES

BOXES = 6


def columns(graph, width):
    """`[1,BOXES,width]` probabilities that depend on the whole graph."""
    size = int(np.prod(graph.shapes[graph.last]))
    row = graph.node(f"Reshape({graph.last}, {graph.ints(1, size)})")
    mixed = graph.node(f"MatMul({row}, {graph.constant(noise(size, BOXES * width) / np.float32(size**0.5))})")
    return graph.node(f"Reshape({graph.node(f'Sigmoid({mixed})')}, {graph.ints(1, BOXES, width)})")


def with_head(graph):
    return graph.model(f"float[1,{BOXES},8] {columns(graph, 8)}"), {"layout": "v5"}


def with_pair(graph):
    return graph.model(f"float[1,{BOXES},4] {columns(graph, 4)}, float[1,{BOXES},3] {columns(graph, 3)}"), {}


def with_combined_nms(graph):
    boxes, scores = graph.node(f"Unsqueeze({columns(graph, 4)}, {graph.ints(2)})"), columns(graph, 3)
    limits = ", ".join(map(graph.constant, (np.int32(2), np.int32(5), np.float32(0.2), np.float32(0.4))))
    graph.lines.append(f"b, s, c, n = local.CombinedNonMaxSuppression({boxes}, {scores}, {limits})")
    return graph.model("float[1,5,4] b, float[1,5] s, float[1,5] c, int32[1] n"), {}


def with_efficient_nms(graph):
    call = "local.EfficientNMS_TRT<score_threshold=0.4, iou_threshold=0.2, max_output_boxes=5>"
    pair = f"{columns(graph, 4)}, {columns(graph, 3)}"
    graph.lines.append(f"n, b, s, c = {call}({pair})")
    return graph.model("int32[1,1] n, float[1,5,4] b, float[1,5] s, int32[1,5] c"), {}


def with_own_nms(graph):
    boxes, scores = columns(graph, 4), graph.node(f"Transpose<perm=[0,2,1]>({columns(graph, 3)})")
    scores = graph.node(f"Add({scores}, {graph.constant(noise(3, BOXES) / 100)})")  # equal ones have no order
    corners = np.tile(2 * noise(BOXES, 2), 2) + np.float32([0, 0, 2, 2])  # so that every box has an area
    spread = graph.node(f"Add({boxes}, {graph.constant(corners)})")
    picks = graph.node(f"NonMaxSuppression({spread}, {scores}, {graph.ints(4)}, {graph.constant(np.float32([0.2]))})")
    graph.lines.append(f"b = GatherND({spread}, {graph.node(f'Gather<axis=1>({picks}, {graph.ints(0, 2)})')})")
    graph.lines.append(f"s = GatherND({scores}, {picks})")
    return graph.model("float[?,4] b, float[?] s"), {}


def with_determinant(graph):
    square = graph.node(f"Reshape({columns(graph, 4)}, {graph.ints(1, BOXES, 2, 2)})")
    return graph.model(f"float[1,{BOXES}] {graph.node(f'Det({square})')}"), {}


def with_blocks(graph):
    """Something for each pass with no options: a norm, an attention, a node that does nothing and one to fold."""
    shape = (1, BOXES, 8)
    tokens = graph.node(f"Identity({columns(graph, 8)})", shape)
    graph.last = graph.attend(graph.norm(tokens, shape, axis=-1), shape)
    graph.last = graph.node(f"Add({graph.last}, {graph.node(f'Neg({graph.noise(8)})')})", shape)
    return graph.model(), {}


def with_first_token(graph):
    with_blocks(graph)
    mixed = graph.node(f"MatMul({graph.last}, {graph.noise(8, 8)})")
    graph.last = graph.node(f"Gather<axis=1>({mixed}, {graph.ints(0)})", (1, 1, 8))
    return graph.model(), {}


def with_class_scores(graph):
    scores = graph.node(f"Reshape({columns(graph, 4)}, {graph.ints(1, BOXES, 2, 2)})")
    return graph.model(f"float[1,{BOXES},2,2] {scores}"), {"class_axis": 1, "upsample": graph.pick([True, False])}


def with_a_number(graph):
    gain = graph.node(f"Identity({graph.noise(1)})", (1,))
    graph.last = graph.node(f"Mul({graph.last}, {gain})", graph.shapes[graph.last])
    model = graph.model()
    tensor = model.tensor(gain)
    tensor.inputs, tensor.dtype, tensor.shape = [], np.dtype(np.float32), [1]
    model.graph.inputs.append(tensor)
    model.tidy()
    return model, {"values": {gain: 1.5}}


def inner(graph, but=None):
    model = graph.model()
    return graph.pick([name for name in graph.shapes if name in model.tensors() and name != but])


#: From a random graph, a model and the options to try on it. A new pass needs an entry.
SETUPS = {
    "yolo_split": with_head,
    "argmax": with_class_scores,
    "constant_inputs": with_a_number,
    "nms": with_pair,
    "combined_nms": with_combined_nms,
    "convert_nms": with_efficient_nms,
    "replace_nms": with_own_nms,
    "top_detections": lambda graph: (with_pair(graph)[0], {"activation": "softmax", "image_size": [30, 40]}),
    "legalize": with_determinant,
    "optimize": with_first_token,
    "pool": lambda graph: (with_blocks(graph)[0], {"mode": graph.pick(["mean", "first"])}),
    "resize_input": lambda graph: (graph.model(), {"frame": [9, 12]}),
    **dict.fromkeys(["dynamic_batch", "fuse_attention", "fuse_layer_norm", "infer_shapes", "simplify"], with_blocks),
    "normalize_input": lambda graph: (
        graph.model(),
        graph.pick(
            [
                {"mean": "imagenet", "layout": "nhwc", "channel_order": "bgr"},
                {"after": inner(graph, graph.last), "std": 2},
            ]
        ),
    ),
    "prune": lambda graph: (graph.model(), {graph.pick(["inputs", "outputs"]): [inner(graph)]}),
    "rename": lambda graph: (graph.model(), {inner(graph): "x", "x": "renamed"}),
    "set_input_shapes": lambda graph: (graph.model(), {"x": [-1, *graph.input_shape[1:]]}),
}


def check_passes(model, entries, seed):
    """The passes must apply, and the result must equal the reference."""
    edited = edit(model, *entries)
    feeds, batch = {}, 4 if {"dynamic_batch": {}} in entries else 1
    for spec in specs(edited.model.graph.inputs):
        values = noise(*[batch if size == -1 else size for size in spec.shape], seed=seed)
        feeds[spec.name] = (values * 40 + 128).astype(np.uint8) if spec.dtype == "uint8" else values
    edited.run(**feeds)


def check_pass(name, seeds):
    for seed in seeds:
        model, options = SETUPS[name](RandomGraph(seed, separable=name == "dynamic_batch"))
        check_passes(model, [{name: options}], seed)


def check_tracing(batch, seeds):
    """Without opaque nodes the rules are exact. They free every separable graph, and keep the answers of any other."""
    for seed, separable in itertools.product(seeds, (True, False)):
        graph = RandomGraph(seed, batch, opaque=False, separable=separable)
        model = graph.model()
        try:
            freed = _traced(model, probe_graph(model, {"x": 0}, {})).model
        except Stuck as error:
            assert not separable and "another result" not in str(error), seed
            continue
        x = noise(*graph.input_shape, seed=seed)
        np.testing.assert_allclose(run(freed, x=x)[graph.last], run(model, x=x)[graph.last], rtol=1e-4, atol=1e-5)


def check_compositions(seeds):
    names = ["simplify", "dynamic_batch", "fuse_layer_norm", "fuse_attention"]
    for seed in seeds:
        graph = RandomGraph(seed, separable=True)
        model, entries = with_blocks(graph)[0], [{str(name): {}} for name in graph.rng.permutation(names)]
        check_passes(model, [*entries, {"rename": {"x": "in", graph.last: "out"}}], seed)


@pytest.mark.parametrize("name", PASS_NAMES)
def test_applies_to_every_graph_and_preserves_outputs(name):
    check_pass(name, range(4))


@pytest.mark.parametrize("batch", [1, 2])
def test_the_batch_rules_need_no_proof(batch):
    check_tracing(batch, range(12))


def test_passes_compose():
    check_compositions(range(6))


def test_the_graphs_are_valid():
    for seed in range(20):
        graph = RandomGraph(seed, batch=2)
        assert run(graph.model(), x=noise(*graph.input_shape))[graph.last].shape == graph.shapes[graph.last]


@pytest.mark.slow
@pytest.mark.parametrize("name", PASS_NAMES)
def test_many_more_graphs(name):
    check_pass(name, range(4, 40))


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_many_more_batches(batch):
    check_tracing(batch, range(12, 150))


@pytest.mark.slow
def test_many_more_compositions():
    check_compositions(range(6, 40))
