"""timm's and transformers' descriptions of preprocessing, in our terms."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from trt_pipeline.export.processor_classes import DEFAULTS, class_name, family
from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions
from trt_pipeline.shapes import Array, TensorSpec

#: By Pillow's numbers.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
#: transformers resizes with torchvision, whose rounding is not quite Pillow's.
_SAME_GREY_LEVELS = 3
#: These divide one side by `crop_pct`, or by LeViT's constant, before they crop.
_ENLARGING = ("convnext", "poolformer", "levit")
#: From this size on, ConvNeXt stretches.
_CONVNEXT_STRETCHES = 384
_OWN_SIZE = (
    "the model's own processor gives each photo a size with its own aspect ratio, but a batch has one size, so "
    "photos were stretched. Give the input the aspect ratio of your photos, or choose with samples.resize."
)
_ONE_PIXEL = "the model's own processor rounds a photo's resized side down, so it may be one pixel shorter than here."


class _Unsupported(Exception):
    """A combination of settings that `Preprocessing` cannot express."""


def from_timm(config: Mapping[str, Any]) -> ModelImageOptions:
    channels, *size = config["input_size"]
    return ModelImageOptions.model_validate(
        {
            "resize": {"squash": "stretch", "border": "letterbox"}.get(config["crop_mode"], "crop"),
            "crop_fraction": config["crop_pct"],
            "interpolation": config["interpolation"] if config["interpolation"] in _FILTERS.values() else "bilinear",
            "pad_value": round(255 * np.mean(config["mean"])) if config["crop_mode"] == "border" else None,
            "pad_normalised": config["crop_mode"] == "border",
            "scale": 1 / 255,
            **{name: _for_channels(config[name], channels) for name in ("mean", "std")},
            "size": size,
            "origin": "timm's pretrained config",
        }
    )


def from_processor(config: Mapping[str, Any], channels: int, model_type: str = "") -> ModelImageOptions:
    """From `preprocessor_config.json`, by the rules of its class. A file that names no class is read by its keys."""
    if "data_config" in config:  # a timm model that transformers wraps
        return from_timm({"crop_mode": "center", **config["data_config"]})
    name = class_name(config)
    kind = family(name or model_type)
    settings = DEFAULTS.get(kind, {}) | {key: value for key, value in config.items() if value is not None}
    unreadable = ""
    if kind and kind not in DEFAULTS:
        unreadable = f"preprocessor_config.json is for {name or model_type}, whose rules are not known here"
    try:
        fit = _fit(kind, settings)
    except _Unsupported as error:
        fit, unreadable = {}, unreadable or f"preprocessor_config.json {error}, which is not supported"
    mean, std = _mean_and_std(kind, settings)
    return ModelImageOptions.model_validate(
        {
            "crop_rounding": "down",
            "interpolation": _FILTERS.get(settings.get("resample", 2)),
            "antialias": settings.get("antialias"),
            "channel_order": "bgr" if settings.get("do_flip_channel_order") else "rgb",
            "scale": settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1,
            "mean": _for_channels(mean, channels),
            "std": _for_channels(std, channels),
            "origin": "preprocessor_config.json",
            "unreadable": unreadable,
            **fit,
        }
    )


def _mean_and_std(kind: str, settings: Mapping[str, Any]) -> tuple[Array, Array]:
    mean, std = np.asarray(settings.get("image_mean", 0.0)), np.asarray(settings.get("image_std", 1.0))
    # Some files have a mean and a deviation that these classes never use.
    normalises = settings.get("do_normalize", True) and kind not in ("mobilevit", "glpn", "swin2sr")
    offset, divisor = (mean, std) if normalises else (np.zeros(()), np.ones(()))
    if kind == "efficientnet":
        if settings.get("rescale_offset") and settings.get("do_rescale", True):
            offset = offset + 1
        divisor = divisor * std if settings["include_top"] else divisor
    return offset, divisor


def _fit(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    size = settings.get("size", {}) if settings.get("do_resize", True) and kind != "glpn" else {}
    if isinstance(size, int) and not settings.get("default_to_square", True):
        size = {"shortest_edge": size}
    if kind == "donut" and isinstance(size, list):  # its older files have the width first
        size = size[::-1]
    sides, edges = _sides(size), size if isinstance(size, dict) else {}
    shorter = edges.get("shortest_edge")
    crop = _sides(settings.get("crop_size")) if settings.get("do_center_crop") else None
    padded = _sides(settings.get("pad_size")) if settings.get("do_pad") else None
    if kind in ("owlv2", "donut", "zoedepth"):
        return _own_steps(kind, settings, sides)
    if padded and padded != (crop or sides):
        return _padded(edges, padded)
    if kind == "convnext" and shorter:
        if shorter >= _CONVNEXT_STRETCHES:
            return {"resize": "stretch", "size": (shorter, shorter)}
        crop = shorter, shorter
    if kind == "poolformer" and sides and sides[0] == sides[1]:
        shorter, sides = sides[0], None
    if kind in _ENLARGING and shorter:
        shorter = int(256 / 224 * shorter) if kind == "levit" else int(shorter / settings["crop_pct"])
    if crop:
        return _cropped(crop, shorter, sides)
    if kind == "dpt" and sides:  # it rounds to one multiple, and may pad to another
        step, divisor = settings.get("ensure_multiple_of", 1), settings.get("size_divisor", 1)
        sides = round(sides[0] / step) * step, round(sides[1] / step) * step
        if settings.get("do_pad") and (sides[0] % divisor or sides[1] % divisor):
            raise _Unsupported("pads to a size_divisor")
    exact = sides and not settings.get("keep_aspect_ratio")
    return {"resize": "stretch", "size": sides or _sides(shorter), "caveat": "" if exact else _OWN_SIZE}


def _own_steps(kind: str, settings: Mapping[str, Any], size: tuple[int, int] | None) -> dict[str, Any]:
    if not (size and settings["do_pad"] and settings.get("do_thumbnail", True)):
        raise _Unsupported("turns off do_resize, do_pad or do_thumbnail")
    if kind == "zoedepth":
        if settings.get("resample", 2) != 2:
            raise _Unsupported("has a resample other than bilinear")
        caveat = _OWN_SIZE if settings["keep_aspect_ratio"] else ""
        return {"resize": "stretch", "processor": kind, "size": size, "caveat": caveat}
    processor = "donut_aligned" if settings.get("do_align_long_axis") else kind
    anchor = "top_left" if kind == "owlv2" else "centre"
    return {"resize": "letterbox", "anchor": anchor, "pad_value": 0, "processor": processor, "size": size}


def _padded(edges: Mapping[str, Any], padded: tuple[int, int]) -> dict[str, Any]:
    """The longer side fills the input, and zeros follow below or to the right, as for SAM."""
    longest = edges.get("longest_edge")
    limits = (edges.get("max_height") or longest, edges.get("max_width") or longest)
    if limits != padded or edges.get("shortest_edge") not in (None, longest):
        raise _Unsupported("has a pad_size that photos are not resized to fill")
    fit = {"resize": "letterbox", "anchor": "top_left", "pad_normalised": True, "size": padded}
    return fit if longest and not edges.get("shortest_edge") else fit | {"caveat": _ONE_PIXEL}


def _cropped(crop: tuple[int, int], shorter: int | None, sides: tuple[int, int] | None) -> dict[str, Any]:
    resized = sides or _sides(shorter)
    if not resized:
        raise _Unsupported("crops photos without resizing them")
    fraction = crop[0] / resized[0]
    if math.floor(crop[0] / fraction) != resized[0]:  # `Preprocessing` divides by it and rounds down
        fraction = math.nextafter(fraction, 0)
    if math.floor(crop[1] / fraction) != resized[1]:
        raise _Unsupported("has a crop_size of another aspect ratio than its size")
    return {"resize": "stretch" if sides else "crop", "crop_fraction": fraction, "size": crop, "pad_value": 0}


def _sides(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        return (size["height"], size["width"]) if size.get("height") else None
    return (size, size) if isinstance(size, int) else size and (size[0], size[1])


def _for_channels(figures: Any, channels: int) -> list[float]:
    """A model made for grey images from weights for colour ones keeps their three figures."""
    return list(map(float, figures)) if np.size(figures) == channels > 1 else [float(np.mean(figures))]


def compared(config: ModelImageOptions, pictures: Sequence[tuple[Array, Array]]) -> ModelImageOptions:
    """`config`, judged on pictures and what the library's own transform made of each.

    Agreement vouches even for a class that is not known here. A small difference is a caveat, and a large one stops.
    """
    errors = []
    for pixels, expected in pictures:
        spec = TensorSpec(name="image", dtype="float32", shape=(1, *expected.shape))
        if (plan := choose_preprocessing(spec, ImageOptions(), config)) is None:
            return config
        ours = plan.apply(Image.fromarray(pixels), expected.shape)[0]
        errors.append(np.abs(ours - expected) * max(plan.std) / plan.scale)
    largest = max(error.max() for error in errors)
    if largest <= _SAME_GREY_LEVELS:
        return config.model_copy(update={"unreadable": ""})
    problem = (
        f"the preprocessing read from {config.origin} differs from the library's own by up to {largest:.0f} grey levels"
    )
    if config.unreadable or max(error.mean() for error in errors) > _SAME_GREY_LEVELS:
        return config.model_copy(update={"unreadable": config.unreadable or problem})
    return config.model_copy(update={"caveat": f"{problem} in places. For its exact values, give the samples as npz."})
