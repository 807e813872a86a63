"""Each model with and without `optimize`, in FP16 on the real builder: kernels, bytes moved and FP16's error.

    python -m benchmarks.optimize_export MODELS
    python -m benchmarks.optimize MODELS [NAME]...

Any other ONNX file in MODELS is measured too. The counts are read from TensorRT-RTX's kernel list for SM 89, so they
need no GPU and are not times. The error is relative L2 against the model itself in FP32, under true FP16 rounding,
and leaves out padding tokens. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.records.engine import Totals
from trt_pipeline.shapes import Shape, ShapeRange, Tensors
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

BATCH, SIDE, TOKENS = 8, 640, 128


class Target(NamedTuple):
    """The most bytes and kernels, over those of the plain model or, if there is one, of timm's reparameterised."""

    moved: float = 1.0
    kernels: float = 1.0
    #: The image's side, or `None` for a text model.
    side: int | None = None


_LESS = 0.999
TARGETS = {
    **dict.fromkeys(["yolov8n", "yolo11n", "yolo26n"], Target(0.88, 1.0, SIDE)),
    **dict.fromkeys(["repvgg_a0", "mobileone_s0"], Target(1.05, 1.05, 224)),
    "fastvit_t8": Target(1.05, 1.05, 256),
    **dict.fromkeys(["ms-marco-MiniLM-L6-v2", "distilbert-sst2"], Target(0.88, 0.85)),
    **dict.fromkeys(["vit_base_patch16_224", "res2net50_26w_4s"], Target(_LESS, _LESS, 224)),
}


class Measured(NamedTuple):
    kernels: int
    moved: float
    attentions: int
    error: float


def input_shapes(name: str) -> dict[str, Shape]:
    """Of a model that has a target."""
    if side := TARGETS[name].side:
        return {"images": (BATCH, 3, side, side)}
    return dict.fromkeys(["input_ids", "attention_mask"], (BATCH, TOKENS))


def shapes_of(model: Model, batch: int) -> dict[str, Shape]:
    free = {2: TOKENS, 4: SIDE}
    return {
        spec.name: (batch, *(free[len(spec.shape)] if size < 0 else size for size in spec.shape[1:]))
        for spec in specs(model.graph.inputs)
    }


def samples(path: Path, model: Model) -> Tensors:
    if path.with_suffix(".npz").exists():
        return dict(np.load(path.with_suffix(".npz")))
    return {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes_of(model, 1).items()}


def measure(path: Path, *passes: str) -> Measured:
    model, backend = load_model(path), find_backend("rtx")
    feeds = samples(path, model)
    [expected] = Session(model).run(feeds).values()
    run_passes(model, [Step.of(name) for name in passes], Context(backend, "fp16"))
    # No layer is promoted to FP32 for its error, which would hide that error and change the counts.
    half, _ = lower_precision(
        model, PrecisionOptions(), PrecisionGoal([feeds], Criteria(default=Tolerance(relative=1e3)))
    )
    [actual] = Session(half).run(feeds).values()
    real = feeds["attention_mask"] > 0 if "attention_mask" in feeds and actual.ndim == 3 else ...
    error = relative_error(expected[real], actual[real])
    profile = {name: ShapeRange(min=shape, opt=shape, max=shape) for name, shape in shapes_of(model, BATCH).items()}
    with tempfile.TemporaryDirectory() as scratch:
        save_model(half, graph := Path(scratch, "model.onnx"))
        engine = build_engine(graph, graph.parent, backend, [profile], BuildOptions(gpus=["sm_89"]))
    totals = Totals.of(engine.kernels)
    return Measured(totals.kernels, totals.bytes_moved / 1e6, engine.fused_attentions, error)


def report(path: Path) -> bool:
    """Prints the model's row, and says whether it meets its target."""
    plain, optimized = measure(path), measure(path, "optimize")
    peer = measure(other) if (other := path.with_suffix(".reparameterized.onnx")).exists() else None
    target = TARGETS.get(path.stem, Target())
    base = peer if peer and path.stem in TARGETS else plain
    met = optimized.moved <= target.moved * base.moved and optimized.kernels <= target.kernels * base.kernels
    met = met and optimized.attentions >= plain.attentions
    cells = [
        path.stem + ("" if met else " (MISSED)"),
        f"{plain.moved:.0f} / {optimized.moved:.0f}" + (f" ({peer.moved:.0f})" if peer else ""),
        f"{optimized.moved / plain.moved:.2f}",
        f"{plain.kernels} / {optimized.kernels}" + (f" ({peer.kernels})" if peer else ""),
        f"{plain.attentions} / {optimized.attentions}" if plain.attentions or optimized.attentions else "",
        f"{plain.error:.1e} / {optimized.error:.1e}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    found = sorted(path.stem for path in arguments.models.glob("*.onnx") if not path.stem.endswith(".reparameterized"))
    names = arguments.names or dict.fromkeys([*(name for name in TARGETS if name in found), *found])
    print("| Model | MB moved | Ratio | Kernels | Fused attentions | FP16 error |\n|---|---|---|---|---|---|")
    met = [report(arguments.models / f"{name}.onnx") for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
