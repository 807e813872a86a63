"""timm's and transformers' descriptions of preprocessing, in our terms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions
from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.shapes import Array, TensorSpec

#: By Pillow's numbers.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
#: Old files give `size` as one number. To these processors that is the shorter side, and to the others a square.
_BY_SHORTER_SIDE = ("clip", "bit", "convnext", "poolformer", "mobilenet", "mobilevit", "detr", "yolos")
#: transformers resizes with torchvision, whose rounding is not quite Pillow's.
_SAME_GREY_LEVELS = 3


def from_timm(config: Mapping[str, Any]) -> ModelImageOptions:
    channels, *size = config["input_size"]
    return ModelImageOptions.model_validate(
        {
            "resize": {"squash": "stretch", "border": "letterbox"}.get(config["crop_mode"], "crop"),
            "crop_fraction": config["crop_pct"],
            "interpolation": config["interpolation"] if config["interpolation"] in _FILTERS.values() else "bilinear",
            "pad_value": round(255 * np.mean(config["mean"])) if config["crop_mode"] == "border" else None,
            "scale": 1 / 255,
            **{name: _for_channels(config[name], channels) for name in ("mean", "std")},
            "size": size,
            "origin": "timm's pretrained config",
        }
    )


def from_processor(config: Mapping[str, Any], channels: int) -> ModelImageOptions:
    """From `preprocessor_config.json`."""
    normalises = config.get("do_normalize", True) and config.get("image_mean") and config.get("image_std")
    return ModelImageOptions.model_validate(
        {
            **_fit(config),
            "crop_rounding": "down",
            "interpolation": _FILTERS.get(config.get("resample", 2), "bilinear"),
            "channel_order": "bgr" if config.get("do_flip_channel_order") else "rgb",
            "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
            **{name: _for_channels(config[f"image_{name}"], channels) for name in ("mean", "std") if normalises},
            "origin": "preprocessor_config.json",
        }
    )


def _fit(config: Mapping[str, Any]) -> dict[str, Any]:
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    size = config.get("size") if config.get("do_resize", True) else None
    if isinstance(size, int) and (config.get("crop_pct") or any(name in kind for name in _BY_SHORTER_SIDE)):
        size = {"shortest_edge": size}
    shorter, sides = size.get("shortest_edge") if isinstance(size, dict) else None, _sides(size)
    crop = _sides(config.get("crop_size")) if config.get("do_center_crop") else None
    if shorter and config.get("crop_pct"):
        warps = "convnext" in kind and shorter >= 384
        fit = {"resize": "stretch"} if warps else {"resize": "crop", "crop_fraction": config["crop_pct"]}
        return {**fit, "size": (shorter, shorter)}
    if crop and (shorter or sides):
        fraction = _fraction(crop[0], shorter or (sides or crop)[0])
        return {"resize": "crop" if shorter else "stretch", "crop_fraction": fraction, "size": crop}
    caveat = (
        "the model's own processor keeps each image's aspect ratio, but a batch has one size, so images were "
        "stretched. Give the input the aspect ratio of your images, or choose with samples.resize."
    )
    return {"resize": "stretch", "size": sides or (shorter and (shorter, shorter)), "caveat": "" if sides else caveat}


def _sides(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        return (size["height"], size["width"]) if size.get("height") else None
    return (size, size) if isinstance(size, int) else size and (size[0], size[1])


def _fraction(crop: int, resized: int) -> float:
    """Such that dividing by it and rounding down gives `resized` again."""
    fraction = crop / resized
    return fraction if math.floor(crop / fraction) == resized else math.nextafter(fraction, 0)


def _for_channels(figures: Any, channels: int) -> list[float]:
    """A model made for grey images from weights for colour ones keeps their three figures."""
    return list(map(float, figures)) if np.size(figures) == channels > 1 else [float(np.mean(figures))]


def compared(config: ModelImageOptions, pixels: Array, expected: Array) -> ModelImageOptions:
    """`config`, corrected to turn `pixels` into what the library's own transform did, or with a caveat."""
    spec = TensorSpec(name="image", dtype="float32", shape=(1, *expected.shape))
    if (plan := choose_preprocessing(spec, ImageOptions(), config)) is None:
        return config
    error = _grey_levels_apart(plan, pixels, expected)
    if error <= _SAME_GREY_LEVELS:
        return config
    # Some processors normalise in steps of their own, as EfficientNet's does twice.
    figures = _fitted_figures(plan, pixels, expected)
    if figures and _grey_levels_apart(plan.model_copy(update=figures), pixels, expected) <= _SAME_GREY_LEVELS:
        return config.model_copy(update=figures)
    caveat = (
        f"the preprocessing read from {config.origin} differs from the library's own by up to {error:.0f} grey "
        "levels on a test picture. Set resize, crop_fraction, mean and std under samples, or give the samples as npz."
    )
    return config.model_copy(update={"caveat": caveat})


def _grey_levels_apart(plan: Preprocessing, pixels: Array, expected: Array) -> float:
    ours = plan.apply(Image.fromarray(pixels), expected.shape)[0]
    return float(np.abs(ours - expected).max() * max(plan.std) / plan.scale)


def _fitted_figures(plan: Preprocessing, pixels: Array, expected: Array) -> dict[str, list[float]] | None:
    """The mean and the deviation that give each channel the library's mean and spread."""
    scaled = plan.model_copy(update={"mean": [0.0], "std": [1.0]}).apply(Image.fromarray(pixels), expected.shape)[0]
    axes = (1, 2) if plan.layout == "nchw" else (0, 1)
    if not (scaled.std(axes).all() and expected.std(axes).all()):
        return None
    std = scaled.std(axes, np.float64) / expected.std(axes, np.float64)
    return {"mean": (scaled.mean(axes) - expected.mean(axes) * std).tolist(), "std": std.tolist()}
