"""Picking candidates first, against the usual graph that multiplies and transposes all 25200 x 80 scores.

Both run in ONNX Runtime on one thread, on YOLOv5n's real head for a batch of 8, and must find as many boxes.
The target is a ratio of at least 3.

    python -m benchmarks.nms yolov5n.onnx photos/
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime as ort

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import from_proto, to_proto
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.oracle.session import Session
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

TARGET, ROUNDS = 3.0, 15
HEAD = """<ir_version: 8, opset_import: ["": 17]>
    head (float[B,25200,85] x) => (float[B,25200,85] head) { head = Identity(x) }"""


def edited(*steps: Step) -> Model:
    model = from_proto(onnx.parser.parse_model(HEAD))
    run_passes(model, [Step.of("yolo_split"), *steps], Context())
    return model


def usual_graph() -> Model:
    """The product, a transpose and `NonMaxSuppression`, without even the gathers that would follow."""
    model = edited()
    g = Builder(model, "usual")
    boxes, scores = map(g.wrap, model.graph.outputs)
    limits = g.ints([100]), g.constant([0.45], np.float32), g.constant([0.25], np.float32)
    selected = g.op("NonMaxSuppression", boxes, g.transpose(scores, [0, 2, 1]), *limits, dtype=np.int64)
    model.graph.outputs = [g.output(selected, "selected", [None, 3])]
    return model


def main(model_path: Path, photos: Path) -> int:
    detector = load_model(model_path)
    options = SampleOptions(images=photos)
    batch = open_samples(options, detector, read_signature(detector, options)).batch({"images": (8, 3, 640, 640)}, 0)
    (head,) = Session(detector).run(batch).values()
    graphs = {"usual": usual_graph()}
    graphs |= {method: edited(Step.of("nms", method=method)) for method in ("onnx", "portable")}
    graphs["onnx, multi_label"] = edited(Step.of("nms", method="onnx", multi_label=True))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {
        name: ort.InferenceSession(to_proto(model).SerializeToString(), options) for name, model in graphs.items()
    }

    found = {name: session.run(None, {"x": head})[0] for name, session in sessions.items()}
    assert len(found["usual"]) == found["onnx, multi_label"].sum() > 0
    seconds: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(ROUNDS):
        for name, session in sessions.items():
            started = time.process_time()
            session.run(None, {"x": head})
            seconds[name].append(time.process_time() - started)
    median = {name: float(np.median(times)) for name, times in seconds.items()}
    for name, value in median.items():
        print(f"{name:<20}{value * 1e3:7.1f} ms  {median['usual'] / value:.1f} times as fast")
    return int(median["usual"] / median["onnx"] < TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
