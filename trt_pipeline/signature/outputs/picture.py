"""Recognising an output that is a picture of the photo: a map of one quantity, or the photo made anew."""

from __future__ import annotations

import numpy as np
from PIL import Image

from trt_pipeline.inputs.image import Preprocessing
from trt_pipeline.shapes import Array
from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.picture import Picture, PictureSettings

#: Both pictures are shrunk to this side, where noise and sharpness no longer differ.
_SIDE = 24
#: A picture shows the photo if they correlate this well, and differ by less than this share of white.
_ALIKE, _FURTHEST = 0.6, 0.2
#: A matte may overshoot 0 and 1 by this much.
_SLACK = 0.05


def read(evidence: Evidence) -> Reading | None:
    if not (evidence.is_float and evidence.has_values and evidence.has_samples_first):
        return None
    shape = evidence.batches[0].shape
    axes = [None] if len(shape) == 3 else [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (1, 3)]
    if not axes:
        return None
    axis = next(filter(evidence.covers_the_photo, axes), axes[0])
    settings, support = PictureSettings(channel_axis=axis), Support.POSSIBLE
    if levels := _showing_the_photo(evidence, axis):
        return Reading(Support.VALUES, "it shows what the photo does", levels.model_dump())
    if all(batch.min() >= -_SLACK and batch.max() <= 1 + _SLACK for batch in evidence.batches):
        settings = PictureSettings(channel_axis=axis, black=[0], white=[1])
    if evidence.covers_the_photo(axis) and (axis is None or shape[axis] == 1):
        support = Support.CLUES
    return Reading(support, "it has one value for each place in the photo", settings.model_dump())


def _showing_the_photo(evidence: Evidence, axis: int | None) -> PictureSettings | None:
    """The scale and order of channels with which it is nearest to the photo, if it is near."""
    image, feeds = evidence.observed.image, evidence.observed.feeds()
    if not (image and (plan := image[0].preprocessing) and feeds and evidence.covers_the_photo(axis)):
        return None
    fed = next(values for values in feeds.values() if values.shape == image[1])
    if fed.ndim != 4:
        return None
    photos = np.array([_shrunk(np.moveaxis(np.asarray(plan.restore(one)), -1, 0) / 255) for one in fed])
    values = evidence.batches[0][:, None] if axis is None else np.moveaxis(evidence.batches[0], axis, 1)
    made = np.array(list(map(_shrunk, values)))
    if made.shape[1] == 1:
        photos = photos.mean(axis=1, keepdims=True)

    def distance(settings: PictureSettings) -> float:
        black, white = (np.reshape(levels or [], (-1, 1, 1)) for levels in (settings.black, settings.white))
        levels = ((made - black) / (white - black))[:, :: -1 if settings.bgr else 1]
        is_alike = np.corrcoef(levels.ravel(), photos.ravel())[0, 1] > _ALIKE
        return float(np.sqrt(np.mean((levels - photos) ** 2))) if is_alike else np.inf

    best = min(_usual_scales(plan, axis, made.shape[1]), key=distance)
    return best if distance(best) < _FURTHEST else None


def _usual_scales(plan: Preprocessing, axis: int | None, channels: int) -> list[PictureSettings]:
    as_fed = [((level * plan.scale - np.array(plan.mean)) / plan.std)[:channels].tolist() for level in (0, 255)]
    orders = (plan.channel_order == "bgr", plan.channel_order != "bgr")
    return [
        PictureSettings(channel_axis=axis, black=black, white=white, bgr=bgr)
        for bgr in orders
        for black, white in (([0.0], [1.0]), ([0.0], [255.0]), ([-1.0], [1.0]), as_fed)
    ]


def _shrunk(planes: Array) -> Array:
    images = (Image.fromarray(plane.astype(np.float32)) for plane in planes)
    return np.array([image.resize((_SIDE, _SIDE), Image.Resampling.BOX) for image in images])


RECOGNISER = Recogniser(Picture.kind, read)
