"""Export the models of the `optimize` benchmark, each as `<name>.onnx` with a dynamic batch.

    python -m benchmarks.optimize_export FOLDER [--torchscript] [NAME]...

Needs torch, onnxscript, timm, transformers, ultralytics and onnxslim. The text models are trained ones from the hub,
with sentences in `<name>.npz`. The others have seeded weights, since the builder's kernels do not depend on their
values. A model that timm can
reparameterise is also written as `<name>.reparameterized.onnx`.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from pathlib import Path

# Ultralytics reads these when it is imported. By default it installs packages and sends analytics.
os.environ |= {"YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": tempfile.gettempdir()}

import numpy as np
import timm
import torch
import transformers
from timm.utils import reparameterize_model

from benchmarks.precision_export import TEXTS

DETECTORS = ("yolov8n", "yolo11n", "yolo26n", "yolov9t", "yolov10n")
REPARAMETERIZED = ("repvgg_a0", "mobileone_s0", "fastvit_t8", "repvit_m0_9")
CLASSIFIERS = (
    *REPARAMETERIZED,
    "vit_base_patch16_224",
    "res2net50_26w_4s",
    "resnet18",
    "densenet121",
    "efficientnet_b0",
    "mobilenetv3_small_100",
    "convnext_atto",
    "ghostnet_100",
    "inception_next_atto",
    "deit_tiny_distilled_patch16_224",
    "swin_tiny_patch4_window7_224",
    "mobilevit_xxs",
)
TEXT = {
    "ms-marco-MiniLM-L6-v2": ("cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification"),
    "distilbert-sst2": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "all-MiniLM-L6-v2": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def unsettle(model: torch.nn.Module, side: int) -> torch.nn.Module:
    """Give norms, scales and biases values like trained ones. Exporters drop or share fresh zeros and ones."""
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.squeeze().ndim == 1:  # not the fixed ramp of a DFL head
            parameter.data += 0.1 * torch.randn_like(parameter)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.rand(4, 3, side, side))
    return model.eval()


def export(model: torch.nn.Module, feeds: dict[str, torch.Tensor], path: Path, torchscript: bool) -> None:
    axes = {name: {0: "batch", 1: "tokens"} if feed.ndim == 2 else {0: "batch"} for name, feed in feeds.items()}
    options = {"dynamic_axes": axes, "opset_version": 17} if torchscript else {"dynamic_shapes": tuple(axes.values())}
    torch.onnx.export(
        model.eval(),
        tuple(feeds.values()),
        path,
        input_names=list(feeds),
        output_names=["output"],
        dynamo=not torchscript,
        external_data=False,
        **options,
    )


def export_detector(name: str, path: Path) -> None:
    """Ultralytics frees the height and width too. With `nms=False`, YOLOv10 and YOLO26 end in their own top-k."""
    from ultralytics import YOLO

    detector = YOLO(f"{name}.yaml")
    # So deep a seeded network magnifies rounding until FP16 fails its check, unless each layer damps it.
    for norm in unsettle(detector.model, 320).modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_var *= 4
    with tempfile.TemporaryDirectory() as scratch:
        detector.model.pt_path = f"{scratch}/{name}.pt"
        shutil.move(detector.export(format="onnx", dynamic=True, imgsz=640, nms=False), path)


def export_classifier(name: str, path: Path, torchscript: bool) -> None:
    model = timm.create_model(name)
    side = model.pretrained_cfg["input_size"][-1]
    feeds = {"images": torch.rand(2, 3, side, side)}
    export(unsettle(model, side), feeds, path, torchscript)
    if name in REPARAMETERIZED:
        export(reparameterize_model(model), feeds, path.with_suffix(".reparameterized.onnx"), torchscript)


def export_text(name: str, path: Path, torchscript: bool) -> None:
    repository, kind = TEXT[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokens = tokenizer(TEXTS[:2], padding=True, return_tensors="pt")
    np.savez(
        path.with_suffix(".npz"), **tokenizer(TEXTS, padding=True, return_token_type_ids=False, return_tensors="np")
    )
    model = FirstOutput(getattr(transformers, kind).from_pretrained(repository))
    export(model, {key: tokens[key] for key in ("input_ids", "attention_mask")}, path, torchscript)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*DETECTORS, *TEXT, *CLASSIFIERS])
    parser.add_argument("--torchscript", action="store_true", help="use PyTorch's older exporter")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        path = arguments.folder / f"{name}.onnx"
        if path.exists():
            continue
        torch.manual_seed(0)
        if name in DETECTORS:
            export_detector(name, path)
        elif name in TEXT:
            export_text(name, path, arguments.torchscript)
        else:
            export_classifier(name, path, arguments.torchscript)


if __name__ == "__main__":
    main()
