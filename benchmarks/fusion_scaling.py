"""How the two fusions' time grows with the graph.

    python -m benchmarks.fusion_scaling [--repeats N]

The graph is a stack of transformer layers as TorchScript exports them, with computed shapes and one shared mask.
Times are mean CPU seconds of `run_passes`, shape inference included. Exits 1 if ten times the nodes takes over twelve
times as long.
"""

from __future__ import annotations

import argparse
import cProfile
import gc
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx.parser

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

WIDTH, HEADS = 16, 2
#: Runs in a turn, by layers. Each is a mean over seconds of work, since the best of short runs would flatter them.
RUNS = {10: 30, 100: 10, 1000: 1}
LIMIT = 12
SIGNATURE = f"(float[B,L,{WIDTH}] x, float[B,1,1,L] mask) => (float[B,L,{WIDTH}] y)"


def layer(g: Builder, x: Value, mask: Value) -> Value:
    centred = x - g.reduce("Mean", x, -1, keepdims=True)
    spread = g.op("Sqrt", g.reduce("Mean", centred * centred, -1, keepdims=True) + 1e-5)
    normal = centred / spread * np.ones(WIDTH) + np.zeros(WIDTH)
    heads = g.dims([g.size(x, 0), g.size(x, 1), HEADS, -1])
    query, key, value = (
        g.transpose(g.reshape(normal @ np.eye(WIDTH), heads), perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    mixed = g.op("Softmax", query @ key * 0.35 + mask, axis=-1) @ value
    return x + g.reshape(g.transpose(mixed, [0, 2, 1, 3]), g.shape(x))


def stack(layers: int) -> Model:
    text = f'<ir_version: 8, opset_import: ["": 13]> g {SIGNATURE} {{ y = Identity(x) }}'
    model = from_proto(onnx.parser.parse_model(text))
    g = Builder(model, "layer")
    x, mask = map(g.wrap, model.graph.inputs)
    for _ in range(layers):
        x = layer(g, x, mask)
    g.replace(model.graph.outputs[0], x)
    model.tidy()
    return model


def fusing(layers: int, target: str) -> tuple[int, Callable[[], object]]:
    model = stack(layers)
    steps = [Step.of(name, target=target, expect=layers) for name in ("fuse_layer_norm", "fuse_attention")]
    gc.collect()  # or this run pays for the last one's graph
    return len(model.graph.nodes), lambda: run_passes(model, steps, Context())


def seconds(layers: int, target: str) -> float:
    _, work = fusing(layers, target)
    start = time.process_time()
    work()
    return time.process_time() - start


def nodes_and_calls(layers: int, target: str) -> tuple[int, int]:
    (nodes, work), profile = fusing(layers, target), cProfile.Profile()
    profile.runcall(work)
    return nodes, sum(entry.callcount for entry in profile.getstats())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="how often the sizes take turns")
    repeats = parser.parse_args().repeats
    print("| Target | Nodes | Seconds | Times the row above | The same in function calls |\n|---|---|---|---|---|")
    worst = 0.0
    for target in ("native", "plugin"):
        times: dict[int, list[float]] = {layers: [] for layers in RUNS}
        for layers in list(RUNS) * repeats:
            times[layers] += [seconds(layers, target) for _ in range(RUNS[layers])]
        before = None
        for layers, taken in times.items():
            nodes, calls = nodes_and_calls(layers, target)
            cost = (statistics.mean(taken), calls)
            growth = [now / then for now, then in zip(cost, before, strict=True)] if before else []
            cells = " | ".join([f"{ratio:.1f}" for ratio in growth] or ["", ""])
            print(f"| {target} | {nodes:,} | {cost[0]:.2f} | {cells} |", flush=True)
            before, worst = cost, max([worst, *growth])
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
