import numpy as np
import pytest

from tests.surgery.optimize.nets import Net, optimize


def c2f(n, x, cut):
    left, right = cut(n.silu(n.conv(x, 32)))
    return n.conv(n.concat([left, right, right + n.silu(n.conv(right, 16, (3, 3)))], 1), 32)


def chunk(x):
    """As TorchScript writes it for dynamic shapes."""
    g = x.builder
    half = (g.size(x, 1) + 1) / 2
    return [g.op("Slice", x, start, end, g.ints([1])) for start, end in ((g.ints([0]), half), (half, half * 2))]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("cut", [lambda x: x.builder.split(x, [16, 16], -3), lambda x: (x[:, :16], x[:, -16:]), chunk])
def test_each_part_gets_its_own_convolution(cut, opset):
    n = Net("B", 16, "H", "W", opset=opset)
    result = optimize(n.giving(c2f(n, n.x, cut)))
    assert (result.count("Conv"), result.count("Split", "Slice", "Shape")) == (4, 0)


def test_constants_for_each_channel_are_cut_too():
    n = Net("B", 4, "H", "W")
    x = n.op("PRelu", n.batch_norm(n.conv(n.x, 12, (3, 3), bias=False)) * n.weights(12, 1, 1), n.weights(12, 1, 1))
    first, _, last = n.split(x, [2, 6, 4], 1)
    result = optimize(n.giving(first, last))
    assert sorted(len(node.inputs[1].values) for node in result.model.graph.nodes if node.op == "Conv") == [2, 4]


def test_heads_are_cut_through_a_reshape():
    n = Net("B", 8, "H", "W")
    result = optimize(n.giving(*n.split(n.reshape(n.conv(n.x, 32), [0, 2, 16, -1]), [4, 4, 8], 2)))
    assert (result.count("Conv"), result.count("Split")) == (3, 0)


def test_a_shape_that_is_still_needed_is_right():
    n = Net("B", 4, "H", "W")
    x = n.op("Relu", n.conv(n.x, 8, (3, 3)))
    result = optimize(n.giving(x[:, :4], x[:, 4:], n.shape(x).astype(np.float32)))
    assert result.count("Conv") == 2


def needed_whole(n):
    x = n.op("Relu", n.conv(n.x, 8))
    return *n.split(x, [4, 4], 1), n.op("Neg", x)


def shared_before_the_activation(n):
    x = n.conv(n.x, 8)
    return *n.split(n.op("Relu", x), [4, 4], 1), n.op("Neg", x)


def overlapping(n):
    x = n.conv(n.x, 8)
    return x[:, :6], x[:, 2:]


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        (needed_whole, "is also used by Neg"),
        (overlapping, "overlap"),
        (lambda n: n.split(n.conv(n.x, 4, strides=[2, 2]), [1] * 4, 1), "would move more"),
        (shared_before_the_activation, ""),
        (lambda n: n.split(n.conv(n.x, 8), [4, 4], 2), ""),
        (lambda n: n.split(n.conv(n.x, 8, group=2), [4, 4], 1), ""),
        (lambda n: n.split(n.conv(n.x, 8) * n.x, [4, 4], 1), ""),
        (lambda n: n.split(n.op("Softmax", n.conv(n.x, 8), axis=1), [4, 4], 1), ""),
    ],
)
def test_declines(outputs, reason):
    n = Net("B", 8, 8, 8)
    result = optimize(n.giving(*outputs(n)))
    assert not result.record.rewrote and reason in result.reasons


def test_the_builder_copies_less(tmp_path):
    n = Net(2, 32, 40, 40)
    plain, split = optimize(n.giving(c2f(n, n.x, lambda x: n.split(x, [16, 16], 1)))).totals(tmp_path)
    assert split.copies < plain.copies and split.bytes_moved < plain.bytes_moved
