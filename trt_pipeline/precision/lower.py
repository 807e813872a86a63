"""The precision stage: an FP32 graph becomes a mixed one that meets its tolerance, or the stage fails."""

from __future__ import annotations

import json
from dataclasses import replace

from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.flow import why_unrepeatable
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import opset_obstacle, raise_opset
from trt_pipeline.oracle.divergence import compare_graphs, find_origin
from trt_pipeline.oracle.rounding import NARROW_TYPES, is_narrow
from trt_pipeline.precision.coverage import measure_coverage, narrow_share
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.judge import Judge, Miss, PrecisionGoal
from trt_pipeline.precision.operators import LAYER_OPS, obstacle, operands
from trt_pipeline.precision.options import NARROWING_KEYS, PrecisionOptions
from trt_pipeline.precision.plan import PrecisionPlan, make_plan
from trt_pipeline.precision.search import find_promotions
from trt_pipeline.records.comparison import NEAR_TIE_AGREEMENT
from trt_pipeline.records.precision import KeptNode, PrecisionRecord

__all__ = ["PrecisionGoal", "describe_precision", "lower_precision"]

#: Most operators gained BF16 in the first of these opsets, and convolution and pooling in the last.
_BF16_OPSETS = (13, 14, 15, 16, 22)


def describe_precision(model: Model, type_name: str) -> PrecisionRecord:
    """The record of a graph that is left as it is."""
    return measure_coverage(_typed_copy(model), type_name)


def lower_precision(model: Model, options: PrecisionOptions, goal: PrecisionGoal) -> tuple[Model, PrecisionRecord]:
    """A mixed-precision copy of `model` that meets `goal`, and what was done. Tensors keep their names."""
    work = _typed_copy(model)
    if options.type == "fp32":
        return work, measure_coverage(work, "fp32")
    narrow = Format(options.type, options.headroom)
    if _is_lowered_already(work, narrow):
        options.refuse(NARROWING_KEYS, f"the graph is {narrow} already")
        warning = f"the graph is {narrow} already, so it was left as it is. Only check.reference compares it with FP32."
        return work, measure_coverage(work, narrow.name).model_copy(update={"warnings": [warning]})

    _raise_opset_if_useful(work, narrow)
    judge = Judge(model, goal)
    plan = make_plan(work, options, goal, judge)
    chosen = plan.narrow_nodes()
    if not chosen:
        return _without_narrow_nodes(plan, narrow)
    result = plan.converter.convert(chosen)
    judge, miss, warnings = _judge_fairly(judge, model, result, goal)
    promoted: list[str] = []
    if miss:
        promoted = find_promotions(plan, judge, options.max_promoted) or []
        if not promoted:
            raise CheckFailed(_explain(model, result, miss, goal, options), key=("precision",))
        chosen = plan.narrow_nodes(promoted)
        result = plan.converter.convert(chosen)

    kept = _kept(plan, chosen, promoted)
    warnings += _coverage_warnings(plan, kept, narrow)
    details = {"kept_fp32": kept, "rescaled": plan.rescaled, "promoted": promoted, "warnings": warnings}
    return result, measure_coverage(result, narrow.name).model_copy(update=details)


def _judge_fairly(
    judge: Judge, model: Model, result: Model, goal: PrecisionGoal
) -> tuple[Judge, Miss | None, list[str]]:
    """Rounding is not to blame for what the FP32 graph gets wrong too, and no promotion could fix that."""
    if not (miss := judge.first_miss(result)) or not (own := judge.first_miss(model)):
        return judge, miss, []
    fault = f'the FP32 graph itself fails in "{own.comparison.output}": {own.comparison.problem}.'
    if goal.expected is None:
        advice = why_unrepeatable(model) or "Check the samples and their scaling."
        raise CheckFailed(f"{fault} {advice}", key=("samples",))
    judge, miss, _ = _judge_fairly(judge.against_the_graph(), model, result, replace(goal, expected=None))
    return judge, miss, [f"{fault} The result was compared with that graph's outputs instead."]


def _coverage_warnings(plan: PrecisionPlan, kept: list[KeptNode], narrow: Format) -> list[str]:
    layers = [node for node in kept if node.node in plan.layer_sizes]
    wide, total = sum(plan.layer_sizes[node.node] for node in layers), sum(plan.layer_sizes.values())
    if wide <= total / 2:
        return []
    largest = max(layers, key=lambda node: plan.layer_sizes[node.node])
    return [
        f"layers with {wide / total:.0%} of the weights stay FP32, so expect little of {narrow}'s speed. "
        f'The largest, "{largest.node}", does because {largest.reason}.'
    ]


