"""Seeded random graphs at fixed shapes, with the clutter that exporters leave."""

import math

import numpy as np

from tests.graphs import parse

FUNCTION = '<domain: "local", opset_import: ["": {}]> Soften (p) => (q) {{ s = Sigmoid(p) q = Mul(p, s) }}'


class RandomGraph:
    """Each step reads a recent tensor, so graphs are deep, and sometimes an old one, so they branch.

    A `separable` graph keeps its samples apart along the first axis of every tensor. Others often mix them.
    """

    def __init__(self, seed, batch=1, opaque=True, separable=False):
        self.rng, self.first = np.random.default_rng(seed), int(separable)
        self.opset = self.pick([13, 17, 18])
        self.input_shape = (batch, 3, 4, self.pick([2, 4]))
        self.shapes, self.lines, self.weights = {"x": self.input_shape}, [], {}
        steps = [self.unary, self.idle, self.scale, self.join, self.reshape, self.reshape, self.transpose, self.reduce]
        steps += [self.softmax, self.concat, self.cut, self.matmul, self.gather, self.expand, self.norm, self.attend]
        steps += [self.branch, self.call] if opaque else []
        self.last = "x"
        for _ in range(self.rng.integers(3, 10)):
            source = self.last if self.rng.random() < 0.85 else self.pick(list(self.shapes))
            self.last = self.pick(steps)(source, self.shapes[source])

    def model(self, outputs=None):
        outputs = outputs or f"float{list(self.shapes[self.last])} {self.last}"
        text = f"g (float{list(self.input_shape)} x) => ({outputs}) {{ {' '.join(self.lines)} }}"
        return parse(text + FUNCTION.format(self.opset) * ("Soften" in text), self.opset, **self.weights)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, shape):
        """Seldom the first, which most often holds the batch."""
        return 0 if len(shape) == 1 or self.rng.random() < 0.1 - self.first else int(self.rng.integers(1, len(shape)))

    def constant(self, values):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(values)
        return name

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def noise(self, *shape):
        return self.constant(np.float32(self.rng.standard_normal(shape)))

    def node(self, call, shape=None):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {call}")
        if shape is not None:
            self.shapes[name] = tuple(int(size) for size in shape)
        return name

    def mean(self, x, axis, keep=1):
        if self.opset < 18:
            return f"ReduceMean<axes=[{axis}], keepdims={keep}>({x})"
        return f"ReduceMean<keepdims={keep}>({x}, {self.ints(axis)})"

    def unary(self, x, shape):
        return self.node(f"{self.pick(['Tanh', 'Neg', 'Sin', 'Abs'])}({x})", shape)

    def idle(self, x, shape):
        return self.node(f"{self.pick(['Identity', 'Cast<to=1>', 'Dropout'])}({x})", shape)

    def scale(self, x, shape):
        sizes = [size if self.rng.random() < 0.5 else 1 for size in shape][self.rng.integers(self.first, len(shape)) :]
        operands = [x, self.node(f"Neg({self.noise(*sizes)})")][:: self.pick([1, -1])]
        return self.node(f"{self.pick(['Add', 'Mul', 'Sub'])}({', '.join(operands)})", shape)

    def join(self, x, shape):
        other = self.pick([name for name, own in self.shapes.items() if own == shape])
        return self.node(f"Add({x}, {other})", shape)

    def reshape(self, x, shape):
        sizes, left = [], math.prod(shape)
        if self.rng.random() < 0.6 + self.first:
            sizes, left = [shape[0]], left // shape[0]
        for _ in range(self.rng.integers(3)):
            sizes.append(self.pick([size for size in range(1, 7) if left % size == 0]))
            left //= sizes[-1]
        sizes.append(left)
        written = list(sizes)
        if self.rng.random() < 0.4:
            written[self.rng.integers(len(sizes))] = -1
        if sizes[0] != shape[0] or len(sizes) == 1 or self.rng.random() < 0.5:
            return self.node(f"Reshape({x}, {self.ints(*written)})", sizes)
        first = (
            self.ints(0)
            if self.rng.random() < 0.5
            else self.node(f"Gather({self.node(f'Shape({x})')}, {self.ints(0)})")
        )
        return self.node(f"Reshape({x}, {self.node(f'Concat<axis=0>({first}, {self.ints(*written[1:])})')})", sizes)

    def transpose(self, x, shape):
        order = [*range(self.first), *(self.rng.permutation(len(shape) - self.first) + self.first).tolist()]
        return self.node(f"Transpose<perm={order}>({x})", [shape[axis] for axis in order])

    def reduce(self, x, shape):
        axis, keep = self.axis(shape), self.pick([0, 1]) if len(shape) > 1 + self.first else 1
        return self.node(self.mean(x, axis, keep), [*shape[:axis], *[1] * keep, *shape[axis + 1 :]])

    def softmax(self, x, shape):
        return self.node(f"Softmax<axis={self.axis(shape) - len(shape)}>({x})", shape)

    def concat(self, x, shape):
        axis = self.axis(shape)
        token = self.noise(*[size if own == len(shape) - 1 and own != axis else 1 for own, size in enumerate(shape)])
        extra = self.node(f"Expand({token}, {self.ints(*_resized(shape, axis, 1))})")
        return self.node(f"Concat<axis={axis}>({extra}, {x})", _resized(shape, axis, shape[axis] + 1))

    def cut(self, x, shape):
        axis = self.axis(shape)
        end = int(self.rng.integers(1, shape[axis] + 1))
        call = f"Slice({x}, {self.ints(0)}, {self.ints(end)}, {self.ints(axis)})"
        return self.node(call, _resized(shape, axis, end))

    def matmul(self, x, shape):
        return self.node(f"MatMul({x}, {self.noise(shape[-1], 3)})", [*shape[:-1], 3])

    def gather(self, x, shape):
        axis = self.axis(shape)
        rows = self.rng.integers(-shape[axis], shape[axis], 2)
        return self.node(f"Gather<axis={axis}>({x}, {self.ints(*rows)})", _resized(shape, axis, 2))

    def expand(self, x, shape):
        axis = int(self.rng.integers(self.first, len(shape) + 1))
        sizes = [*shape[:axis], 2, *shape[axis:]]
        return self.node(f"Expand({self.node(f'Unsqueeze({x}, {self.ints(axis)})')}, {self.ints(*sizes)})", sizes)

    def norm(self, x, shape, axis=None):
        axis = axis or (-1 if self.rng.random() < 0.8 else self.axis(shape))
        centred = self.node(f"Sub({x}, {self.node(self.mean(x, axis))})", shape)
        variance = self.node(self.mean(self.node(f"Mul({centred}, {centred})"), axis))
        deviation = self.node(f"Sqrt({self.node(f'Add({variance}, {self.constant(np.float32(0.01))})')})")
        return self.node(f"Mul({self.node(f'Div({centred}, {deviation})')}, {self.noise(shape[-1])})", shape)

    def attend(self, x, shape):
        if len(shape) < 3:
            return self.unary(x, shape)
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        keys, values = self.node(f"Tanh({x})"), self.node(f"Sin({x})")
        raw = self.node(f"MatMul({x}, {self.node(f'Transpose<perm={order}>({keys})')})")
        scaled = self.node(f"Mul({raw}, {self.constant(np.float32(0.25))})")
        weights = self.node(f"Softmax<axis=-1>({scaled})", [*shape[:-1], shape[-2]])
        return self.node(f"MatMul({weights}, {values})", shape)

    def branch(self, x, shape):
        n, result = len(self.lines), f"float[{','.join('?' * len(shape))}]"
        return self.node(
            f"""If({self.constant(self.rng.random() < 0.5)}) <
            then_branch = a{n} () => ({result} p{n}) {{ i{n} = Identity({x}) p{n} = Cos(i{n}) }},
            else_branch = b{n} () => ({result} q{n}) {{ q{n} = Neg({x}) }}>""",
            shape,
        )

    def call(self, x, shape):
        return self.node(f"local.Soften({x})", shape)


def _resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]
