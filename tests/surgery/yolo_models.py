"""Small YOLOs with real heads: one strided convolution for each level, then the family's decode."""

import numpy as np

from tests.graphs import parse
from trt_pipeline.graph.builder import Builder

STRIDES = (8, 16)
ANCHORS = np.array([[[10, 13], [16, 30], [33.25, 23]], [[30, 61], [62, 45], [59, 119.5]]], np.float32)


class Sketch:
    def __init__(self, size, opset):
        shape = f"B,3,{size}"
        self.model = parse(f"g (float[{shape}] images) => (float[{shape}] y) {{ y = Identity(images) }}", opset)
        self.g, self.rng = Builder(self.model, "net"), np.random.default_rng(0)

    def conv(self, channels, stride):
        g = self.g
        weights = self.rng.normal(size=(channels, 3, stride, stride)) / stride
        bias = self.rng.normal(-1, 0.3, channels)
        constants = (g.constant(values, np.float32) for values in (weights, bias))
        return g.op("Conv", g.wrap(self.model.graph.inputs[0]), *constants, strides=[stride] * 2)

    def cells(self, level):
        """`[2,H*W]`: columns and rows."""
        g, height, width = self.g, self.g.size(level, 2), self.g.size(level, 3)
        axes = g.arange(width), g.unsqueeze(g.arange(height), 1)
        return g.concat([g.reshape(g.expand(each, [height, width]), [1, -1]) for each in axes], 0).astype(np.float32)

    def finish(self, head, shape, masks=0, **metadata):
        outputs = [self.g.output(head, "head", shape)]
        if masks:
            outputs.append(self.g.output(self.conv(masks, 4), "protos", ["B", masks, None, None]))
        self.model.graph.outputs = outputs
        self.model.tidy()
        for key, value in metadata.items():
            self.model.header.metadata_props.add(key=key, value=str(value))
        return self.model


def v5(size="32,48", classes=3, masks=0, opset=17, strides=STRIDES, spelling=None, **metadata):
    """`spelling` gives centres and sizes from their sigmoids, the cells, the stride and the anchors."""
    net, width, levels = Sketch(size, opset), 5 + classes + masks, []
    g = net.g
    for stride, anchors in zip(strides, ANCHORS, strict=True):
        logits = net.conv(3 * width, stride)
        rows = g.transpose(g.reshape(logits, [0, 3, width, -1]), [0, 1, 3, 2])
        shift, scale, scores = g.split(g.op("Sigmoid", rows[..., : 5 + classes]), [2, 2, 1 + classes], 3)
        box = (spelling or _v5_box)(shift, scale, g.transpose(net.cells(logits), [1, 0]), stride, anchors[:, None])
        parts = [*box, scores, rows[..., 5 + classes :]] if masks else [*box, scores]
        levels.append(g.reshape(g.concat(parts, 3), [0, -1, width]))
    return net.finish(g.concat(levels, 1), ["B", "N", width], masks, **metadata)


def _v5_box(shift, scale, cells, stride, anchors):
    return (shift * 2 - 0.5 + cells) * stride, scale * scale * (4 * anchors)


def v8(size="32,48", classes=3, bins=4, extras=0, masks=0, opset=17, **metadata):
    """`extras` channels of raw values follow the scores, and `masks` is the number of prototypes."""
    net, levels = Sketch(size, opset), []
    g = net.g
    for stride in STRIDES:
        logits = net.conv(4 * bins, stride)
        distances = g.reshape(logits, [0, 4, -1])
        if bins > 1:
            shares = g.op("Softmax", g.transpose(g.reshape(logits, [0, 4, bins, -1]), [0, 2, 1, 3]), axis=1)
            ramp = g.constant(np.arange(bins).reshape(1, -1, 1, 1), np.float32)
            distances = g.squeeze(g.op("Conv", shares, ramp), 1)
        before, after = g.split(distances, [2, 2], 1)
        low, high = net.cells(logits) + 0.5 - before, net.cells(logits) + 0.5 + after
        scores = g.op("Sigmoid", g.reshape(net.conv(classes, stride), [0, classes, -1]))
        levels.append([g.concat([(low + high) / 2, high - low], 1) * stride, scores])
        if extras:
            levels[-1].append(g.reshape(net.conv(extras, stride), [0, extras, -1]))
    head = g.concat([g.concat(part, 2) for part in zip(*levels, strict=True)], 1)
    return net.finish(head, ["B", 4 + classes + extras, "N"], masks, **metadata)


def images(batch=2, height=32, width=48):
    return np.random.default_rng(1).normal(size=(batch, 3, height, width)).astype(np.float32)
