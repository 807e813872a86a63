"""Faults to plant in a final graph. Each edits the model, or returns False if it does not apply to it."""

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.surgery.editing import rewire


def edit_output(model, name, change):
    g, position = Builder(model, "fault"), [tensor.name for tensor in model.graph.outputs].index(name)
    old = model.graph.outputs[position]
    old.name = model.fresh_name("before_fault")
    result = change(g, g.wrap(old).astype(np.float32)).astype(old.dtype)
    model.graph.outputs[position] = g.output(g.op("Identity", result), name, old.shape)


def mix(model, name, size, entries, axis=-1):
    """Multiply the columns by an identity matrix with `entries`, by row and column, changed."""
    matrix = np.eye(size, dtype=np.float32)
    for place, value in entries.items():
        matrix[place] = value
    weights = lambda g: g.constant(matrix if axis == -1 else matrix.T.copy())  # noqa: E731
    edit_output(model, name, lambda g, x: g.op("MatMul", *[x, weights(g)][:: 1 if axis == -1 else -1]))


def swapping(*pairs):
    return {(i, j): float(i != j) for pair in pairs for i in pair for j in pair}


def relabel(model, target, changes):
    """Gives detections, or the pixels of a class map, another class."""

    def change(g, x):
        steps = [
            g.op("Equal", x, g.like(old, x), dtype=bool).astype(np.float32) * (new - old)
            for old, new in changes.items()
        ]
        step = sum(steps[1:], steps[0])
        if target.kind == "detector":  # its unused rows stay zero
            step = step * (g.wrap(model.tensor(target.scores)).astype(np.float32) > 0).astype(np.float32)
        return x + step

    edit_output(model, "detection_classes" if target.kind == "detector" else target.output, change)


def zero_scores(model, target, rng):
    if target.kind == "raw head":
        return mix(model, target.output, target.width, {(i, i): 0 for i in range(4, target.width)})
    if target.kind in ("classifier", "detector"):
        return edit_output(model, target.scores, lambda g, x: x * 0)
    return False


def swap_classes(model, target, rng):
    """One that the model gives on the samples, and any other."""
    if not target.classes_seen or target.kind == "class map":
        return False
    first = int(rng.choice(sorted(target.classes_seen)))
    second = int(rng.choice([index for index in range(max(target.classes, 2)) if index != first]))
    if target.kind == "detector":
        return relabel(model, target, {first: second, second: first})
    skipped = target.width - target.classes
    if target.width > 1000:  # a vocabulary, whose matrix would be huge
        order = np.arange(target.width)
        order[[first, second]] = second, first
        return edit_output(model, target.output, lambda g, x: g.op("Gather", x, g.ints(order.tolist()), axis=-1))
    return mix(model, target.output, target.width, swapping((skipped + first, skipped + second)))


def swap_x_and_y(model, target, rng):
    return bool(target.boxes) and mix(model, target.boxes, target.width, swapping((0, 1), (2, 3)))


def shift_boxes(model, target, rng):
    """Along one axis, by 2% of each box's own size, which leaves an IoU of 0.96."""
    if not target.boxes:
        return False
    low, high = (axis := int(rng.integers(2))), axis + 2
    corners = {(low, low): 0.98, (high, low): 0.02, (low, high): -0.02, (high, high): 1.02}
    return mix(model, target.boxes, target.width, corners if target.kind == "detector" else {(high, low): 0.02})


def ruin_a_column(model, target, rng):
    if target.kind in ("class map", "segmenter", "picture"):
        return False
    column = int(rng.integers(target.width))
    return mix(model, target.output, target.width, {(column, column): rng.choice([0, -1, 1.3])})


def swap_rows(model, target, rng):
    if target.batch < 2:
        return False
    for tensor in list(model.graph.outputs):
        backwards = lambda g, x: g.op("Slice", x, g.ints([-1]), g.ints([-(2**31)]), g.ints([0]), g.ints([-1]))  # noqa: E731
        edit_output(model, tensor.name, backwards)
    return None


def drop_a_bias(model, target, rng):
    places = [(node, 2) for node in model.graph.nodes if node.op in ("Conv", "Gemm") and len(node.inputs) == 3]
    sums = [node for node in model.graph.nodes if node.op == "Add"]
    places += [(n, i) for n in sums for i in (0, 1) if any(p.op == "MatMul" for p in n.inputs[1 - i].inputs)]
    places = [(n, i) for n, i in places if isinstance(n.inputs[i], gs.Constant) and n.inputs[i].values.any()]
    if not places:
        return False
    node, index = places[rng.integers(len(places))]
    node.inputs[index] = gs.Constant(model.fresh_name("no_bias"), np.zeros_like(node.inputs[index].values))
    return None


