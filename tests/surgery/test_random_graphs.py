"""On random graphs, every registered pass preserves the outputs or declines."""

import numpy as np
import pytest

from tests.graphs import run
from tests.surgery.passes import edit, noise
from tests.surgery.random_graphs import RandomGraph
from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.surgery.batching.placement import Stuck, place_batch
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


def ending_in(block):
    def setup(graph):
        graph.last = block(graph, graph.last, graph.shapes[graph.last])
        return graph.model(), {}

    return setup


def inner(graph):
    model = graph.model()
    return graph.pick([name for name in graph.shapes if name in model.tensors()])


#: From a random graph, a model and the options to try on it. Other passes get the graph as it is.
SETUPS = {
    "yolo_split": with_head,
    "nms": with_pair,
    "combined_nms": with_combined_nms,
    "convert_nms": with_efficient_nms,
    "fuse_layer_norm": ending_in(RandomGraph.norm),
    "fuse_attention": ending_in(RandomGraph.attend),
    "normalize_input": lambda graph: (
        graph.model(),
        graph.pick([{"mean": "imagenet", "layout": "nhwc", "channel_order": "bgr"}, {"after": inner(graph), "std": 2}]),
    ),
    "prune": lambda graph: (graph.model(), {graph.pick(["inputs", "outputs"]): [inner(graph)]}),
    "rename": lambda graph: (graph.model(), {inner(graph): "x", "x": "renamed"}),
    "set_input_shapes": lambda graph: (graph.model(), {"x": [-1, *graph.input_shape[1:]]}),
}


def try_passes(model, entries, seed):
    """Whether they applied. If so, the result has been held to the reference."""
    try:
        edited = edit(model, *entries)
    except InputError:
        return False
    batch = 4 if {"dynamic_batch": {}} in entries else 1
    feeds = {
        spec.name: noise(*[batch if size == -1 else size for size in spec.shape], seed=seed)
        for spec in specs(edited.model.graph.inputs)
    }
    edited.run(**feeds)
    return True


def check_pass(name, seeds):
    applied = 0
    for seed in seeds:
        model, options = SETUPS.get(name, lambda graph: (graph.model(), {}))(RandomGraph(seed))
        applied += try_passes(model, [{name: options}], seed)
    assert applied, "it declined every graph, so this shows nothing"


def check_tracing(batch, seeds):
    """Without opaque nodes the rules are exact: whatever they let through, the proof must confirm."""
    freed = 0
    for seed in seeds:
        model = RandomGraph(seed, batch, opaque=False).model()
        probe = probe_graph(model, {"x": 0}, {})
        try:
            place_batch(model, probe)
        except Stuck:
            continue
        freed += bool(_traced(model, probe))
    assert freed > len(seeds) / 5


@pytest.mark.parametrize("name", PASS_NAMES)
def test_preserves_outputs_or_declines(name):
    check_pass(name, range(8))


@pytest.mark.parametrize("batch", [1, 2])
def test_the_batch_rules_need_no_proof(batch):
    check_tracing(batch, range(25))


def test_passes_compose():
    names = ["simplify", "infer_shapes", "dynamic_batch", "fuse_layer_norm", "fuse_attention"]
    applied = 0
    for seed in range(25):
        graph = RandomGraph(seed)
        entries = [{str(name): {}} for name in graph.rng.permutation(names)[:2]]
        applied += try_passes(graph.model(), [*entries, {"rename": {"x": "in", graph.last: "out"}}], seed)
    assert applied > 2


def test_the_graphs_are_valid():
    for seed in range(20):
        graph = RandomGraph(seed, batch=2)
        assert run(graph.model(), x=noise(*graph.input_shape))[graph.last].shape == graph.shapes[graph.last]


@pytest.mark.slow
@pytest.mark.parametrize("name", PASS_NAMES)
def test_many_more_graphs(name):
    check_pass(name, range(8, 100))


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_many_more_batches(batch):
    check_tracing(batch, range(25, 400))
