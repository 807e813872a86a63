"""An original model with its samples, and its answers from ONNX Runtime alone. Nothing here uses the product."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import tokenizers
from PIL import Image, ImageOps
from scipy.special import softmax


class Subject:
    def __init__(self, model, samples):
        self.model, self.samples = model, samples
        self._session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(self, *feeds):
        names = [tensor.name for tensor in self._session.get_inputs()]
        return self._session.run(None, dict(zip(names, feeds, strict=True)))[0][0]


class PhotoSubject(Subject):
    """`samples` is a folder of photos that all have the aspect ratio `shape`."""

    shape = 1, 1

    def __init__(self, model, photos, folder):
        super().__init__(model, folder)
        self.side = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
        self.width = self.side * 3 // 4  # smaller than the input, so that boxes must be scaled back
        folder.mkdir()
        for photo in photos:
            size = self.width, self.width * self.shape[1] // self.shape[0]
            ImageOps.fit(Image.open(photo).convert("RGB"), size).save(folder / f"{photo.stem}.png")

    def output_for(self, result):
        square = ImageOps.pad(Image.open(result["file"]), (self.side,) * 2, Image.Resampling.BILINEAR, (114,) * 3)
        return self.run(np.float32(square).transpose(2, 0, 1)[None] / 255)


class Classifier(PhotoSubject):
    def agrees(self, result, layout):
        """`None` if the result is only plain tensors."""
        if "classes" not in result:
            return None
        expected = softmax(self.output_for(result))
        close = all(abs(entry["score"] - expected[entry["class"]]) < 0.02 for entry in result["classes"])
        return close and expected.max() - expected[result["classes"][0]["class"]] < 0.02


class Detector(PhotoSubject):
    shape = 2, 1

    def agrees(self, result, layout):
        if "detections" not in result:
            return None
        table = self.output_for(result)
        scores = table[:, 5:] * table[:, 4:5]
        corners = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2])
        boxes = (corners - [0, self.side // 4] * 2) * self.width / self.side
        rows = np.flatnonzero(scores.max(axis=1) > 0.2)
        candidates = [Box(scores[row].max(), scores[row].argmax(), boxes[row]) for row in rows]
        found = [Box(entry["score"], entry["class"], np.array(entry["box"])) for entry in result["detections"]]
        expected = _suppressed(candidates)
        if len(found) > len(expected) + 1 and not layout.back.lists_duplicates:
            return False
        # Rounding may keep another of an object's near-equal boxes, so each answer is traced to the model's own box.
        sources = [[box for box in candidates if self._is_given_as(box, one)] for one in found]
        kept = [box for boxes in sources for box in boxes]
        return all(sources) and all(any(box.overlaps(one) for one in kept) for box in expected if box.score > 0.4)

    def _is_given_as(self, box, answer):
        clipped = box.corners.clip(0, [self.width, self.width // 2] * 2)
        is_near = np.abs(clipped - answer.corners).max() < self.width / 200
        return is_near and box.label == answer.label and abs(box.score - answer.score) < 0.02


class Box(NamedTuple):
    score: float
    label: int
    corners: np.ndarray

    def overlaps(self, other):
        first, second = self.corners, other.corners
        shared = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
        union = np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - shared
        return self.label == other.label and shared > 0.45 * union


def _suppressed(boxes):
    kept = []
    for box in sorted(boxes, key=lambda box: -box.score):
        if not any(map(box.overlaps, kept)):
            kept.append(box)
    return kept


class Encoder(Subject):
    """`samples` is a file of sentences."""

    def __init__(self, model, samples, tokenizer):
        super().__init__(model, samples)
        self.tokenizer = tokenizer
        whole = json.loads(Path(tokenizer).read_text()) | {"padding": None, "truncation": None}
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(whole))

    def agrees(self, result, layout):
        ids = np.int64([self._tokenizer.encode(result["text"]).ids])
        tokens = self.run(ids, np.ones_like(ids), np.zeros_like(ids))
        mean = tokens.mean(axis=0)
        expected = {"an embedding": mean / np.linalg.norm(mean), "tokens": tokens, "tokens transposed": tokens.T}
        expected = expected[layout.back.name]
        found = np.array(result["embedding"] if "embedding" in result else next(iter(result["outputs"].values())))
        return found.shape == expected.shape and np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
