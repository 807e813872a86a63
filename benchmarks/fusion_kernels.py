"""Kernels in the plan of the native form, against that of the untouched graph. Needs a TensorRT builder.

    python -m benchmarks.fusion_kernels MODELS [PATTERN]... [--precision fp16]

MODELS is as for `fusion_survey.py`. Exits 1 if a native form has more kernels or fewer fused attentions.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.fusion_survey import cases, fuse
from trt_pipeline.engine.backends import require_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import PipelineError
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.precision.judge import PrecisionGoal
from trt_pipeline.precision.lower import lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.records.engine import EngineRecord
from trt_pipeline.shapes import ShapeRange, Tensors


def build(model: Model, feeds: Tensors, precision: str) -> EngineRecord:
    """Every dynamic axis runs from 1 (the batch) or half the samples' size up to that size."""
    goal = PrecisionGoal([feeds], Criteria(default=Tolerance(relative=5e-2)), threads=1)
    lowered, _ = lower_precision(model, PrecisionOptions(type=precision), goal)
    profile = {}
    for tensor in model.graph.inputs:
        shape = feeds[tensor.name].shape
        least = [1, *(size // 2 for size in shape[1:])]
        low = tuple(dim if isinstance(dim, int) else size for dim, size in zip(tensor.shape, least, strict=True))
        profile[tensor.name] = ShapeRange(min=low, opt=shape, max=shape)
    options = BuildOptions(gpus=["sm_89"])
    with tempfile.TemporaryDirectory() as name:
        save_model(lowered, Path(name) / "model.onnx")
        return build_engine(Path(name) / "model.onnx", Path(name), require_backend(options), [profile], options)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--precision", action="append", choices=["fp32", "fp16"])
    arguments = parser.parse_args()
    print("| Graph | Precision | Kernels before | After | Fused attentions before | After |\n" + "|---" * 6 + "|")
    missed = False
    for case in cases(arguments.models, arguments.patterns):
        original = load_model(case.path)
        for precision in arguments.precision or ["fp32", "fp16"]:
            try:
                old = build(original, case.feeds, precision)
            except PipelineError as error:
                print(f"{case.path.stem}: the untouched graph does not build in {precision}: {str(error)[:120]!r}")
                continue
            new = build(fuse(original, "native")[0], case.feeds, precision)
            worse = len(new.kernels) > len(old.kernels) or new.fused_attentions < old.fused_attentions
            missed |= worse
            figures = (len(old.kernels), len(new.kernels), old.fused_attentions, new.fused_attentions)
            print("", case.path.stem, precision, *figures, "MISSED" if worse else "", sep=" | ", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
