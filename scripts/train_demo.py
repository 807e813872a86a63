"""Train the demo's detector on drawn shapes, and write it with its samples to `trt_pipeline/demo/`.

The model has YOLOv5's head and one transformer block, so the demo has real work for every kind of pass.
It needs torch, onnx and pillow, and takes a few minutes on one core:

    python scripts/train_demo.py
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn import functional as F

DEMO = Path(__file__).parents[1] / "trt_pipeline" / "demo"
CLASSES = ("circle", "square", "triangle")
SIZE, STRIDE = 128, 8
GRID = SIZE // STRIDE
ANCHORS = (22.0, 34.0, 50.0)
STEPS, BATCH = 2500, 16

#: Class, then centre x, centre y, width and height in pixels.
Shape = tuple[int, float, float, float, float]


def draw_scene(rng: np.random.Generator, count: int) -> tuple[Image.Image, list[Shape]]:
    """Up to `count` bright shapes, barely overlapping, on a dark gradient."""
    corners = rng.integers(0, 90, (2, 2, 3), dtype=np.uint8)
    image = Image.fromarray(corners).resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    shapes: list[Shape] = []
    for _ in range(count):
        kind, side = int(rng.integers(len(CLASSES))), int(rng.integers(18, 56))
        left, top = (int(value) for value in rng.integers(0, SIZE - side, 2))
        x, y, right, bottom = left + side / 2, top + side / 2, left + side - 1, top + side - 1
        if any(max(abs(x - other[1]), abs(y - other[2])) < 0.45 * (side + other[3]) for other in shapes):
            continue
        colour = tuple(int(value) for value in rng.permutation([rng.integers(190, 256), *rng.integers(60, 256, 2)]))
        if CLASSES[kind] == "triangle":
            draw.polygon([(left, bottom), (right, bottom), (x, top)], colour)
        else:
            (draw.ellipse if CLASSES[kind] == "circle" else draw.rectangle)((left, top, right, bottom), colour)
        shapes.append((kind, x, y, side, side))
    return image, shapes


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU())


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, features: Tensor) -> Tensor:
        side, head = GRID // 2, self.width // self.heads
        x = features.reshape(-1, self.width, side * side).transpose(1, 2)
        q, k, v = self.qkv(self.norm1(x)).reshape(-1, side * side, 3, self.heads, head).permute(2, 0, 3, 1, 4).unbind()
        attended = (q @ k.transpose(-1, -2) * head**-0.5).softmax(-1) @ v
        x = x + self.project(attended.transpose(1, 2).reshape(-1, side * side, self.width))
        x = x + self.mlp(self.norm2(x))
        return x.transpose(1, 2).reshape(-1, self.width, side, side)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 16, 2), conv(16, 24, 2), conv(24, 40, 2), conv(40, 40))
        self.coarse = nn.Sequential(conv(40, 64, 2), conv(64, 64), TransformerBlock(64, heads=2))
        self.head = nn.Sequential(conv(104, 48), nn.Conv2d(48, len(ANCHORS) * (5 + len(CLASSES)), 1))
        rows, columns = torch.meshgrid(torch.arange(GRID), torch.arange(GRID), indexing="ij")
        self.register_buffer("cells", torch.stack([columns, rows], -1).float())
        self.register_buffer("anchors", torch.tensor(ANCHORS).reshape(-1, 1, 1, 1))

    def logits(self, images: Tensor) -> Tensor:
        """`[B, anchor, row, column, 5 + C]`."""
        fine = self.fine(images)
        raw = self.head(torch.cat([fine, F.interpolate(self.coarse(fine), scale_factor=2.0)], 1))
        return raw.reshape(-1, len(ANCHORS), 5 + len(CLASSES), GRID, GRID).permute(0, 1, 3, 4, 2)

    def decode(self, logits: Tensor) -> Tensor:
        centre, size, scores = logits.sigmoid().split([2, 2, 1 + len(CLASSES)], -1)
        return torch.cat([(centre * 2 - 0.5 + self.cells) * STRIDE, (size * 2) ** 2 * self.anchors, scores], -1)

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.logits(images)).reshape(-1, len(ANCHORS) * GRID * GRID, 5 + len(CLASSES))


def assign(scenes: list[list[Shape]]) -> tuple[tuple[Tensor, ...], Tensor]:
    """The predictions that answer for each shape, and that shape. Several do, which gives NMS its work."""
    places, targets = [], []
    for slot, shapes in enumerate(scenes):
        for shape in shapes:
            _, x, y, side, _ = shape
            column, row = x / STRIDE, y / STRIDE
            cells = {(int(row + dy), int(column + dx)) for dy, dx in ((0, 0), (-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5))}
            anchors = [index for index, anchor in enumerate(ANCHORS) if 1 / 1.5 < side / anchor < 1.5]
            for anchor in anchors:
                places += [(slot, anchor, *cell) for cell in sorted(cells)]
                targets += [shape] * len(cells)
    return torch.tensor(places).unbind(1), torch.tensor(targets)


def loss(model: Detector, images: Tensor, scenes: list[list[Shape]]) -> Tensor:
    logits = model.logits(images)
    places, targets = assign(scenes)
    boxes, truth = model.decode(logits)[places][:, :4], targets[:, 1:]
    low = torch.maximum(boxes[:, :2] - boxes[:, 2:] / 2, truth[:, :2] - truth[:, 2:] / 2)
    high = torch.minimum(boxes[:, :2] + boxes[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2)
    shared = (high - low).clamp(min=0).prod(1)
    iou = shared / (boxes[:, 2:].prod(1) + truth[:, 2:].prod(1) - shared)
    objectness = torch.zeros(logits.shape[:-1]).index_put(places, iou.detach())
    classes = F.one_hot(targets[:, 0].long(), len(CLASSES)).float()
    return (
        2 * (1 - iou).mean()
        + 20 * F.binary_cross_entropy_with_logits(logits[..., 4], objectness)
        + F.binary_cross_entropy_with_logits(logits[places][:, 5:], classes)
    )


def train(rng: np.random.Generator) -> Detector:
    model = Detector()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS)
    for step in range(STEPS):
        images, scenes = zip(*(draw_scene(rng, int(rng.integers(1, 7))) for _ in range(BATCH)), strict=True)
        value = loss(model, torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255, list(scenes))
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {value.item():.3f}", flush=True)
    return model.eval()


def export(model: Detector, path: Path) -> None:
    """At opset 14, where LayerNorm and attention are both spelled out."""
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, SIZE, SIZE),),
        path,
        input_names=["images"],
        output_names=["predictions"],
        dynamic_axes={"images": {0: "batch"}, "predictions": {0: "batch"}},
        opset_version=14,
        dynamo=False,
    )
    proto = onnx.load(path)
    _, rows, channels = proto.graph.output[0].type.tensor_type.shape.dim  # the exporter leaves all three open
    rows.dim_value, channels.dim_value = len(ANCHORS) * GRID * GRID, 5 + len(CLASSES)
    onnx.helper.set_model_props(proto, {"names": str(dict(enumerate(CLASSES)))})
    onnx.save(proto, path)


def write_samples(rng: np.random.Generator, folder: Path) -> None:
    """Scenes that the model never saw, the last one empty, and what was drawn in each."""
    folder.mkdir(parents=True, exist_ok=True)
    drawn = {}
    for number, count in enumerate((5, 3, 6, 4, 2, 6, 4, 0)):
        image, shapes = draw_scene(rng, count)
        image.save(folder / f"scene{number}.png", optimize=True)
        drawn[f"scene{number}.png"] = [
            {"class": kind, "box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]}
            for kind, x, y, width, height in shapes
        ]
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(shapes)}" for name, shapes in drawn.items())
    (folder / "drawn.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    write_samples(np.random.default_rng(1), DEMO / "samples")
    export(train(np.random.default_rng(0)), DEMO / "shapes.onnx")
