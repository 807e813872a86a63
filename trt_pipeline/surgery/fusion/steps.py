"""Walking outward from a softmax: back to the product that made the scores, and on to the one with V."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.pattern import Match, Matcher, op, scalar, tensor

PRODUCTS = ("Einsum", "MatMul")
#: More steps than any exporter puts between a product and the softmax. It keeps the search linear.
_REACH = 16

scores, other, mask, fill = tensor("scores"), tensor("other"), tensor("mask"), tensor("fill")
#: tf2onnx writes a select as arithmetic.
_SHOW = op("Where", mask, scores, fill) | scores * op("Cast", mask) + fill * op("Cast", op("Not", mask))

#: What may come between the product and the softmax, or after the softmax. The longer forms come first.
STEPS = {
    "guard": op("Where", op("IsNaN", scores), 0, scores),
    "shift": scores - op("ReduceMax", scores),
    "show": _SHOW,
    "hide": op("Where", mask, fill, scores),
    "multiply": scores * other,
    "divide": scores / other,
    "add": scores + other,
    "subtract": scores - other,
    "cap": op("Tanh", scores),
    "floor": op("Max", scores, scalar("other")),
    "transpose": op("Transpose", scores),
    "reshape": op("Reshape", scores) | op("Unsqueeze", scores) | op("Squeeze", scores) | op("Flatten", scores),
}
_AFTER_SOFTMAX = ("guard", "show", "hide", "multiply", "transpose", "reshape")


@dataclass(frozen=True)
class ScoreStep:
    kind: str
    match: Match
    source: gs.Tensor
    result: gs.Tensor


@dataclass(frozen=True)
class Path:
    """Steps in the order in which they run. `end` is a product, or else the node that barred the way."""

    steps: tuple[ScoreStep, ...]
    end: gs.Node | None

    @property
    def complete(self) -> bool:
        return self.end is not None and self.end.op in PRODUCTS and len(self.end.inputs) == 2


def paths_back(matcher: Matcher, softmax: gs.Node) -> Iterator[Path]:
    """Several, since both sides of an addition can come from a product, as with relative positions."""
    seen: set[int] = set()

    def walk(result: gs.Tensor, later: tuple[ScoreStep, ...]) -> Iterator[Path]:
        node = producer(result)
        if id(result) in seen or matcher.facts.constant(result) is not None:
            return
        seen.add(id(result))
        options = list(_steps_to(matcher, result)) if node and len(later) < _REACH else []
        if not options:
            yield Path(later, node)
        for step in options:
            yield from walk(step.source, (step, *later))

    return walk(matcher.upstream(softmax.inputs[0])[0], ())


def path_on(matcher: Matcher, softmax: gs.Node) -> Path:
    """The first path that reaches a product, or else the first that does not."""
    seen: set[int] = set()

    def walk(source: gs.Tensor, earlier: tuple[ScoreStep, ...]) -> Iterator[Path]:
        seen.add(id(source))
        for reader in matcher.readers(source):
            options = [
                step
                for result in _results_near(matcher, reader)
                for step in _steps_to(matcher, result)
                if step.source is source and step.kind in _AFTER_SOFTMAX and id(result) not in seen
            ]
            if options and len(earlier) < _REACH:
                yield from walk(options[0].result, (*earlier, options[0]))
            else:
                yield Path(earlier, reader)

    paths = list(walk(softmax.outputs[0], ()))
    return max(paths, key=lambda path: (path.complete, len(path.steps)), default=Path((), None))


def _results_near(matcher: Matcher, reader: gs.Node) -> list[gs.Tensor]:
    """Where a step that starts with `reader` can end. Only a select written as arithmetic has a second node."""
    after = matcher.readers(reader.outputs[0]) if reader.op == "Mul" else []
    return [node.outputs[0] for node in (*after, reader)]


def _steps_to(matcher: Matcher, result: gs.Tensor) -> Iterator[ScoreStep]:
    for kind, pattern in STEPS.items():
        for match in matcher.matches(pattern, result):
            yield ScoreStep(kind, match, matcher.upstream(match["scores"])[0], result)