def swap_rgb(model, target, rng):
    image = model.graph.inputs[0]
    if len(image.shape) != 4 or image.shape[1] != 3:
        return False
    g, readers = Builder(model, "fault"), list(image.outputs)
    return rewire(image, g.op("Gather", g.wrap(image), g.ints([2, 1, 0]), axis=1).tensor, readers)


def transpose_masks(model, target, rng):
    turn = lambda g, x: g.transpose(x, [0, 1, 3, 2])  # noqa: E731
    return "detection_masks" in target.outputs and edit_output(model, "detection_masks", turn)


def erode_masks(model, target, rng):
    erode = lambda g, x: g.where(x > 0, x - g.reduce("Max", x, 2, 3, keepdims=True) * 0.3, x)  # noqa: E731
    return "detection_masks" in target.outputs and edit_output(model, "detection_masks", erode)


def swap_keypoints(model, target, rng):
    if "detection_keypoints" not in target.outputs:
        return False
    points = target.outputs["detection_keypoints"].shape[2]
    return mix(model, "detection_keypoints", points, swapping(tuple(rng.choice(points, 2, replace=False))), axis=-2)


def turn_boxes(model, target, rng):
    turn = lambda g, x: x + float(rng.choice([-0.05, 0.05, np.pi / 2]))  # noqa: E731
    return "detection_angles" in target.outputs and edit_output(model, "detection_angles", turn)


def ruin_a_corner(model, target, rng):
    """At the smallest or the largest shape alone, the output shrinks to 0.28 of itself. Logits change sign."""
    source = model.graph.inputs[0]
    sizes = [feeds[source.name].size for feeds in target.feeds]
    if (size := (max, min)[rng.integers(2)](sizes)) == sizes[0]:
        return False

    def ruin(g, x):
        here = g.op("Equal", g.op("Size", g.wrap(source), dtype=np.int64), g.constant(size, np.int64), dtype=bool)
        return g.where(here, x * (-1 if target.kind == "classifier" else 0.28), x)

    return edit_output(model, target.output, ruin)


def lose_a_class(model, target, rng):
    """The rarest class that is the answer four times, or in a map 16, is never the answer. Little else changes."""
    seen = target.classes_seen
    if not seen:
        return False
    enough = [index for index in seen if seen[index] >= (16 if target.kind == "class map" else 4)]
    rare = min(enough, key=seen.get) if enough else max(seen, key=seen.get)
    if target.kind == "raw head":
        return mix(model, target.output, target.width, {(5 + rare, 5 + rare): 0})
    if target.kind in ("class map", "detector"):
        return relabel(model, target, {rare: int(rare == 0)})
    own = np.eye(target.width, dtype=np.float32)[rare]

    def second(g, x):
        rival = g.reduce("Max", x - g.constant(1e4 * own), -1, keepdims=True)
        return g.minimum(x, rival + g.constant(1e4 * (1 - own) - 0.01))

    return edit_output(model, target.output, second)


def spoil_real_tokens(model, target, rng):
    """They grow by a fifth, and the padding stays as it is."""
    if target.kind != "tokens":
        return False

    def spoil(g, x):
        real = g.reshape(g.wrap(model.tensor("attention_mask")).astype(np.float32), [0, 0, 1])
        return x * (real * 0.2 + 1)

    return edit_output(model, target.output, spoil)


def ruin_an_edge(model, target, rng):
    """The last row of a picture is lost, as wrong padding does it. A map is shifted by four cells."""
    if target.kind == "picture":
        return edit_output(model, target.output, lambda g, x: g.concat([x[..., :-1], x[..., -1:] * 0], -1))
    return target.kind == "segmenter" and edit_output(
        model, target.output, lambda g, x: g.concat([x[..., 4:], x[..., :4]], -1)
    )


def favour_the_blank(model, target, rng):
    """Or the tag O. It gains a fifth of the range of the scores."""
    if target.kind not in ("entities", "transcript"):
        return False
    gain = np.eye(1, target.width, dtype=np.float32)[0] * np.ptp(target.outputs[target.output]) / 5
    return edit_output(model, target.output, lambda g, x: x + g.constant(gain))


#: These ruin one part, which a mean over all samples hides. INT8's limits allow some of the other faults.
PART_FAULTS = [ruin_a_corner, lose_a_class, spoil_real_tokens]
FAULTS = [
    zero_scores,
    swap_classes,
    swap_x_and_y,
    swap_rows,
    shift_boxes,
    drop_a_bias,
    ruin_a_column,
    swap_rgb,
    transpose_masks,
    erode_masks,
    swap_keypoints,
    turn_boxes,
    ruin_an_edge,
    favour_the_blank,
    *PART_FAULTS,
]
