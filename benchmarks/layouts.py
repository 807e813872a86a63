"""Rewires three trained models into other layouts, and takes each through `init`, `run` and `infer`.

    python -m benchmarks.layouts YOLOV5N.onnx PHOTOS SENTENCES.txt [--only TEXT]

PHOTOS should show COCO's objects. ResNet-18 is exported from timm, which needs `TRT_PIPELINE_TORCH_PYTHON`, and
all-MiniLM-L6-v2 is downloaded. The answers are compared with the original's, from ONNX Runtime and numpy alone.
It exits 1 if any is wrong.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import trt_pipeline
from tests.layouts import wiring
from tests.layouts.attempt import attempt
from tests.layouts.subjects import Classifier, Detector, Encoder, Subject
from tests.layouts.wiring import Layout, Wiring

ENCODER = "Xenova/all-MiniLM-L6-v2"
PHOTOS = 8


def detector_layouts() -> Iterator[Layout]:
    fronts, backs = wiring.image_fronts(640), wiring.detector_backs(640, 25200, 80)
    for number, back in enumerate(backs.values()):
        yield Layout(list(fronts.values())[number % len(fronts)], back, anonymous=bool(number % 2))
    yield Layout(fronts["NCHW"], backs["corners and scores"])
    yield Layout(fronts["NCHW"], backs["corners and scores"], anonymous=True)
    yield Layout(fronts["NCHW"], wiring.undecoded_back(640, 80))
    yield Layout(wiring.wide_front(640), wiring.sized_back(640, "wh"))
    yield Layout(wiring.wide_front(640), wiring.sized_back(640, "hw"), anonymous=True)


def classifier_layouts() -> Iterator[Layout]:
    fronts, backs = list(wiring.image_fronts(224).values()), list(wiring.classifier_backs(1000).values())
    yield from map(Layout, fronts, backs)
    yield from (Layout(front, back, anonymous=True) for front, back in zip(fronts[::-1], backs, strict=True))


def text_layouts() -> Iterator[Layout]:
    fronts, backs = wiring.text_fronts(), list(wiring.text_backs(384).values())
    for number, front in enumerate(fronts.values()):
        yield Layout(front, backs[number % len(backs)])
    for name in ("ids, mask and types", "a mask that marks padding"):
        yield Layout(fronts[name], backs[0], anonymous=True)


def resnet18(folder: Path) -> onnx.ModelProto:
    """With ImageNet's normalisation in the graph, since a rewired file has no metadata that could give it."""
    recipe = trt_pipeline.Recipe.model_validate({"source": {"timm": "resnet18.a1_in1k"}})
    exported = onnx.load(trt_pipeline.run(recipe, folder, until="export").path / "graphs/export.onnx")
    figures = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    constants = {name: np.reshape(np.float32(values), (3, 1, 1)) for name, values in figures.items()}
    nodes = "centred = Sub(pixels, mean) x = Div(centred, std)"
    front = Wiring("normalised", ("float[B,3,224,224] pixels",), nodes, constants=constants)
    return wiring.rewire(exported, Layout(front, wiring.classifier_backs(1000)["logits"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("detector", "photos", "sentences"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", default="", help="only the layouts whose row has this text")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    photos, verdicts = sorted(arguments.photos.glob("*.jpg"))[:PHOTOS], Counter[str]()
    encoder, tokenizer = (hf_hub_download(ENCODER, name) for name in ("onnx/model.onnx", "tokenizer.json"))
    minilm = onnx.version_converter.convert_version(onnx.load(encoder), 17)  # the opset that the wirings are in
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subjects: dict[str, tuple[Subject, Iterator[Layout]]] = {
            "YOLOv5n": (Detector(onnx.load(arguments.detector), photos, folder / "wide"), detector_layouts()),
            "ResNet-18": (Classifier(resnet18(folder / "timm"), photos, folder / "square"), classifier_layouts()),
            "MiniLM": (Encoder(minilm, arguments.sentences, tokenizer), text_layouts()),
        }
        print("| Model | Layout | Result |\n|---|---|---|")
        for name, (subject, layouts) in subjects.items():
            for layout in (layout for layout in layouts if arguments.only in f"{name} | {layout.name}"):
                with tempfile.TemporaryDirectory() as own:
                    verdict, said = attempt(subject, layout, Path(own, "layout"))
                verdicts[verdict] += 1
                reason = "" if verdict == "answered" else f": {' '.join(said.split())}"
                print(f"| {name} | {layout.name} | {verdict}{reason} |", flush=True)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
