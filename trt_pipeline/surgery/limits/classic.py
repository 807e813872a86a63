"""Forms of an operator that classic TensorRT 10 lacks. No build has confirmed these, since that takes a GPU."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import rank, type_name
from trt_pipeline.surgery.limits.limit import Check, Limit, Target


def _classic(node: gs.Node, target: Target) -> Iterator[Limit]:
    if not target.before(11, 0) or node.domain or not node.inputs:
        return
    op, dtype, axes = node.op, type_name(node.inputs[0]), rank(node.inputs[0])
    pads = node.attrs.get("pads", ())
    lacking = {
        f"on {dtype}": (op == "STFT" and dtype in ("float16", "bfloat16"))
        or (op in ("Gemm", "MatMul") and "int" in dtype),
        f"of {axes} axes": (op, axes) in (("GridSample", 5), ("Attention", 3)),
        "of INT4 in blocks other than 64 or 128": (op, dtype) == ("DequantizeLinear", "int4")
        and node.attrs.get("block_size", 0) not in (0, 64, 128),
        "with uneven pads": op == "DeformConv" and pads[: len(pads) // 2] != pads[len(pads) // 2 :],
    }
    yield from (Limit(f"{target.backend} has no {op} {what}.") for what, used in lacking.items() if used)
    if target.before(10, 12):
        if op == "Einsum" and "..." in node.attrs["equation"]:
            yield Limit("an Einsum with an ellipsis needs TensorRT 10.12.", "Upgrade TensorRT.")
        elif op == "Pow" and "int" in dtype:
            yield Limit(f"Pow on {dtype} needs TensorRT 10.12.", "Upgrade TensorRT.")


CHECKS: tuple[Check, ...] = (_classic,)
