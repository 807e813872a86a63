"""Finding LayerNorm and RMSNorm, spelled out or as one node."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.pattern import Match, Matcher, NearMiss
from trt_pipeline.graph.sizes import Dims, opaque, padded, product
from trt_pipeline.records.surgery import Refusal
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.layout import shape_of
from trt_pipeline.surgery.fusion.norm_patterns import BIASED, LATE_EPSILON, LAYER_NORM, RMS_NORM, SCALED
from trt_pipeline.surgery.fusion.rewriting import Block

#: Whether each operator is an RMS norm. The last is ONNX Runtime's, which it keeps in the standard domain.
NORM_OPS = {"LayerNormalization": False, "RMSNormalization": True, "SimplifiedLayerNormalization": True}
_ARITHMETIC = ("Add", "Div", "Mul", "Reciprocal", "Sub")
_REDUCTIONS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")


@dataclass(frozen=True)
class Norm(Block):
    x: gs.Tensor
    #: The shape of `x`, or of its last axes if its rank is not known.
    shape: Dims
    #: Counted from the end, in order.
    axes: tuple[int, ...]
    epsilon: float
    rms: bool
    scale: gs.Tensor | None = None
    bias: gs.Tensor | None = None


def find_norms(model: Model, matcher: Matcher) -> list[Norm | Refusal]:
    """In graph order. A spelled-out norm goes by the name of its square root."""
    nodes = list(all_nodes(model.graph))
    found: dict[int, Norm | Refusal] = {}
    misses: dict[int, NearMiss] = {}
    # Backwards, so that a form is seen whole before any part of it is.
    for node in reversed(nodes):
        if node.op in NORM_OPS and not node.domain:
            found[id(node)] = _from_node(matcher, node)
        elif node.op in _ARITHMETIC and _near_a_root(matcher, node):
            miss = NearMiss()
            for norm, root in _spelled_out(matcher, node.outputs[0], miss):
                if id(root) not in found or (isinstance(found[id(root)], Refusal) and isinstance(norm, Norm)):
                    found[id(root)] = norm
            reached = miss.partial.nodes
            root = next((inner for inner in reached if _is_root(matcher, inner)), None)
            nearest = len(reached) > len(misses.get(id(root), NearMiss()).partial.nodes)
            if root is not None and nearest and any(inner.op in _REDUCTIONS for inner in reached):
                misses[id(root)] = miss
    return [
        found.get(id(node)) or Refusal(node=node.name, reason=misses[id(node)].reason)
        for node in nodes
        if id(node) in found or id(node) in misses
    ]


def _is_root(matcher: Matcher, node: gs.Node) -> bool:
    return node.op == "Sqrt" or (node.op == "Pow" and matcher.facts.scalar(node.inputs[1]) in (0.5, -0.5))


def _near_a_root(matcher: Matcher, node: gs.Node, reach: int = 4) -> bool:
    """A quick test that spares most nodes the patterns."""
    if not reach or node.op not in _ARITHMETIC:
        return _is_root(matcher, node)
    feeders = (feeder for operand in node.inputs for feeder in matcher.upstream(operand)[0].inputs)
    return any(_near_a_root(matcher, feeder, reach - 1) for feeder in feeders)


def _from_node(matcher: Matcher, node: gs.Node) -> Norm | Refusal:
    source, scale, bias = [*node.inputs, gs.Variable.empty()][:3]
    axis, result = node.attrs.get("axis", -1), node.outputs[0]
    try:
        shape = _shape_for(matcher.facts, source, [axis])
        if problem := matcher.obstacle([node], result):
            raise Declined(problem)
    except Declined as refusal:
        return Refusal(node=node.name, reason=str(refusal))
    axes = tuple(range(axis % len(shape) - len(shape), 0))
    norm = Norm(node, (node,), result, (source,), source, shape, axes, node.attrs.get("epsilon", 1e-5), False)
    return replace(norm, rms=NORM_OPS[node.op], scale=scale, bias=bias if bias.name else None)


def _spelled_out(matcher: Matcher, result: gs.Tensor, miss: NearMiss) -> Iterator[tuple[Norm | Refusal, gs.Node]]:
    """A refused LayerNorm is not offered again as the RMS norm of its centred input."""
    if late := matcher.first(LATE_EPSILON, result):
        root = late.noted("root")[0].inputs[0]
        yield Refusal(node=root.name, reason="it adds epsilon after the square root"), root
    layer_norms = list(matcher.matches(LAYER_NORM, result, miss))
    for match in layer_norms or matcher.matches(RMS_NORM, result, miss):
        root = match.noted("root")[0].inputs[0]
        try:
            norm = _checked(matcher, match, result, rms=not layer_norms)
        except Declined as refusal:
            yield Refusal(node=root.name, reason=str(refusal)), root
        else:
            yield _with_weights(matcher, norm), root


def _checked(matcher: Matcher, match: Match, result: gs.Tensor, rms: bool) -> Norm:
    facts, source = matcher.facts, match["x"]
    root, *other_roots = match.noted("root")
    if any(other is not root for other in other_roots):
        raise Declined("it divides the input and the mean by different roots")
    if any(node.op == "Clip" and any(end.name for end in node.inputs[2:]) for node in match.nodes):
        raise Declined("it puts an upper limit on the variance")
    epsilon = facts.scalar(match["epsilon"]) if "epsilon" in match.bound else 0.0
    if epsilon is None or epsilon < 0:
        raise Declined("its epsilon is negative")
    shape, axes = _reduced_axes(facts, match)
    size = product(shape[axis] for axis in axes)
    counts = [facts.scalar(count) or 0 for count in match.noted("count")]
    counts += [1 / (facts.scalar(share) or math.inf) for share in match.noted("share")]
    for count in counts:
        if not isinstance(size, int) or not math.isclose(count, size, rel_tol=1e-6):
            raise Declined(f"it divides a sum over {size} elements by {count:g}")
    if facts[source].shape is not None and len(shape_of(facts, result)) != len(shape):
        raise Declined("its result has more axes than its input")

    weights = {name: match[name] for name in ("scale", "bias") if name in match.bound}
    norm = Norm(root.inputs[0], match.nodes, result, (source,), source, shape, axes, epsilon, rms, **weights)
    for name, weight in weights.items():
        if not _is_weight(facts, norm, weight):
            raise Declined(f'its {name} "{weight.name}" is not a constant over the normalised axes')
    if problem := matcher.obstacle(match.nodes, result):
        raise Declined(problem)
    return norm


def _reduced_axes(facts: Facts, match: Match) -> tuple[Dims, tuple[int, ...]]:
    source = match["x"]
    reductions = [node for node in match.nodes if node.op in _REDUCTIONS]
    listed = [_axes_of(facts, node, source) for node in reductions]
    shape = _shape_for(facts, source, [axis for axes in listed for axis in axes])
    axes, *others = {tuple(sorted({axis % len(shape) - len(shape) for axis in axes})): 0 for axes in listed}
    if others:
        raise Declined(f"it takes one mean over axes {list(axes)} and another over {list(others[0])}")
    if facts[source].shape is None:
        in_place = all(node.attrs.get("keepdims", 1) for node in reductions)
        in_place = in_place and not any(node.op in ("Reshape", "Unsqueeze") for node in match.nodes)
    else:
        kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape, -len(shape)))
        in_place = all(padded(shape_of(facts, mean), len(shape)) == kept for mean in match.noted("mean"))
    if not in_place:
        raise Declined("its means do not line up with the rows that they were taken from")
    return shape, axes


def _axes_of(facts: Facts, node: gs.Node, source: gs.Tensor) -> list[int]:
    if node.op == "GlobalAveragePool":
        axes: list[int] | None = list(range(2, len(shape_of(facts, source))))
    elif (axes := facts.axes(node)) == [] and not node.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(shape_of(facts, source))))
    if not axes:
        raise Declined(f'the axes of "{node.name}" are empty or not constant')
    return axes


def _shape_for(facts: Facts, source: gs.Tensor, axes: list[int]) -> Dims:
    """Axes that count from the end need no rank."""
    if facts[source].shape is None and max(axes) < 0:
        return tuple(opaque(source.name, axis) for axis in range(min(axes), 0))
    return shape_of(facts, source)


def _is_weight(facts: Facts, norm: Norm, weight: gs.Tensor) -> bool:
    """A residual or a position embedding can stand where a bias would, but varies along other axes."""
    values = facts.constant(weight)
    if values is None or values.ndim > len(norm.shape):
        return False
    return all(
        size == 1 or (axis in norm.axes and norm.shape[axis] != 1)
        for axis, size in enumerate(values.shape, -values.ndim)
    )


def _with_weights(matcher: Matcher, norm: Norm) -> Norm:
    """Take in the scale and then the bias that follow, where nothing else needs what comes before them."""
    for name, pattern in (("scale", SCALED), ("bias", BIASED)):
        readers = matcher.readers(norm.result)
        if norm.bias is not None or getattr(norm, name) is not None or len(readers) != 1:
            continue
        result = readers[0].outputs[0]
        for match in matcher.matches(pattern, result):
            nodes = (*norm.nodes, *match.nodes, *matcher.route(norm.result, readers[0]))
            fits = matcher.upstream(match["x"])[0] is norm.result and _is_weight(matcher.facts, norm, match[name])
            if fits and not matcher.obstacle(nodes, result):
                norm = replace(norm, nodes=nodes, result=result, **{name: match[name]})
                break
    return norm
