"""A DETR bundle's detections against transformers' own model and post-processing, on the same pixels.

    python -m benchmarks.detr BUNDLE PHOTOS --python VENV/bin/python

BUNDLE comes from configs/detr.yaml. transformers keeps each query's best class, which is the same as letting every
class compete at a score threshold of 0.5 or more.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.image.files import list_images, read_image
from trt_pipeline.oracle.session import Session
from trt_pipeline.pipeline.job import graph_path
from trt_pipeline.tasks.detection.detections import split_by_image

PEER = """
import sys, numpy as np, torch, transformers
name, threshold, folder = sys.argv[1:]
model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
processor = transformers.AutoImageProcessor.from_pretrained(name)
found = []
for pixels in torch.tensor(np.load(f"{folder}/pixels.npy")):
    with torch.no_grad():
        (each,) = processor.post_process_object_detection(model(pixels), float(threshold), [pixels.shape[2:]])
    found.append(np.column_stack([each["boxes"], each["scores"], each["labels"]]))
np.savez(f"{folder}/found.npz", *found)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--python", required=True, help="an interpreter that has transformers")
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    arguments = parser.parse_args()
    manifest = open_bundle(arguments.bundle).manifest
    assert manifest.check and manifest.check.criteria.detections
    layout = manifest.check.criteria.detections
    ((name, plan),) = manifest.preprocessing.items()
    shape = (1, *manifest.check.trials[0].shapes[name][1:])
    pixels = np.stack([plan.apply(read_image(path), shape)[0][None] for path in list_images(arguments.photos)])

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/pixels.npy", pixels.astype(np.float32))
        command = [arguments.python, "-c", PEER, arguments.model, str(layout.score_threshold), folder]
        subprocess.run(command, check=True)
        expected = list(np.load(f"{folder}/found.npz").values())

    print("| Graph | transformers | Ours | Other class | Box error, px | Score error |\n|---|---|---|---|---|---|")
    for stage in ("surgery", "precision"):
        session = Session(load_model(graph_path(arguments.bundle, stage)))
        count, errors = 0, []
        for image, rows in zip(pixels, expected, strict=True):
            (ours,) = split_by_image(session.run({name: image.astype(np.float32)}), layout)
            table, count = np.column_stack([ours.boxes, ours.scores, ours.classes]), count + len(ours)
            errors += [np.abs(table - row)[np.abs(table - row).sum(axis=1).argmin()] for row in rows]
        worst = np.array(errors)
        print(
            f"| {stage} | {len(worst)} | {count} | {np.count_nonzero(worst[:, 5])} | {worst[:, :4].max():.2g} | "
            f"{worst[:, 4].max():.2g} |"
        )


if __name__ == "__main__":
    main()
