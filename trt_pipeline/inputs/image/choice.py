"""Deciding an input's preprocessing: the recipe's keys, then the model's own configuration, then the defaults."""

from __future__ import annotations

from typing import Any, Literal

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions, per_channel
from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.shapes import TensorSpec


def choose_preprocessing(
    spec: TensorSpec,
    recipe: ImageOptions,
    model: ModelImageOptions | None = None,
    layout: Literal["nchw", "nhwc"] = "nchw",
) -> Preprocessing | None:
    """`None` if the input has neither one channel nor three in this layout."""
    if len(spec.shape) < 3 or (channels := spec.shape[-3 if layout == "nchw" else -1]) not in (1, 3):
        return None
    model = model or ModelImageOptions()
    geometry, pixel_range = _geometry(recipe, model), recipe.pixel_range
    order = recipe.channel_order or model.channel_order or "rgb"
    values = _values(recipe, _default_values(model, order, spec), order)
    for name in ("mean", "std"):
        if len(values[name]) not in (1, channels):
            message = f'{name} has {len(values[name])} values, but "{spec.name}" has {channels} channels.'
            raise InputError(message, key=("samples", name))
        values[name] = values[name] * (channels // len(values[name]))
    if spec.dtype == "uint8" and (recipe.standardises or values["scale"] < 0.1):
        raise InputError(
            f'"{spec.name}" is uint8, which cannot hold pixels after scale, mean and std. Remove them from samples: '
            "an input of this type is normalised inside the graph, as by the normalize_input pass.",
            key=("samples",),
        )
    order_name: Literal["rgb", "bgr", "grey"] = "grey" if channels == 1 else order
    return Preprocessing(layout=layout, channel_order=order_name, pixel_range=pixel_range, **geometry, **values)


def _geometry(recipe: ImageOptions, model: ModelImageOptions) -> dict[str, Any]:
    same_fit = recipe.resize in (None, model.resize)
    interpolation = recipe.interpolation or (None if recipe.antialias is False else model.interpolation) or "bilinear"
    if recipe.antialias is False and interpolation != "bilinear":
        message = f"antialias: false is OpenCV's bilinear resize, so it cannot go with {interpolation}. Remove one."
        raise InputError(message, key=("samples", "antialias"))
    antialias = model.antialias if recipe.antialias is None else recipe.antialias
    resize = recipe.resize or model.resize or ("crop" if recipe.crop_fraction else "letterbox")
    own_fit = (recipe.resize, recipe.crop_fraction, recipe.anchor, recipe.pad_value, recipe.antialias)
    return {
        "resize": resize,
        "anchor": (resize == "letterbox" and (recipe.anchor or model.anchor)) or "centre",
        "pad_normalised": (model.pad_normalised or resize == "line") and recipe.pad_value is None,
        "processor": model.processor if set(own_fit) == {None} else None,
        "crop_fraction": recipe.crop_fraction or (same_fit and model.crop_fraction) or 1.0,
        "crop_rounding": model.crop_rounding,
        "interpolation": interpolation,
        "antialias": antialias is not False or interpolation != "bilinear",
        "pad_value": next(value for value in (recipe.pad_value, model.pad_value, 114) if value is not None),
    }


def _default_values(model: ModelImageOptions, order: str, spec: TensorSpec) -> ImageOptions:
    if spec.dtype == "uint8":
        return ImageOptions(scale=1)
    return ImageOptions(scale=model.scale or 1 / 255, **model.figures(order))


def _values(recipe: ImageOptions, default: ImageOptions, order: str) -> dict[str, Any]:
    return {
        "scale": recipe.scale or default.scale,
        "mean": per_channel("mean", recipe.mean or default.mean, order),
        "std": per_channel("std", recipe.std or default.std, order),
    }
