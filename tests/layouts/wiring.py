"""Other ways in which one model could take its inputs and give its outputs.

A wiring is nodes in ONNX's text syntax. The original reads `x`, and any `mask` and `types`, and gives `y`.
"""

import copy
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tests.graphs import parse_proto


@dataclass(frozen=True)
class Wiring:
    name: str
    #: The inputs of a front, or the outputs of a back, as in `float[B,4] boxes`.
    tensors: tuple[str, ...]
    nodes: str
    #: Inputs that a back needs beside the front's.
    takes: tuple[str, ...] = ()
    constants: dict = field(default_factory=dict)
    #: Whether it lists the best boxes with no NMS, so that an object comes several times.
    lists_duplicates: bool = False


@dataclass(frozen=True)
class Layout:
    front: Wiring
    back: Wiring
    #: Whether the tensors are named `input.1`, `output.1` and so on, and come in reverse order.
    anonymous: bool = False

    @property
    def name(self):
        return f"{self.front.name}; {self.back.name}" + ("; renamed and reordered" if self.anonymous else "")


def rewire(original, layout):
    body = gs.import_onnx(copy.deepcopy(original))  # exporting it renames its weights
    for tensor in body.tensors().values():
        tensor.name = f"original/{tensor.name}"
    for tensor, name in [*zip(body.inputs, ("x", "mask", "types"), strict=False), (body.outputs[0], "y")]:
        tensor.name = name
    inner = gs.export_onnx(body).graph
    front, back = layout.front, layout.back
    text = (
        f"g ({', '.join(front.tensors + back.takes)}) => ({', '.join(back.tensors)}) {{ {front.nodes} {back.nodes} }}"
    )
    opset = next(entry.version for entry in original.opset_import if not entry.domain)
    whole = parse_proto(text, opset, **front.constants | back.constants)
    whole.graph.node.extend(inner.node)
    whole.graph.initializer.extend(inner.initializer)
    graph = gs.import_onnx(whole).toposort().cleanup()
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)) if layout.anonymous else ():
        tensors.reverse()
        for number, tensor in enumerate(tensors, 1):
            tensor.name = f"{role}.{number}"
    result = gs.export_onnx(graph)
    result.ir_version = 8
    onnx.checker.check_model(result)
    return result


def _columns(name, start, stop):
    return f"""
        {name}_from = Constant<value_ints=[{start}]>() {name}_to = Constant<value_ints=[{stop}]>()
        {name}_axis = Constant<value_ints=[-1]>() {name} = Slice(y, {name}_from, {name}_to, {name}_axis)"""


def _by_name(*wirings):
    return {wiring.name: wiring for wiring in wirings}


def image_fronts(side):
    """For an original that takes `[B,3,side,side]` from 0 to 1."""
    planar, interleaved = f"[B,3,{side},{side}] images", f"[B,{side},{side},3] images"
    to_planar, white = "Transpose<perm=[0,3,1,2]>", {"white": np.float32(255)}
    return _by_name(
        Wiring("NCHW", (f"float{planar}",), "x = Identity(images)"),
        Wiring("NHWC", (f"float{interleaved}",), f"x = {to_planar}(images)"),
        Wiring("divides by 255", (f"float{planar}",), "x = Div(images, white)", constants=white),
        Wiring(
            "NHWC times 1/255",
            (f"float{interleaved}",),
            f"planes = {to_planar}(images) x = Mul(step, planes)",
            constants={"step": np.float32(1 / 255)},
        ),
        Wiring(
            "NHWC bytes",
            (f"uint8{interleaved}",),
            f"floats = Cast<to=1>(images) planes = {to_planar}(floats) x = Div(planes, white)",
            constants=white,
        ),
    )


def wide_front(side):
    """It takes 2:1 pictures and pads them itself, so that a width differs from a height."""
    margin = side // 4
    constants = {"margins": np.int64([0, 0, margin, 0] * 2), "grey": np.float32(114 / 255)}
    inputs = (f"float[B,3,{side - 2 * margin},{side}] images",)
    return Wiring("2:1 input", inputs, "x = Pad(images, margins, grey)", constants=constants)


_PARTS = f"""
    {_columns("xy", 0, 2)} {_columns("wh", 2, 4)} {_columns("centres", 0, 4)}
    {_columns("objectness", 4, 5)} {_columns("classes", 5, 9999)}
    joint = Mul(objectness, classes) half = Constant<value_float=0.5>() reach = Mul(wh, half)
    near = Sub(xy, reach) far = Add(xy, reach) corners = Concat<axis=-1>(near, far)"""
