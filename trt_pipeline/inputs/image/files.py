"""Finding and reading ordinary image files."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_pipeline.errors import HostError, InputError
from trt_pipeline.inputs.image.data_yaml import DataYaml, is_data_yaml
from trt_pipeline.shapes import Array

_log = logging.getLogger(__name__)

MAX_PIXELS = 150_000_000
_KEY = ("samples", "images")
_FORMATS = {
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jfif": "JPEG",
    ".jp2": "JPEG2000",
    ".jpe": "JPEG",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".mpo": "JPEG",
    ".pbm": "PPM",
    ".pgm": "PPM",
    ".png": "PNG",
    ".pnm": "PPM",
    ".ppm": "PPM",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}
#: Photos that we do not read: from phones, from cameras' sensors, and from medicine and film.
_UNREADABLE = {
    *(".heic", ".heif", ".hif", ".jxl", ".tga", ".dcm", ".exr"),
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
}

#: The values that stand for black and white.
PixelRange = tuple[float, float]


def list_images(folder: Path, *, complete: bool = False) -> list[Path]:
    """The images in `folder` and below it, or of a `data.yaml`. Hidden files, such as macOS's `._cat.png`, are none.

    A photo that has to be left out is a warning, or an error where the list must be `complete`.
    """

    def skip(what: str, remedy: str) -> None:
        if complete:
            raise InputError(f"cannot read {what}. {remedy}, or move it out of {folder}.", key=_KEY)
        _warn_once(f"skipped {what}")

    if is_data_yaml(folder):
        below = (list_images(one, complete=complete) if one.is_dir() else [one] for one in DataYaml.read(folder).places)
        return sorted({photo for photos in below for photo in photos})
    if not folder.is_dir():
        raise InputError(f"the image folder {folder} does not exist. Paths are relative to the recipe.", key=_KEY)
    found = sorted(_images_below(folder, frozenset(), skip))
    if not found:
        raise InputError(f"{folder} has no images. These endings count: {', '.join(_FORMATS)}.", key=_KEY)
    return found


def _images_below(folder: Path, above: frozenset[Path], skip: Callable[[str, str], None]) -> Iterator[Path]:
    """Links are followed, except to a folder `above`, which would never end."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        skip(f"the folder {folder}: {error.strerror}", "Make it readable")
        return
    readable = {path.stem for path in entries if is_image(path)}
    if others := [path for path in entries if path.suffix.lower() in _UNREADABLE and path.stem not in readable]:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        skip(f"{others[0]}{more}: {others[0].suffix} is not a format that we read", "Convert it to JPEG or PNG")
    for path in entries:
        if path.is_dir():
            yield from _images_below(path, above | {real}, skip)
        elif not path.exists():
            skip(f"{path}, a link to nothing", "Repair the link")
        elif is_image(path) and path.is_file():
            yield path


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def holds_images(path: Path) -> bool:
    """Whether it is an image, a `data.yaml`, or a folder with an image in it or below it."""
    if path.is_dir():
        return any(_images_below(path, frozenset(), lambda what, remedy: None))
    return is_image(path) or is_data_yaml(path)


def read_image(path: Path, pixel_range: PixelRange | None = None) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, with any transparency over white."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if _is_deep(image):  # Pillow would clip these to 255 rather than scale
            image = _as_bytes(image, pixel_range, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def read_mask(path: Path) -> Array:
    """The class of each pixel, from an indexed or a grey image."""
    with _opened(path) as opened:
        is_lossy, values = opened.format == "JPEG", np.asarray(ImageOps.exif_transpose(opened))
    if is_lossy or (values.ndim == 3 and np.ptp(values[..., : 3 if values.shape[2] > 2 else 1], axis=2).any()):
        what = "is a JPEG, which blurs the classes' numbers" if is_lossy else "has colours, and not classes' numbers"
        raise InputError(f"{path} {what}. Save masks as indexed or grey PNG files.")
    return np.atleast_3d(values)[..., 0].astype(np.int32)


def read_levels(path: Path) -> Array:
    """A grey picture at its full depth, from 0 for black to 1 for white. Floats stay as they are."""
    with _opened(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if not _is_deep(image):
            return np.asarray(image.convert("L"), np.float32) / 255
        return np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of what `read_image` gives."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return image.size


def require_full_depth(paths: Iterable[Path]) -> None:
    """A camera of 10 to 14 bits writes 16-bit files, which look like those of a 16-bit camera in the dark."""
    brightest, example = 0, None
    for path in paths:
        with _opened(path) as image:
            if not image.mode.startswith("I"):
                return
            brightest, example = max(brightest, *(int(values.max()) for _, values in _strips(image))), path
        if brightest >= 1 << 14:
            return
    if brightest:
        white = (1 << max(8, brightest.bit_length() + brightest.bit_length() % 2)) - 1
        raise InputError(
            f"no pixel of {example} or of the photos with it is above {brightest}, so they are dark, or have fewer "
            f"than 16 bits. Set samples.pixel_range to black and white: [0, 65535], or perhaps [0, {white}].",
            key=("samples", "pixel_range"),
        )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    Image.init()
    readable = sorted(set(_FORMATS.values()) & set(Image.OPEN))
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Shrink it, or move it out of the folder."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd EXIF data, and a size limit that ours replaces
            with Image.open(path, formats=readable) as opened:
                if opened.width * opened.height > MAX_PIXELS:
                    raise InputError(too_large, key=_KEY)
                yield opened
    except MemoryError as error:
        raise HostError(f"this host ran out of memory while it read {path}. Shrink that image.") from error
    except Image.DecompressionBombError as error:
        raise InputError(too_large, key=_KEY) from error
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"cannot read the image {path} ({error}). Replace or remove it.", key=_KEY) from error


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _strips(image: Image.Image) -> Iterator[tuple[int, Array]]:
    """About a million pixels at a time, by their first row. A large image would take gigabytes as floats."""
    rows = max((1 << 20) // image.width, 1)
    for top in range(0, image.height, rows):
        yield top, np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))


def _as_bytes(image: Image.Image, pixel_range: PixelRange | None, path: Path) -> Image.Image:
    """Black and white never depend on the photo, so a dark one stays dark."""
    black, white = pixel_range or (0, 1 if image.mode == "F" else 65535)
    result, low, high = Image.new("L", image.size), np.inf, -np.inf
    for top, strip in _strips(image):
        values = strip.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=low), finite.max(initial=high)
        levels = (np.nan_to_num(values, nan=black).clip(black, white) - black) / (white - black)
        result.paste(Image.fromarray(np.rint(levels * 255).astype(np.uint8)), (0, top))
    slack = white / 16 if image.mode == "F" else 0  # resampling overshoots
    if pixel_range is None and (low < -slack or high > white + slack):
        raise InputError(
            f"{path} has values from {low:g} to {high:g}, and does not say which are black and "
            "white. Set samples.pixel_range to [black, white].",
            key=("samples", "pixel_range"),
        )
    return result


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
