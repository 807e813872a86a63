"""Drawing an answer on its picture."""

from __future__ import annotations

import colorsys

from PIL import Image, ImageDraw, ImageFont

from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.text import printable

Colour = tuple[int, int, int]


def class_colour(category: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes' hues far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.5 + category * 0.618) % 1, 0.7, 1))
    return red, green, blue


def draw(photo: Image.Image, answer: Answer, names: ClassNames, longest_side: int | None = None) -> Image.Image:
    """A copy of `photo`, shrunk if need be, with an answer that has been placed on it."""
    picture = photo.copy()
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    zoom, unit = picture.width / photo.width, max(max(picture.size) / 320, 1)
    answer.paint(picture, zoom)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(8 * unit, 11))

    def tag(text: str, x: float, y: float, colour: Colour) -> None:
        text = printable(" ".join(text.split()))
        _, _, width, height = pen.textbbox((0, 0), text, font)
        x, y = max(min(x, picture.width - width - 4), 0), max(y - height - 2, 0)
        pen.rectangle((x, y, x + width + 4, y + height + 2), colour)
        pen.text((x + 2, y), text, "black", font)

    outlines = answer.outlines(names)
    for outline in reversed(outlines):  # the best on top
        corners, colour = (outline.corners * zoom).clip(-1e5, 1e5), class_colour(outline.category)
        pen.line([(x, y) for x, y in corners[[0, 1, 2, 3, 0, 1]].tolist()], colour, round(unit), joint="curve")
        x, y = corners[corners.sum(axis=1).argmin()]
        tag(outline.label, x, y, colour)
    if not outlines and (caption := answer.caption(names)):
        tag(caption, 0, 0, (255, 255, 255))
    return picture