_TURN = "Transpose<perm=[0,2,1]>"


def detector_backs(side, rows, classes):
    """For an original that gives YOLOv5's `[B,rows,5+classes]`."""
    constants = {"side": np.float32(side), "y_first": np.int64([1, 0, 3, 2]), "one": np.float32(1)}
    constants["tiny"] = np.float32(1e-12)

    def back(name, nodes, **widths):
        """A negative width comes before the rows."""
        shapes = {key: f"{rows},{width}" if width > 0 else f"{-width},{rows}" for key, width in widths.items()}
        tensors = tuple(f"float[B,{shape}] {key}" for key, shape in shapes.items())
        return Wiring(name, tensors, f"{_PARTS} {nodes}", constants=constants)

    apart, v8 = {"pred_bboxes": 4, "pred_scores": classes}, "table = Concat<axis=-1>(centres, joint)"
    scores = "pred_scores = Identity(joint)"
    return _by_name(
        back("YOLOv5's table", "output0 = Identity(y)", output0=5 + classes),
        back("YOLOv5's table transposed", f"output0 = {_TURN}(y)", output0=-5 - classes),
        back("YOLOv8's table", f"{v8} output0 = {_TURN}(table)", output0=-4 - classes),
        back("YOLOv8's table transposed", f"{v8} output0 = Identity(table)", output0=4 + classes),
        back("a table of corners", "output0 = Concat<axis=-1>(corners, joint)", output0=4 + classes),
        back(
            "a normalised table",
            "shares = Div(centres, side) output0 = Concat<axis=-1>(shares, objectness, classes)",
            output0=5 + classes,
        ),
        back("corners and scores", f"pred_bboxes = Identity(corners) {scores}", **apart),
        back("centres and scores", f"pred_bboxes = Identity(centres) {scores}", **apart),
        back("normalised corners and scores", f"pred_bboxes = Div(corners, side) {scores}", **apart),
        back("corners with y first, and scores", f"pred_bboxes = Gather<axis=2>(corners, y_first) {scores}", **apart),
        back(
            "corners and logits",
            """pred_bboxes = Identity(corners) floored = Add(joint, tiny) rest = Sub(one, joint)
            odds = Div(floored, rest) pred_scores = Log(odds)""",
            **apart,
        ),
        back(
            "corners and transposed scores",
            f"pred_bboxes = Identity(corners) pred_scores = {_TURN}(joint)",
            pred_bboxes=4,
            pred_scores=-classes,
        ),
        back(
            "corners and scores, both transposed",
            f"pred_bboxes = {_TURN}(corners) pred_scores = {_TURN}(joint)",
            pred_bboxes=-4,
            pred_scores=-classes,
        ),
        back(
            "centres, objectness and classes",
            "boxes = Identity(centres) conf = Identity(objectness) cls = Identity(classes)",
            boxes=4,
            conf=1,
            cls=classes,
        ),
    )


def undecoded_back(side, classes, strides=(8, 16, 32)):
    """YOLOX's head: of each cell's three boxes the best, as an offset from the cell and the logarithm of a size."""
    cells, steps, triples, first = [], [], [], 0
    for stride in strides:
        count = side // stride
        cells += [(column, row) for row in range(count) for column in range(count)]
        steps += [[stride]] * count**2
        triples += [[first + anchor * count**2 + cell for anchor in range(3)] for cell in range(count**2)]
        first += 3 * count**2
    constants = {"cells": np.float32(cells), "steps": np.float32(steps), "triples": np.int64(triples)}
    constants |= {"fifth": np.int64([4]), "third": np.int64([2]), "row": np.int64([1, 1, 1, 5 + classes])}
    nodes = f"""
        grouped = Gather<axis=1>(y, triples) sureness = Gather<axis=3>(grouped, fifth)
        best = ArgMax<axis=2>(sureness) wide = Expand(best, row) taken = GatherElements<axis=2>(grouped, wide)
        kept = Squeeze(taken, third)
        {(_columns("xy", 0, 2) + _columns("wh", 2, 4) + _columns("rest", 4, 9999)).replace("(y,", "(kept,")}
        in_cells = Div(xy, steps) offsets = Sub(in_cells, cells) sizes = Div(wh, steps) logarithms = Log(sizes)
        output = Concat<axis=-1>(offsets, logarithms, rest)"""
    return Wiring("YOLOX's undecoded table", (f"float[B,{len(cells)},{5 + classes}] output",), nodes, (), constants)


