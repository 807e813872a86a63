"""Whatever stands between the two products, a block is either declined or computes what it did."""

import random

import numpy as np
import pytest

from tests.graphs import parse, run
from tests.surgery.fusion.checks import SIZES, TARGETS, feeds_for, fuse

#: Queries, keys and heads all number 4, so that a mistaken axis still gives a valid shape.
FULL = ("B", 4, 4, 4)
GROUPINGS = ([-1, 4, 4], [-1, 2, 2, 4, 4], [-1, 16, 4], [-1, 4, 4, 4, 1], [-1, 2, 8], [-1, 8, 4, 2])
NUMBERS = {"c": 0.5, "minus": -2, "zero": 0, "low": np.finfo(np.float32).min, "never": -np.inf, "old": -1e4}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "full": np.int64([-1, 4, 4, 4]),
    "tril": np.tri(4, dtype=bool),
    "future": np.triu(np.full((4, 4), -np.inf, np.float32), 1),
}


def random_block(rng):
    inputs = ["float[B,4,4,4] q", f"float[{rng.choice(['B,4', 'B,1', '1,4'])},4,4] k", "float[B,4,4,4] v"]
    lines, weights = ["t0 = MatMul(q, k)"], dict(WEIGHTS)

    def emit(template):
        lines.append(f"t{len(lines)} = " + template.replace("$", f"t{len(lines) - 1}"))

    def operand(element, shape=FULL):
        sizes = [rng.choice([size, 1]) for size in shape][rng.randrange(len(shape)) :]
        inputs.append(f"{element}[{','.join(map(str, sizes))}] in{len(inputs)}")
        return f"in{len(inputs) - 1}"

    def regrouped():
        shape = rng.choice(GROUPINGS)
        weights[name := f"shape{len(lines)}"] = np.int64(shape)
        emit(f"Reshape($, {name})")
        emit(f"Add($, {operand('float', [1, *shape[1:]])})")
        emit("Reshape($, full)")

    def transposed():
        emit(f"Transpose<perm={[0, *rng.sample([1, 2, 3], 3)]}>($)")

    steps = [
        lambda: emit(f"{rng.choice(['Mul', 'Div'])}($, {rng.choice(['c', 'c', 'minus'])})"),
        lambda: emit(f"{rng.choice(['Add', 'Add', 'Sub', 'Mul'])}($, {operand('float')})"),
        lambda: emit(f"Where({operand('bool')}, $, {rng.choice(['low', 'never', 'old'])})"),
        lambda: emit(f"Where({operand('bool')}, {rng.choice(['low', 'never', 'old'])}, $)"),
        lambda: emit(rng.choice(["Where(tril, $, low)", "Where(tril, $, never)", "Add($, future)", "Max($, low)"])),
        regrouped,
        transposed,
    ]
    for step in rng.choices(steps, k=rng.randrange(5)):
        step()
    emit(f"Softmax<axis={rng.choice([3, 3, 3, 3, 2])}>($)")
    if rng.random() < 0.7:
        lines.append(f"t{len(lines)} = Where(bad, zero, t{len(lines) - 1}) bad = IsNaN(t{len(lines) - 1})")
    if rng.random() < 0.2:
        transposed()
    emit(rng.choice(["MatMul($, v)"] * 4 + ["MatMul(v, $)"]))
    return parse(f"g ({', '.join(inputs)}) => (float[B,4,4,4] t{len(lines) - 1}) {{ {' '.join(lines)} }}", **weights)


@pytest.mark.parametrize(
    "seeds", [[*range(60), 409], pytest.param(range(60, 1000), marks=pytest.mark.slow)], ids=["quick", "many"]
)
def test_no_block_comes_out_wrong(seeds):
    rewritten = 0
    for seed in seeds:
        model = random_block(random.Random(seed))
        outputs = [values for sizes in SIZES for values in run(model, **feeds_for(model, sizes)).values()]
        if all(np.isfinite(values).all() for values in outputs):
            print("seed", seed)
            rewritten += sum(len(fuse("fuse_attention", model, target)[1].rewrote) for target in TARGETS)
    assert rewritten > len(seeds) / 2
