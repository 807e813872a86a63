import numpy as np
import pytest

from tests.graphs import ops
from tests.surgery.optimize.nets import Net, optimize


def repvgg_block(n, x, channels=16):
    return n.op("Relu", n.batch_norm(n.conv(x, channels, (3, 3))) + n.batch_norm(n.conv(x, channels)) + n.batch_norm(x))


def test_a_repvgg_block_is_one_convolution():
    n = Net("B", 16, "H", "W")
    assert ops(optimize(n.giving(repvgg_block(n, n.x))).model) == ["Conv", "Relu"]


def test_a_token_mixer_with_a_difference_and_a_layer_scale():
    n = Net("B", 8, "H", "W")
    mixer = n.conv(n.x, 8, (3, 3), group=8) + n.conv(n.x, 8, group=8) + n.batch_norm(n.x)
    [conv] = optimize(n.giving(n.x + (mixer - n.batch_norm(n.x)) * n.weights(8, 1, 1))).model.graph.nodes
    assert conv.inputs[1].shape == (8, 1, 3, 3)


@pytest.mark.parametrize(
    "branches",
    [
        [{"kernel": (7, 7), "strides": [2, 2], "group": 4}, {"kernel": (3, 3), "strides": [2, 2], "group": 4}],
        [{"kernel": (3, 3), "group": 2}, {"kernel": (3, 3), "group": 8, "bias": False}],
        [{"kernel": (1, 3)}, {"kernel": (3, 1)}],
        [{"kernel": (5, 5)}, {"kernel": (3, 3), "dilations": [2, 2]}],
        [{"kernel": (3, 3), "dilations": [2, 2]}, {}],
        [{"kernel": (2, 2), "pads": [0, 0, 1, 1]}, {"kernel": (3, 3)}],
        [{"kernel": (4, 4), "auto_pad": "SAME_UPPER"}, {"kernel": (2, 2), "auto_pad": "SAME_LOWER"}],
    ],
)
def test_groups_and_kernels_mix(branches):
    n = Net("B", 8, "H", "W")
    first, second = (n.conv(n.x, 8, **branch) for branch in branches)
    assert ops(optimize(n.giving((first + second) / 3 - 0.5)).model) == ["Conv"]


@pytest.mark.parametrize("extent", [("L",), (4, 5, 6)])
def test_one_and_three_dimensions(extent):
    n = Net("B", 4, *extent)
    assert ops(optimize(n.giving(n.conv(n.x, 4, (3,) * len(extent)) + n.x)).model) == ["Conv"]


def test_other_terms_of_the_sum_stay():
    n = Net("B", 8, "H", "W")
    other = n.batch_norm(n.input("other", "B", 8, "H", "W"))
    result = optimize(n.giving(other + n.conv(n.x, 8, (3, 3)) + n.input("map", "B", 1, "H", "W") + n.conv(n.x, 8)))
    assert result.count("Conv") == 1 and result.count("BatchNormalization") == 0


def shared(n):
    branch = n.conv(n.x, 8)
    return n.conv(n.x, 8, (3, 3)) + branch, n.op("Relu", branch)


@pytest.mark.parametrize(
    "outputs",
    [
        shared,
        lambda n: [n.conv(n.x, 8, (3, 3)) + n.op("Relu", n.conv(n.x, 8))],
        lambda n: [n.conv(n.x, 8, (3, 3)) + n.conv(n.x, 1)],
        lambda n: [n.conv(n.x, 8, (3, 3)) + n.conv(n.x, 8) * n.weights(8)],
        # The same size here, but not for every input.
        lambda n: [n.conv(n.x, 8, (5, 5), pads=[0] * 4) + n.conv(n.x, 8, strides=[2, 2])],
        lambda n: [n.conv(n.x, 8, (3, 3), strides=[2, 2], pads=[0, 0, 1, 1]) + n.conv(n.x, 8, strides=[2, 2])],
        # As one kernel, these would be mostly zeros.
        lambda n: [n.conv(n.x, 8, (3, 3)) + n.conv(n.x, 8, (3, 3), dilations=[3, 3])],
        lambda n: [n.conv(n.x, 8, (7, 7), group=8) + n.conv(n.x, 8)],
        lambda n: [n.batch_norm(n.conv(n.x, 8, (3, 3)))],
    ],
)
def test_what_is_not_a_sum_of_like_branches_stays(outputs):
    n = Net("B", 8, 8, 8)
    result = optimize(n.giving(*outputs(n)))
    assert not result.record.rewrote and ops(result.model) == ops(result.original)


def test_weights_that_fp16_could_not_hold_are_declined():
    n = Net("B", 8, 8, 8)
    result = optimize(n.giving(n.op("Relu", (n.conv(n.x, 8, (3, 3)) + n.conv(n.x, 8)) * 1e-7)))
    assert "too small or too large for FP16" in result.reasons
    assert ops(result.model) == ["Conv", "Mul", "Relu"]


@pytest.mark.parametrize("seed", range(25))
def test_random_branches(seed):
    n = Net("B", 12, "H", "W", seed=seed)
    strides, growth = n.rng.integers(1, 3, 2).tolist(), n.rng.integers(0, 2, 2)
    total = n.x if strides == [1, 1] and not growth.any() else None
    for _ in range(3):
        kernel, dilations = n.rng.integers(1, 4, 2), n.rng.choice([1, 1, 2], 2)
        padding = (kernel - 1) * dilations + growth
        before = n.rng.integers(0, padding + 1)
        attrs = {"strides": strides, "dilations": dilations.tolist(), "pads": np.r_[before, padding - before].tolist()}
        branch = n.conv(n.x, 12, kernel.tolist(), group=int(n.rng.choice([1, 1, 2, 3, 12])), **attrs)
        total = branch if total is None else n.batch_norm(total) - branch * n.weights(1, 12, 1, 1)
    optimize(n.giving(total))


def test_the_builder_has_less_to_do(tmp_path):
    n = Net(2, 16, 32, 32)
    plain, merged = optimize(n.giving(repvgg_block(n, repvgg_block(n, n.x)))).totals(tmp_path)
    assert merged.kernels < plain.kernels and merged.bytes_moved < 0.75 * plain.bytes_moved
