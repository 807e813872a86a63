"""How nvinfer prepares a frame: the steps that it has, and the keys that choose them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trt_pipeline.inputs.image.plan import LUMA, Preprocessing
from trt_pipeline.inputs.image.resampling import bilinear
from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.shapes import Array


@dataclass(frozen=True)
class Frontend:
    """It resizes, pads with black, and computes `scale * (pixel - offsets)` in float32. It cannot crop."""

    canvas: Size
    layout: Literal["nchw", "nhwc"]
    channel_order: Literal["rgb", "bgr", "grey"]
    keeps_aspect: bool
    centred: bool
    scale: float
    offsets: tuple[float, ...]
    #: What the graph must still multiply each channel by, since nvinfer has one scale for all.
    gains: tuple[float, ...] | None

    @classmethod
    def nearest_to(cls, plan: Preprocessing, canvas: Size) -> Frontend:
        channels = 1 if plan.channel_order == "grey" else 3
        mean, std = (np.broadcast_to(values, channels) for values in (plan.mean, plan.std))
        uniform = len(set(std)) == 1
        return cls(
            canvas=canvas,
            layout=plan.layout,
            channel_order=plan.channel_order,
            keeps_aspect=plan.resize in ("letterbox", "line"),
            centred=plan.resize == "letterbox" and plan.anchor == "centre",
            scale=float(plan.scale / std[0]) if uniform else plan.scale,
            offsets=tuple((mean / plan.scale).tolist()),
            gains=None if uniform else tuple((1 / std).tolist()),
        )

    @property
    def keys(self) -> dict[str, object]:
        width, height = self.canvas
        return {
            "infer-dims": f"{len(self.offsets)};{height};{width}",
            "network-input-order": ("nchw", "nhwc").index(self.layout),
            "model-color-format": ("rgb", "bgr", "grey").index(self.channel_order),
            "net-scale-factor": f"{self.scale:.9g}",
            "offsets": ";".join(f"{offset:.9g}" for offset in self.offsets),
            "maintain-aspect-ratio": int(self.keeps_aspect),
            "symmetric-padding": int(self.centred),
            "scaling-filter": 1,  # bilinear, where the default takes the nearest pixel
        }

    def per_channel(self, values: tuple[float, ...]) -> Array:
        return np.array(values, np.float32).reshape((-1, 1, 1) if self.layout == "nchw" else (-1,))

    def normalise(self, pixels: Array) -> Array:
        return np.asarray(np.float32(self.scale) * (pixels - self.per_channel(self.offsets)), np.float32)

    def prepare(self, rgb: Array) -> tuple[Array, Placement]:
        """An `[H,W,3]` photo as one input, and where the photo lies in that."""
        original = rgb.shape[1], rgb.shape[0]
        read = self._place((max(original[0] // 2 * 2, 1), max(original[1] // 2 * 2, 1)))  # it drops an odd last line
        pixels = bilinear(rgb[: read.original[1], : read.original[0]], read)
        pixels = {"rgb": pixels, "bgr": pixels[..., ::-1], "grey": (pixels @ LUMA)[..., None]}[self.channel_order]
        left, top, right, bottom = read.padding
        pixels = np.pad(np.rint(pixels), [(top, bottom), (left, right), (0, 0)])
        width, height = np.rint(read.zoom * original).astype(int).tolist()
        placement = Placement(original, (width, height), read.offset, self.canvas)
        return self.normalise(pixels.transpose(2, 0, 1) if self.layout == "nchw" else pixels), placement

    def _place(self, size: Size) -> Placement:
        width, height = self.canvas
        if self.keeps_aspect and width * size[1] <= height * size[0]:
            height = max(width * size[1] // size[0], 1)
        elif self.keeps_aspect:
            width = max(height * size[0] // size[1], 1)
        offset = ((self.canvas[0] - width) // 2, (self.canvas[1] - height) // 2) if self.centred else (0, 0)
        return Placement(size, (width, height), offset, self.canvas)


def differences(plan: Preprocessing) -> list[str]:
    """Where nvinfer cannot follow the recipe."""
    found = []
    if plan.resize == "crop" or plan.crop_fraction != 1:
        found.append("takes the whole frame, where the recipe crops its centre")
    if plan.resize == "letterbox" and (plan.pad_normalised or plan.pad_value):
        found.append(f"pads with 0, where the recipe pads with {'the mean' if plan.pad_normalised else plan.pad_value}")
    if plan.antialias or plan.interpolation != "bilinear" or plan.processor:
        found.append("resizes bilinearly, and does not average when it shrinks")
    return found
