"""How many fused norms and attentions two other optimisers leave in each model. Run by `fusion_survey.py`.

Each gets credit for every such node in its result, those that the exporter wrote included, and for its best
attempt: ONNX Runtime's is told the heads and width and tries each model type, and onnxscript is tried with and
without symbolic shapes. Their results are counted, not checked.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Iterable

import onnx
import onnx_ir
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
from onnxruntime.transformers.optimizer import optimize_by_fusion
from onnxscript.rewriter.ort_fusions import optimize_for_ort

MODEL_TYPES = ("bert", "gpt2", "vit", "swin", "bart", "t5", "clip")


def count(ops: Iterable[str]) -> tuple[int, int]:
    names = " ".join(ops)
    return len(re.findall(r"(Layer|RMS)Normalization\b", names)), len(re.findall(r"(Attention|SDPA)\b", names))


def by_ort(path: str, model_type: str, heads: int, width: int) -> tuple[int, int]:
    return count(node.op_type for node in optimize_by_fusion(onnx.load(path), model_type, heads, width).nodes())


def by_onnxscript(path: str, with_shapes: bool) -> tuple[int, int]:
    model = onnx.load(path)
    if with_shapes:
        model = SymbolicShapeInference.infer_shapes(model, auto_merge=True)
    return count(node.op_type for node in optimize_for_ort(onnx_ir.from_proto(model))[0].graph)


def counts(path: str, heads: int, width: int) -> dict[str, int]:
    untouched = count(node.op_type for node in onnx.load(path).graph.node)
    attempts = {
        "ort": [(by_ort, path, kind, heads, width) for kind in MODEL_TYPES],
        "onnxscript": [(by_onnxscript, path, with_shapes) for with_shapes in (False, True)],
    }
    best = {}
    for peer, calls in attempts.items():
        results = [untouched]
        for function, *arguments in calls:
            try:
                results.append(function(*arguments))
            except Exception as error:  # noqa: BLE001  (shape inference raises this very class)
                print(f"{peer} fails on {arguments}: {error!r:.100}", file=sys.stderr)
        best[f"{peer} norms"], best[f"{peer} attentions"] = map(max, zip(*results, strict=True))
    return best


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    print(json.dumps({path: counts(path, *sizes) for path, sizes in json.load(sys.stdin).items()}))
