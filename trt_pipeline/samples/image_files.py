"""Finding and reading ordinary image files."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array

_log = logging.getLogger(__name__)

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
    found = sorted(_images_below(folder, frozenset()))
    if not found:
        raise InputError(f"{folder} has no images. These endings count: {', '.join(_FORMATS)}.", key=_KEY)
    return found


def _images_below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, except to a folder `above`, which would never end."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        _warn_once(f"skipped the folder {folder}: {error.strerror}")
        return
    for path in entries:
        if path.is_dir():
            yield from _images_below(path, above | {real})
        elif not path.exists():
            _warn_once(f"skipped {path}, a link to nothing")
        elif is_image(path) and path.is_file():
            yield path


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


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
                return _as_rgb(ImageOps.exif_transpose(opened), path)
    except Image.DecompressionBombError as error:
        raise InputError(too_large, key=_KEY) from error
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"cannot read the image {path} ({error}). Replace or remove it.", key=_KEY) from error


def _as_rgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255 rather than scale
        image = Image.fromarray(_as_bytes(np.asarray(image), path))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _as_bytes(values: Array, path: Path) -> Array:
    """Wide samples do not say which value is white, so it is the first usual one that suits them."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    for white in (1, 255, 65535, 2**31 - 1)[values.dtype.kind != "f" :]:
        slack = white / 16 if values.dtype.kind == "f" else 0  # resampling overshoots
        dark = high < white / 16 and white > (1 if values.dtype.kind == "f" else 255)
        if -slack <= low and high <= white + slack and not dark:
            low, high = 0, white
            break
    else:
        _warn_once(f"{path} has values from {low:g} to {high:g}, which were stretched from black to white")
    levels = (np.nan_to_num(values.astype(np.float64), nan=low) - low).clip(0, high - low) / (high - low or 1)
    return np.asarray(np.rint(levels * 255), np.uint8)


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
