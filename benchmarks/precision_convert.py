"""One FP16 conversion in a fresh process, which prints its CPU seconds and peak memory, imports included.

    python -m benchmarks.precision_convert {ours,plain,autocast} MODEL.onnx SAMPLES.npz OUT.onnx

Each converter has its default settings, except that all keep FP32 inputs and outputs.
"""

from __future__ import annotations

import json
import re
import sys
import time
from pathlib import Path


def ours(model: Path, samples: Path, out: Path) -> None:
    from trt_pipeline.graph.io import load_model, save_model
    from trt_pipeline.oracle.files import load_tensors
    from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
    from trt_pipeline.precision.options import PrecisionOptions
    from trt_pipeline.records.comparison import Criteria, Tolerance

    goal = PrecisionGoal([load_tensors(samples)], Criteria(default=Tolerance(relative=1e-2)))
    save_model(lower_precision(load_model(model), PrecisionOptions(), goal)[0], out)


def plain(model: Path, samples: Path, out: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(onnx.load(model), keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, out)


def autocast(model: Path, samples: Path, out: Path) -> None:
    import onnx
    from modelopt.onnx.autocast import convert_to_mixed_precision

    converted = convert_to_mixed_precision(
        str(model), keep_io_types=True, calibration_data=str(samples), providers=["cpu"]
    )
    onnx.save(converted, out)


if __name__ == "__main__":
    {"ours": ours, "plain": plain, "autocast": autocast}[sys.argv[1]](*map(Path, sys.argv[2:]))
    # Not getrusage, whose peak starts at that of the parent process.
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({"seconds": time.process_time(), "peak_mb": int(kilobytes) * 1.024e-3}))
