"""Refusing the keys under `samples` that this model's inputs give nothing to do."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.audio.settings import audio_settings
from trt_pipeline.inputs.image.options import ImageOptions
from trt_pipeline.inputs.image.settings import image_plans, image_settings
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.text.settings import token_roles
from trt_pipeline.records.signature import Signature

_SCALING_KEYS = ("scale", "mean", "std")


def refuse_idle_keys(options: SampleOptions, signature: Signature, seeded: Collection[str]) -> None:
    """`seeded` names the inputs that have no samples."""
    changed = options.model_dump(exclude_defaults=True)
    for keys, reason in _idle(options, signature, seeded):
        if key := next((key for key in keys if key in changed), None):
            raise InputError(f"samples.{key} has no effect, as {reason}. Remove it.", key=("samples", key))


def _idle(options: SampleOptions, signature: Signature, seeded: Collection[str]) -> Iterator[tuple[Sequence[str], str]]:
    described, plans = ", ".join(map(str, signature.input_specs)), image_plans(signature).values()
    if not seeded:
        yield ("noise", "seed"), "every input has samples"
    if not options.text:
        yield ("text_column",), "samples.text names no file"
    if not audio_settings(signature):
        yield ("sample_rate", "normalize_audio", "context"), f"none of {described} takes sound"
    if not signature.state:
        yield ("frame", "context"), "the recipe names no state"
    if not token_roles(signature):
        yield ("tokenizer", "max_length"), f"none of {described} takes tokens"
    if not image_settings(signature):
        scales_arrays = options.npz and not (options.images or options.text)
        keys = [key for key in ImageOptions.model_fields if not (scales_arrays and key in _SCALING_KEYS)]
        yield keys, f"none of {described} takes images"
    elif plans and not any(plan.in_engine for plan in plans):  # resize_input has taken the keys into the graph
        if all(plan.channel_order == "grey" for plan in plans):
            yield ("channel_order",), "the images are grey"
        if all(plan.resize not in ("letterbox", "line") and plan.crop_fraction <= 1 for plan in plans):
            yield ("pad_value",), "the images are not letterboxed"
        if all(plan.resize != "letterbox" for plan in plans):
            yield ("anchor",), "the images are not letterboxed"
