"""How many fused norms and attentions two other optimisers leave in each model. Run by `fusion_survey.py`.

Each gets credit for every such node in its result, those that the exporter wrote included, and ONNX Runtime's
for the best of its model types. Their results are counted, not checked.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Iterable

import onnx
import onnx_ir
from onnxruntime.transformers.optimizer import optimize_by_fusion
from onnxscript.rewriter.ort_fusions import optimize_for_ort

MODEL_TYPES = ("bert", "gpt2", "vit", "swin", "bart", "t5", "clip")
#: They raise whatever their pattern code happens to.
CRASHES = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def count(ops: Iterable[str]) -> tuple[int, int]:
    names = " ".join(ops)
    return len(re.findall(r"(Layer|RMS)Normalization\b", names)), len(re.findall(r"(Attention|SDPA)\b", names))


def by_ort(path: str, model_type: str) -> tuple[int, int]:
    return count(node.op_type for node in optimize_by_fusion(onnx.load(path), model_type).nodes())


def by_onnxscript(path: str) -> tuple[int, int]:
    return count(node.op_type for node in optimize_for_ort(onnx_ir.load(path))[0].graph)


def counts(path: str) -> dict[str, int]:
    untouched = count(node.op_type for node in onnx.load(path).graph.node)
    attempts = {"ort": [(by_ort, path, kind) for kind in MODEL_TYPES], "onnxscript": [(by_onnxscript, path)]}
    best = {}
    for peer, calls in attempts.items():
        results = [untouched]
        for function, *arguments in calls:
            try:
                results.append(function(*arguments))
            except CRASHES as error:
                print(f"{peer} fails on {arguments}: {error!r:.100}", file=sys.stderr)
        best[f"{peer} norms"], best[f"{peer} attentions"] = map(max, zip(*results, strict=True))
    return best


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    print(json.dumps({path: counts(path) for path in sys.argv[1:]}))