def _typed_copy(model: Model) -> Model:
    work = model.copy()
    inline_functions(work)
    infer_shapes(work)
    return work


def _is_lowered_already(model: Model, narrow: Format) -> bool:
    """Whether the graph's author has chosen its precision, rather than left a stray Cast in it."""
    nodes = list(all_nodes(model.graph))
    layers = [node for node in nodes if node.op in LAYER_OPS] or nodes
    if narrow_share(layers) <= 0.5:
        return False
    dtypes = [tensor.dtype for node in layers for tensor in node.inputs + node.outputs if is_narrow(tensor)]
    if narrow.dtype not in dtypes:
        other = next(name for name in NARROW_TYPES if name != narrow.name)
        raise InputError(
            f"the graph is {other.upper()} already, and {narrow} would only add rounding to that. "
            f"Set precision to {other}, or export the model in FP32.",
            key=("precision",),
        )
    return True


def _raise_opset_if_useful(model: Model, narrow: Format) -> None:
    raise_opset(model, MIN_OPSET)
    if narrow.name == "bf16":
        nodes = [node for node in all_nodes(model.graph) if operands(node)]
        reachable = [v for v in _BF16_OPSETS if v > model.opset and not opset_obstacle(model, v)]
        best = min([model.opset, *reachable], key=lambda v: sum(bool(obstacle(n, v, narrow)) for n in nodes))
        raise_opset(model, best)
    infer_shapes(model)


def _without_narrow_nodes(plan: PrecisionPlan, narrow: Format) -> tuple[Model, PrecisionRecord]:
    """Pure post-processing or a fully quantised graph is reported as FP32. Anything else is a failure."""
    kept = _kept(plan, set(), [])
    if avoidable := [node for node in kept if node.node in plan.pins and node.node not in plan.inevitable]:
        raise CheckFailed(
            f'no node can be {narrow}. The first, "{avoidable[0].node}", stays FP32 because '
            f"{avoidable[0].reason}. Set precision to fp32{'' if narrow.name == 'bf16' else ' or bf16'}.",
            key=("precision",),
        )
    why = f" ({kept[0].reason})" if kept else ""
    warning = f"{narrow} was asked for, but no node of this graph may take it{why}, so it stays as it is."
    record = measure_coverage(plan.model, "fp32").model_copy(update={"kept_fp32": kept, "warnings": [warning]})
    return plan.converter.convert(()), record


def _kept(plan: PrecisionPlan, chosen: set[str], promoted: list[str]) -> list[KeptNode]:
    reasons = plan.pins | dict.fromkeys(promoted, "the outputs miss their tolerance otherwise")
    return [
        KeptNode(node=node.name, op=node.op, reason=reasons.get(node.name, "that saves Casts"))
        for node in all_nodes(plan.model.graph)
        if operands(node) and node.name not in chosen
    ]


def _explain(model: Model, result: Model, miss: Miss, goal: PrecisionGoal, options: PrecisionOptions) -> str:
    comparison = miss.comparison
    problem = f'{options.type.upper()} misses the tolerance in "{comparison.output}": {comparison.problem}. '
    if set(comparison.metrics) == {"agreement"} and comparison.metrics["agreement"] >= NEAR_TIE_AGREEMENT:
        return (
            f"{problem}\nRounding flips the near ties of an ArgMax or a threshold. Allow some to flip, or use fp32:\n"
            f"  check: {{outputs: {{{json.dumps(comparison.output)}: {{agreement: {NEAR_TIE_AGREEMENT}}}}}}}"
        )
    reference = _typed_copy(model)
    errors = compare_graphs(reference, result, miss.feeds, goal.threads)
    # The criteria may hold no relative limit, or fail on another metric while that one is met.
    allowed = goal.criteria.outputs.get(comparison.output, goal.criteria.default).relative
    measured = comparison.metrics.get("relative", comparison.metrics.get("score_error", 1.0))
    origin = find_origin(reference, errors, min(allowed or 1e-2, measured / 2 or 1e-2))
    return (
        problem
        + (f"{origin.describe()}\n" if origin else "")
        + f"No set of nodes with at most {options.max_promoted:.0%} of the weights was found to fix that in FP32. "
        "Name nodes under precision.keep_fp32, raise precision.max_promoted or check.tolerance, or use fp32."
    )
