"""The one description of preprocessing, which samples, passes, reports and services all follow."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from PIL import Image

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image import processors
from trt_pipeline.inputs.image.resampling import antialiased, bilinear
from trt_pipeline.records.placement import Placement, Size
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Shape

Resize = Literal["letterbox", "stretch", "crop", "line"]
Anchor = Literal["centre", "top_left"]
Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos"]
#: The shares of red, green and blue in grey, for Pillow and OpenCV alike.
LUMA = (0.299, 0.587, 0.114)


def line_width(original: Size, height: int) -> int:
    """Of a line of text that keeps its aspect at this height."""
    return math.ceil(height * original[0] / original[1])


class Preprocessing(Record):
    """How an image becomes an input: resize, order the channels, then `(pixel * scale - mean) / std`."""

    layout: Literal["nchw", "nhwc"]
    resize: Resize
    """`letterbox` centres the image on `pad_value`; `crop` covers the input and cuts the rest; `line` fills its
    height, keeps its aspect as far as the width allows, and pads on the right."""
    pad_value: int
    channel_order: Literal["rgb", "bgr", "grey"]
    scale: float
    mean: list[float]
    """In the order of the input's channels, as is `std`."""
    std: list[float]
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    """True is Pillow's resize, which averages when it shrinks. False is OpenCV's `INTER_LINEAR`."""
    crop_fraction: float = 1.0
    """The image is fitted to the input's size divided by this and rounded down, and its centre is cut out."""
    crop_rounding: Literal["even", "down"] = "even"
    """Where a crop starts when that is half-way between pixels: torchvision's way, or transformers'."""
    anchor: Anchor = "centre"
    """Where `letterbox` puts the image."""
    pad_normalised: bool = False
    """The padding is 0 after `mean` and `std`, in place of `pad_value` before them."""
    processor: processors.Processor | None = None
    """The transformers class whose own steps fit the image. `resize` and `interpolation` only approximate them."""
    pixel_range: tuple[float, float] | None = None
    """The values that become 0 and 255 in a grey image of more than 8 bits. By default 0 and 65535, or 1 for floats."""
    in_engine: Placement | None = None
    """After `resize_input`: where the engine puts a frame in the model's own input, which is what masks span."""
    maps_back: bool = False
    """Whether the engine then gives coordinates in the frame's pixels, and not in the model's own."""

    def canvas(self, shape: Shape) -> Size:
        """The width and height of an input of this shape."""
        return (shape[-1], shape[-2]) if self.layout == "nchw" else (shape[-2], shape[-3])

    def place(self, original: Size, canvas: Size) -> Placement:
        if self.processor:
            return processors.place(self.processor, original, canvas)
        resized = self._resized(original, canvas)
        if self.anchor == "top_left" or self.resize == "line":
            return Placement(original, resized, (0, 0), canvas)
        x, y = (
            spare // 2 if spare >= 0 else -(round(-spare / 2) if self.crop_rounding == "even" else -spare // 2)
            for spare in (canvas[0] - resized[0], canvas[1] - resized[1])
        )
        return Placement(original, resized, (x, y), canvas)

    def for_engine(self) -> Preprocessing:
        """The same fit with the one resize that an engine has."""
        if self.processor in ("zoedepth", "donut_aligned"):
            step = "reflects a photo's borders" if self.processor == "zoedepth" else "turns pages to its long axis"
            raise InputError(
                f"the model's image processor {step}, which the engine cannot do. "
                "Resize outside the engine, or choose another fit with samples.resize."
            )
        return self.model_copy(update={"interpolation": "bilinear", "antialias": False, "processor": None})

    def for_outputs(self, placement: Placement) -> Placement:
        """Where an image that lies so in the input lies in the outputs' coordinates."""
        return placement.then(self.in_engine) if self.in_engine and not self.maps_back else placement

    def apply(self, image: Image.Image, shape: Shape) -> tuple[Array, Placement]:
        """An RGB image as float32, for an input whose shape ends as `shape` does, and where it lies in that."""
        placement = self.place(image.size, self.canvas(shape))
        image = image.convert("L") if self.channel_order == "grey" else image
        padding = placement.padding
        if self.processor:
            pixels, padding = processors.fill(self.processor, image, placement.canvas, self.interpolation), (0, 0, 0, 0)
        elif self.antialias or placement.resized == placement.original:
            pixels = antialiased(image, placement, self.interpolation)
        else:
            pixels = np.rint(bilinear(np.atleast_3d(np.asarray(image)), placement))
        return self._finish(pixels[..., ::-1] if self.channel_order == "bgr" else pixels, padding), placement

    def from_frames(self, frames: Array, placement: Placement, order: str) -> Array:
        """Likewise from `[B,H,W,3]` frames whose channels are in `order`, without rounding, as an engine does it."""
        pixels = bilinear(frames, placement)
        rgb = pixels[..., ::-1] if order == "bgr" else pixels
        ordered = {"rgb": rgb, "bgr": rgb[..., ::-1]}.get(self.channel_order)
        return self._finish((rgb @ LUMA)[..., None] if ordered is None else ordered, placement.padding)

    def normalise(self, pixels: Array) -> Array:
        """Scale and standardise pixels that already have the input's layout and order of channels."""
        shape = (-1, 1, 1) if self.layout == "nchw" else (-1,)
        values = pixels.astype(np.float32, order="C")
        values *= np.float32(self.scale)
        values -= np.array(self.mean, np.float32).reshape(shape)
        values /= np.array(self.std, np.float32).reshape(shape)
        return values

    def restore(self, values: Array) -> Image.Image:
        """The picture that one input shows: `apply` undone, apart from the resizing."""
        pixels = (values.transpose(1, 2, 0) if self.layout == "nchw" else values).astype(np.float32)
        pixels = np.rint((pixels * self.std + self.mean) / self.scale).clip(0, 255).astype(np.uint8)
        pixels = pixels[..., ::-1] if self.channel_order == "bgr" else pixels
        return Image.fromarray(np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))))

    def _finish(self, pixels: Array, padding: tuple[int, int, int, int]) -> Array:
        """From the visible `[...,H,W,C]` pixels to the input."""
        left, top, right, bottom = padding
        widths = [*[(0, 0)] * (pixels.ndim - 3), (top, bottom), (left, right), (0, 0)]
        if self.layout == "nchw":
            pixels, widths = np.moveaxis(pixels, -1, -3), [(0, 0), *widths[:-1]]
        if self.pad_normalised:
            return np.pad(self.normalise(pixels), widths)
        return self.normalise(np.pad(pixels, widths, constant_values=self.pad_value))

    def _resized(self, original: Size, canvas: Size) -> Size:
        width, height = (math.floor(side / self.crop_fraction) for side in canvas)
        if self.resize == "stretch":
            return width, height
        if self.resize == "line":
            return min(line_width(original, height), width), height
        if self.resize == "crop" and width == height:  # torchvision and transformers round the longer side down
            return width * original[0] // min(original), height * original[1] // min(original)
        ratio = (max if self.resize == "crop" else min)(width / original[0], height / original[1])
        if self.anchor == "top_left":  # SAM rounds halves up
            return max(1, int(original[0] * ratio + 0.5)), max(1, int(original[1] * ratio + 0.5))
        return max(1, round(original[0] * ratio)), max(1, round(original[1] * ratio))
