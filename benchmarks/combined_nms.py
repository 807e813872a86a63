"""Mask R-CNN's two uses of CombinedNMS: the rebuilt graph in ONNX Runtime beside TensorFlow's own kernel.

    python -m benchmarks.combined_nms --tensorflow-python VENV/bin/python

Each runs on one thread, in a process of its own (Linux). Exits 1 if the outputs differ or ours takes 1 GB.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

#: Boxes for each image, and classes.
USES = {"box head": (1000, 90), "proposals": (209664, 1)}
BATCH, PER_CLASS, TOTAL, IOU, SCORE = 4, 1000, 100, 0.5, 0.05
LIMIT_BYTES = 10**9

OURS = """
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.session import Session
session = Session(load_model(folder / "nms.onnx"), threads=1)
compute = lambda: list(session.run(feeds).values())
"""
TENSORFLOW = f"""
import tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
boxes, scores = tf.constant(feeds["boxes"]), tf.constant(feeds["scores"])
compute = lambda: tf.image.combined_non_max_suppression(boxes, scores, {PER_CLASS}, {TOTAL}, {IOU}, {SCORE})
"""
HARNESS = """
import json, pathlib, re, sys, time, numpy as np
folder = pathlib.Path(sys.argv[1])
feeds = dict(np.load(folder / "inputs.npz"))
{setup}
seconds = []
for _ in range(3):
    start = time.process_time()
    outputs = compute()
    seconds.append(time.process_time() - start)
np.savez(folder / "outputs.npz", *outputs)
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([min(seconds), int(peak) * 1024]))
"""


def write_graph(path: Path, count: int, classes: int) -> None:
    model = from_proto(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17, "tf": 1]>
        g (float[B,{count},{classes},4] boxes, float[B,{count},{classes}] scores)
            => (float[B,?,4] b, float[B,?] s, float[B,?] c, int32[B] n)
            <int32 per = {{{PER_CLASS}}}, int32 total = {{{TOTAL}}}, float iou = {{{IOU}}}, float low = {{{SCORE}}}>
        {{ b, s, c, n = tf.CombinedNonMaxSuppression(boxes, scores, per, total, iou, low) }}""")
    )
    run_passes(model, [Step.of("combined_nms")], Context())
    save_model(model, path)


def make_inputs(count: int, classes: int, *, crowded: bool) -> dict[str, np.ndarray]:
    """No two scores are equal. In a crowd, each object's boxes all outscore those of the next."""
    rng = np.random.default_rng(0)
    pairs = count * classes
    ranks = rng.permuted(np.tile(np.arange(pairs), (BATCH, 1)), axis=1).reshape(BATCH, count, classes)
    if crowded and classes > 1:  # and each class's boxes those of the next
        ranks = ranks.argsort(axis=1) + count * np.arange(classes)
    objects = 150 if crowded else pairs
    owner = ranks * objects // pairs
    centres, sizes = rng.random((objects, 2))[owner], rng.uniform(0.02, 0.15, (objects, 2))[owner]
    centres += sizes * rng.uniform(-0.02, 0.02, centres.shape)
    boxes = np.concatenate([centres - sizes, centres + sizes], axis=-1)
    return {"boxes": np.float32(boxes), "scores": np.float32((ranks + 1) / pairs)}


def measure(python: str, setup: str, folder: Path) -> tuple[float, int, list[np.ndarray]]:
    command = [python, "-c", HARNESS.format(setup=setup), str(folder)]
    quiet = {"OMP_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    printed = subprocess.run(command, env=os.environ | quiet, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, peak = json.loads(printed.splitlines()[-1])
    return seconds, peak, list(np.load(folder / "outputs.npz").values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tensorflow-python", default=sys.executable, help="an interpreter that has TensorFlow")
    python = parser.parse_args().tensorflow_python

    print("| Use | Boxes | Ours, ms | TensorFlow, ms | Ratio | Our peak, MB | Outputs |\n|---|---|---|---|---|---|---|")
    missed = False
    for use, (count, classes) in USES.items():
        for crowded in (False, True):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write_graph(folder / "nms.onnx", count, classes)
                np.savez(folder / "inputs.npz", **make_inputs(count, classes, crowded=crowded))
                ours, peak, actual = measure(sys.executable, OURS, folder)
                theirs, _, expected = measure(python, TENSORFLOW, folder)
            equal = all(np.array_equal(*pair) for pair in zip(actual, expected, strict=True))
            missed |= not equal or peak >= LIMIT_BYTES
            print(
                f"| {use} `[{BATCH},{count},{classes},4]` | {'crowded' if crowded else 'scattered'} | {ours * 1e3:.0f} "
                f"| {theirs * 1e3:.0f} | {ours / theirs:.2f} | {peak / 1e6:.0f} | {'equal' if equal else 'DIFFER'} |"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
