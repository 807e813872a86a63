import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from trt_pipeline.tasks.detection.average_precision import AveragePrecision


def scenes(count, seed):
    """Labels and results for each photo, with crowds, misses, false alarms and empty photos."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        boxes = rng.uniform(10, 60, (rng.integers(5), 4))
        labels = [
            {
                "bbox": list(b),
                "area": b[2] * b[3],
                "category_id": int(rng.integers(3)),
                "iscrowd": int(rng.random() < 0.2),
            }
            for b in boxes
        ]
        guesses = [(one["bbox"] + rng.normal(0, 2, 4), one["category_id"]) for one in labels * 2 if rng.random() < 0.7]
        guesses += [(rng.uniform(10, 60, 4), int(rng.integers(4))) for _ in range(rng.integers(3))]
        yield (
            labels,
            [{"bbox": list(b), "area": b[2] * b[3], "category_id": c, "score": rng.random()} for b, c in guesses],
        )


def by_pycocotools(photos):
    """All at once, as its users do."""
    labels, results = (
        [{**one, "image_id": n} for n, photo in enumerate(photos) for one in photo[side]] for side in (0, 1)
    )
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(photos))],
            "annotations": [one | {"id": n} for n, one in enumerate(labels, 1)],
            "categories": [{"id": n} for n in range(4)],
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[:2]


@pytest.mark.parametrize("seed", range(3))
def test_streaming_and_resampling_equal_pycocotools(seed):
    photos, scores = list(scenes(25, seed)), AveragePrecision("bbox")
    for labels, results in photos:
        scores.add(labels, results, (128, 128))
    table = np.mean(list(scores.by_class().values()), axis=0)
    assert [table.mean(), table[0]] == pytest.approx(by_pycocotools(photos), abs=1e-9)

    counts = np.random.default_rng(seed).integers(3, size=(2, 25)).astype(np.uint8)
    repeated = [[photo for photo, count in zip(photos, row, strict=True) for _ in range(count)] for row in counts]
    assert scores.resampled(counts) == pytest.approx([by_pycocotools(one)[0] for one in repeated], abs=5e-4)
