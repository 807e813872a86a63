"""A sequence of known length is a list of tensors, which needs no nodes. So is an optional value."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import holds_sequence, producer
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import stack
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.splice import splice

_LITERALS = ("Optional", "SequenceConstruct", "SequenceEmpty")


def rewrite(site: Site) -> None:
    """What makes a sequence becomes a SequenceConstruct, and what reads one looks inside that."""
    g, op = site.g, site.node.op
    if op == "SplitToSequence":
        site.replace(_literal(site, _split(site)))
    elif op == "SequenceMap":
        site.replace(*(_literal(site, list(column)) for column in zip(*_map(site), strict=True)))
    elif op in ("SequenceErase", "SequenceInsert"):
        site.replace(_literal(site, _edited(site)))
    elif op == "SequenceLength":
        site.replace(g.ints(len(_elements(site, 0))))
    elif op == "SequenceAt":
        site.replace(_pick(site))
    elif op == "ConcatFromSequence":
        parts, axis = _elements(site, 0), site.attr("axis")
        site.replace(stack(parts, axis) if site.attr("new_axis", 0) else g.concat(parts, axis))
    elif op == "OptionalHasElement":
        site.replace(g.constant(bool(_content(site))))
    elif content := _content(site):
        site.replace(content[0])
    else:
        raise Declined("it reads an optional value that is empty")


def _elements(site: Site, position: int) -> list[Value]:
    tensor = skip_back(site.node.inputs[position], ("Identity",))
    if (node := producer(tensor)) is None or node.op not in _LITERALS:
        raise Declined(f'the length of "{tensor.name}" is only known at run time')
    return [site.g.wrap(element) for element in node.inputs if element.name]


def _content(site: Site) -> list[Value]:
    given = site.optional(0)
    return [] if given is None else _elements(site, 0) if given.dtype is None else [given]


def _literal(site: Site, elements: list[Value]) -> Value:
    return site.g.node("SequenceConstruct" if elements else "SequenceEmpty", elements, [None])[0]


def _split(site: Site) -> list[Value]:
    g, x, axis, given = site.g, site.input(0), site.attr("axis", 0), site.optional(1)
    if given is not None and site.rank(given):
        return g.node("Split", [x, given.astype(np.int64)], [x.dtype] * site.size(given, 0), axis=axis)
    size, step = site.size(x, axis), 1 if given is None else int(site.constant(1))
    parts = g.split(x, [min(step, size - index * step) for index in range(math.ceil(size / step))], axis)
    return parts if given or site.attr("keepdims", 1) else [g.squeeze(part, axis) for part in parts]


def _edited(site: Site) -> list[Value]:
    elements = _elements(site, 0)
    if site.node.op == "SequenceErase":
        del elements[_position(site, 1, len(elements)) if site.optional(1) else -1]
    else:
        position = site.constant(2).item() if site.optional(2) else len(elements)
        elements.insert(position, site.g.wrap(site.node.inputs[1]))
    return elements


def _position(site: Site, operand: int, length: int) -> int:
    if not -length <= (position := int(site.constant(operand).item())) < length:
        raise Declined(f"it asks for element {position} of {length}")
    return position


def _pick(site: Site) -> Value:
    elements, index = _elements(site, 0), site.input(1)
    if site.known(index) is not None:
        return elements[_position(site, 1, len(elements))]
    if len({site.shape(element) for element in elements}) != 1:
        raise Declined("it picks at run time among tensors of different shapes")
    return site.g.op("Gather", stack(elements, 0), site.g.reshape(index, []))


def _map(site: Site) -> list[list[Value]]:
    count = len(_elements(site, 0))
    columns = [
        _elements(site, position) if holds_sequence(tensor) else [site.g.wrap(tensor)] * count
        for position, tensor in enumerate(site.node.inputs)
    ]
    if not count:
        raise Declined("the sequence is empty")
    return [splice(site.g, site.attr("body"), row) for row in zip(*columns, strict=True)]


_OPS = """ConcatFromSequence OptionalGetElement OptionalHasElement SequenceAt SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence"""
RULE = Rule(tuple(_OPS.split()), rewrite, "now works on the sequence's tensors")