def sized_back(side, order):
    """RT-DETR's outputs after `wide_front`, scaled by an input with the `order` `wh` or `hw`."""
    margin = side // 4
    constants = {
        "top": np.float32([0, margin] * 2),
        "extent": np.float32([side, side - 2 * margin] * 2),
        "order": np.int64([[0, 1, 0, 1] if order == "wh" else [1, 0, 1, 0]]),
        "count": np.int64([300]),
        "last": np.int64([2]),
        "four": np.int64([1, 1, 4]),
    }
    nodes = f"""{_PARTS}
        best = ReduceMax<axes=[2], keepdims=0>(joint) label = ArgMax<axis=2, keepdims=0>(joint)
        scores, picks = TopK(best, count) labels = GatherElements<axis=1>(label, picks)
        column = Unsqueeze(picks, last) wide = Expand(column, four) picked = GatherElements<axis=1>(corners, wide)
        inside = Sub(picked, top) shares = Div(inside, extent)
        sizes = Cast<to=1>(orig_target_sizes) factors = Gather<axis=1>(sizes, order) boxes = Mul(shares, factors)"""
    outputs = ("int64[B,300] labels", "float[B,300,4] boxes", "float[B,300] scores")
    return Wiring(
        f"RT-DETR's lists, sized by {order}", outputs, nodes, ("int64[B,2] orig_target_sizes",), constants, True
    )


def classifier_backs(classes):
    """For an original that gives `[B,classes]` logits."""
    vector, axes = f"float[B,{classes}]", {"map_axes": np.int64([2, 3])}
    return _by_name(
        Wiring("logits", (f"{vector} logits",), "logits = Identity(y)"),
        Wiring("probabilities", (f"{vector} output",), "output = Softmax(y)"),
        Wiring("log probabilities", (f"{vector} output",), "output = LogSoftmax(y)"),
        Wiring(
            "a 1 by 1 map", (f"float[B,{classes},1,1] prob",), "p = Softmax(y) prob = Unsqueeze(p, map_axes)", (), axes
        ),
        Wiring(
            "logits and a label",
            (f"{vector} logits", "int64[B] label"),
            "logits = Identity(y) label = ArgMax<axis=1, keepdims=0>(y)",
        ),
    )


def text_fronts():
    """For an original that takes int64 ids, an attention mask and type ids."""
    constants = {"zero": np.int64(0), "all": np.int64(1)}
    ids, mask, types = (f"[B,T] {name}" for name in ("input_ids", "attention_mask", "token_type_ids"))
    as_given, no_types = "x = Identity(input_ids) mask = Identity(attention_mask)", "types = Mul(x, zero)"
    return _by_name(
        Wiring(
            "ids, mask and types",
            (f"int64{ids}", f"int64{mask}", f"int64{types}"),
            f"{as_given} types = Identity(token_type_ids)",
        ),
        Wiring("ids and mask", (f"int64{ids}", f"int64{mask}"), f"{as_given} {no_types}", (), constants),
        Wiring(
            "int32 ids and a float mask",
            (f"int32{ids}", f"float{mask}"),
            f"x = Cast<to=7>(input_ids) mask = Cast<to=7>(attention_mask) {no_types}",
            constants=constants,
        ),
        Wiring(
            "a mask that marks padding",
            (f"int64{ids}", "bool[B,T] src_key_padding_mask"),
            f"x = Identity(input_ids) hidden = Cast<to=7>(src_key_padding_mask) mask = Sub(all, hidden) {no_types}",
            constants=constants,
        ),
        Wiring(
            "ids alone",
            (f"int64{ids}",),
            f"x = Identity(input_ids) {no_types} mask = Add(types, all)",
            constants=constants,
        ),
    )


def text_backs(width):
    """For an original that gives `[B,T,width]` for the tokens."""
    constants = {"token_axis": np.int64([1]), "last": np.int64([2])}
    pooled = """
        counts = Cast<to=1>(mask) weights = Unsqueeze(counts, last) real = Mul(y, weights)
        total = ReduceSum<keepdims=0>(real, token_axis) embedding = LpNormalization(total)"""
    tokens = f"float[B,T,{width}] last_hidden_state"
    return _by_name(
        Wiring("an embedding", (f"float[B,{width}] embedding",), pooled, (), constants),
        Wiring("tokens", (tokens,), "last_hidden_state = Identity(y)"),
        Wiring("tokens transposed", (f"float[B,{width},T] states",), f"states = {_TURN}(y)"),
    )
