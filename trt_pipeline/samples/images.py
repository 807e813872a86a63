"""Reading a folder of ordinary images, and fitting them to an input."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_pipeline.errors import InputError
from trt_pipeline.records.source import Preprocessing
from trt_pipeline.records.surgery import PixelInput
from trt_pipeline.samples.options import SampleOptions
from trt_pipeline.shapes import Array, TensorSpec

MAX_PIXELS = 150_000_000
_KEY = ("samples", "images")
_FORMATS = {
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jfif": "JPEG",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".pgm": "PPM",
    ".png": "PNG",
    ".ppm": "PPM",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}


def list_images(folder: Path) -> list[Path]:
    """The images in `folder` and below it. Hidden files, such as macOS's `._cat.png`, are not images."""
    if not folder.is_dir():
        raise InputError(f"the image folder {folder} does not exist. Paths are relative to the recipe.", key=_KEY)
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _FORMATS
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise InputError(f"{folder} has no images. These endings count: {', '.join(_FORMATS)}.", key=_KEY)
    return found


def read_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, with any transparency over white."""
    Image.init()
    readable = sorted(set(_FORMATS.values()) & set(Image.OPEN))
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Shrink it, or move it out of the folder."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd EXIF data, and a size limit that ours replaces
            with Image.open(path, formats=readable) as opened:
                if opened.width * opened.height > MAX_PIXELS:
                    raise InputError(too_large, key=_KEY)
                return _as_rgb(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError as error:
        raise InputError(too_large, key=_KEY) from error
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"cannot read the image {path} ({error}). Replace or remove it.", key=_KEY) from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255 rather than scale
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def plan_preprocessing(spec: TensorSpec, options: SampleOptions, pixels: PixelInput | None) -> Preprocessing | None:
    """How images become this input, or `None` if it does not take images."""
    if len(spec.shape) < 3 or not (spec.dtype == "uint8" or "float" in spec.dtype):
        return None
    first, _, last = spec.shape[-3:]
    channels = first if first in (1, 3) and len(spec.shape) > 3 else last if last in (1, 3) else first
    if channels not in (1, 3):
        return None
    for name, values in (("mean", options.mean), ("std", options.std)):
        if len(values) not in (1, channels):
            raise InputError(
                f'{name} has {len(values)} values, but "{spec.name}" has {channels} channels.', key=("samples", name)
            )
    default = pixels or PixelInput(scale=1 if spec.dtype == "uint8" else 1 / 255)
    return Preprocessing(
        layout="nchw" if channels == first else "nhwc",
        resize=options.resize,
        pad_value=options.pad_value,
        channel_order="grey" if channels == 1 else options.channel_order or default.channel_order,
        scale=options.scale or default.scale,
        mean=options.mean * (channels // len(options.mean)),
        std=options.std * (channels // len(options.std)),
    )


def preprocess(image: Image.Image, plan: Preprocessing, shape: tuple[int, ...]) -> Array:
    """One image as float32, for an input whose last three axes are `shape`."""
    height, width = shape[1:] if plan.layout == "nchw" else shape[:2]
    fitted = _resize(image, (width, height), plan)
    pixels = np.atleast_3d(np.asarray(fitted.convert("L") if plan.channel_order == "grey" else fitted))
    pixels = pixels[..., ::-1] if plan.channel_order == "bgr" else pixels
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    planes *= np.float32(plan.scale)
    planes -= np.array(plan.mean, np.float32)[:, None, None]
    planes /= np.array(plan.std, np.float32)[:, None, None]
    return planes if plan.layout == "nchw" else planes.transpose(1, 2, 0)


def restore_image(values: Array, plan: Preprocessing) -> Image.Image:
    """Undo `preprocess`, apart from the resizing."""
    pixels = (values.transpose(1, 2, 0) if plan.layout == "nchw" else values).astype(np.float32)
    pixels = np.rint((pixels * plan.std + plan.mean) / plan.scale).clip(0, 255).astype(np.uint8)
    pixels = pixels[..., ::-1] if plan.channel_order == "bgr" else pixels
    return Image.fromarray(np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))))


def vary(image: Image.Image, variation: int) -> Image.Image:
    """A mirrored or closer view, for batches with more slots than there are images. 0 is the image itself."""
    if zoom := variation // 2:
        margin = 0.25 * zoom / (zoom + 5)
        image = image.resize(
            image.size,
            Image.Resampling.BILINEAR,
            box=(image.width * margin, image.height * margin, image.width * (1 - margin), image.height * (1 - margin)),
        )
    return ImageOps.mirror(image) if variation % 2 else image


def _resize(image: Image.Image, size: tuple[int, int], plan: Preprocessing) -> Image.Image:
    if plan.resize == "stretch":
        return image.resize(size, Image.Resampling.BILINEAR)
    if plan.resize == "crop":
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    ratio = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * ratio)) for side in image.size)
    canvas = Image.new("RGB", size, (plan.pad_value,) * 3)
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
    return canvas
