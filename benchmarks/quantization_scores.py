"""Scoring a graph on labelled data, with none of the product's own measures."""

from __future__ import annotations

import contextlib
import csv
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Array, Tensors

SIDE, LENGTH = 640, 64
_NMS = """<ir_version: 8, opset_import: ["": 17]> nms (float[1,N,4] boxes, float[1,C,N] scores) => (int64[K,3] kept)
<int64 most = {300}, float iou = {0.6}, float least = {0.001}>
{ kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou, least) }"""


def logits(model: Model, samples: SampleSet, shapes: dict[str, tuple[int, ...]]) -> Array:
    session, found = Session(model, threads=1), {}
    for rows, feeds in _batches(samples, shapes):
        [values] = session.run(feeds).values()
        found.update(zip(rows, values, strict=True))
    return np.array([found[row] for row in range(len(samples))], np.float32)


def _batches(samples: SampleSet, shapes: dict[str, tuple[int, ...]]) -> Iterator[tuple[list[int], Tensors]]:
    """Sentences of like length go together, with no more padding than they need."""

    def read(start: int, count: int) -> Tensors:
        return samples.batch({name: (count, *shape[1:]) for name, shape in shapes.items()}, start)

    if "attention_mask" not in shapes:
        for start in range(0, len(samples), 8):
            rows = list(range(len(samples))[start : start + 8])
            yield rows, read(start, len(rows))
        return
    feeds = read(0, len(samples))
    lengths = feeds["attention_mask"].sum(axis=1)
    for chosen in np.array_split(np.argsort(lengths), 24):
        yield chosen.tolist(), {name: values[chosen, : lengths[chosen].max()] for name, values in feeds.items()}


def imagenet_labels(data: Path, samples: SampleSet) -> Array:
    classes = [line.split()[0] for line in (data / "imagenet/classes.txt").read_text().splitlines()]
    return np.array([classes.index(Path(name).parts[0]) for name in samples.labels(0, len(samples))])


def sst2_labels(data: Path) -> Array:
    with (data / "sst2/dev.tsv").open() as file:
        return np.array([int(row["label"]) for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)])


def coco_map(model: Model, samples: SampleSet, data: Path) -> float:
    """Of a raw YOLOv5 head, at score 0.001 and IoU 0.6, with every class of a box and 300 detections."""
    session = Session(model, threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    nms = onnxruntime.InferenceSession(onnx.parser.parse_model(_NMS).SerializeToString(), options)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(data / "coco128/annotations/instances_train2017.json")
        photos, categories, results = (
            {photo["file_name"]: photo for photo in truth.imgs.values()},
            sorted(truth.cats),
            [],
        )
        for index, name in enumerate(samples.labels(0, len(samples))):
            [[head]] = session.run(samples.batch({"images": (1, 3, SIDE, SIDE)}, index)).values()
            head = head[head[:, 4] > 0.001].astype(np.float32)
            scores = (head[:, 5:] * head[:, 4:5]).T
            _, classes, rows = nms.run(None, {"boxes": head[None, :, :4], "scores": scores[None]})[0].T
            photo = photos[Path(name).name]
            size = np.array([photo["width"], photo["height"]])
            fitted = np.round(size * SIDE / size.max())
            for best in np.argsort(-scores[classes, rows])[:300]:
                centre, sides = head[rows[best], :2] - (SIDE - fitted) // 2, head[rows[best], 2:4]
                low, high = (np.clip((centre + sign * sides / 2) * size / fitted, 0, size) for sign in (-1, 1))
                found = {"category_id": categories[classes[best]], "score": float(scores[classes[best], rows[best]])}
                results.append({"image_id": photo["id"], "bbox": [*low, *(high - low)], **found})
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0])
