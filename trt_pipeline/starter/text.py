"""A plan as a commented recipe."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.inputs.audio.settings import audio_settings
from trt_pipeline.inputs.image.settings import image_plans, image_settings
from trt_pipeline.inputs.metadata import TOKENIZER_KEY
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.records.comparison import NEAR_TIE_AGREEMENT
from trt_pipeline.records.signature import STATE
from trt_pipeline.shapes import POINTS, Profile, format_shape
from trt_pipeline.starter.plan import Plan
from trt_pipeline.surgery.recipe_text import flow, step_entry

_WIDTH = 100


@dataclass(frozen=True)
class NamedSource:
    #: The key under `source`.
    kind: str
    #: A file or a folder, or a name for timm or the hub.
    location: str | Path
    metadata: Mapping[str, str]
    #: Its other keys, and why they are set.
    options: Mapping[str, object]
    why: str


def recipe_text(plan: Plan, source: NamedSource, recipe: Path, stated: Mapping[str, Mapping[str, object]]) -> str:
    """`stated` has the keys that the user gave for `samples` and `build`."""
    sections = [
        _heading(plan, source, recipe),
        _state(plan),
        _ranges(plan),
        _samples(plan, source, stated["samples"]),
        _surgery(plan),
        _ending(plan, stated["build"]),
    ]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections))) + "\n"


def _heading(plan: Plan, source: NamedSource, recipe: Path) -> Iterator[str]:
    yield from _comment('Build it with "trt-pipeline run" and this file. Paths are relative to this file.')
    for verb, meanings in (("takes", plan.signature.inputs), ("gives", plan.signature.outputs)):
        yield f"# The engine {verb}:"
        states = [name for name, one in meanings.items() if one.kind == STATE]
        for name, one in ((name, one) for name, one in meanings.items() if name not in states[2:]):
            second = f" Its batch is on axis {one.batch_axis}: {one.axes_because}." if one.batch_axis else ""
            described = f"{name} {one.dtype} {format_shape(one.shape)}: {one.kind}, as {one.because}.{second}"
            yield from _comment(described, hanging=True)
        if states[2:]:
            yield f"#   and {len(states) - 2} more states."
    yield "source:"
    location = relative_path(source.location, recipe) if isinstance(source.location, Path) else source.location
    yield from _comment(source.why, "  ")
    yield f"  {source.kind}: {flow({'model': location, **source.options} if source.options else location)}"


def _state(plan: Plan) -> Iterator[str]:
    if pairs := plan.signature.state:
        yield from _comment("By their names and shapes, these outputs feed these inputs at the next step.")
        yield f"state: {flow(_with_wildcards(pairs))}"


def _ranges(plan: Plan) -> Iterator[str]:
    inputs = plan.signature.inputs
    free = [name for name, one in inputs.items() if set(one.axes) - {None, one.batch_name}]
    if any(one.batch_name for name, one in inputs.items() if name not in free):
        yield from _comment("The engine takes any batch in this range, and is tuned for opt.")
        yield f"batch: {flow(dict(zip(POINTS, plan.ranges.batches, strict=True)))}"
    if free:
        yield from _comment("The shapes that the engine takes. It is tuned for opt. Set them to what you will serve.")
        yield "profiles:"
    for profile in plan.ranges.profiles:
        for position, (name, bounds) in enumerate(_entries({name: profile[name] for name in free}, plan).items()):
            yield f"  {' ' if position else '-'} {flow(name)}:"
            yield from (f"      {point}: {flow(list(bounds.at(point)))}" for point in POINTS)


def _entries(profile: Profile, plan: Plan) -> Profile:
    """States that are alike share one."""
    states, patterns = plan.signature.state, list(_with_wildcards(plan.signature.state))
    own = [profile.get(name) for name in states]
    if len(patterns) == 1 and own[0] and own.count(own[0]) == len(own):
        return {name: bounds for name, bounds in profile.items() if name not in states} | {patterns[0]: own[0]}
    return profile


def _samples(plan: Plan, source: NamedSource, stated: Mapping[str, object]) -> Iterator[str]:
    images, has_files = image_plans(plan.signature), stated.keys() & {*FILE_KINDS, "npz"}
    if not has_files:
        yield from _comment("A detector, and any precision below fp32, need real samples. Otherwise noise is used.")
    for name, how in images.items():
        scale = "1/255" if how.scale == 1 / 255 else f"{how.scale:g}"
        figures = f"scale {scale}, mean {_figures(how.mean)} and std {_figures(how.std)}"
        yield from _comment(f"A photo becomes {name} by {how.resize}, in {how.channel_order}, with {figures}.")
    for name, sound in audio_settings(plan.signature).items():
        waveform = "a normalised waveform" if sound.normalize else "a waveform"
        form = "a log-mel spectrogram" if sound.log_mel else waveform
        yield from _comment(f"A clip becomes {name} as {form} at {sound.sample_rate} Hz.")
    yield "samples:"
    yield from (f"  {key}: {flow(value)}" for key, value in stated.items())
    if plan.ranges.max_length:
        yield f"  max_length: {plan.ranges.max_length}  # the model runs with no more tokens, so longer text is cut"
    if not has_files and images:
        yield "  # images: photos"
    elif not has_files and audio_settings(plan.signature):
        yield "  # audio: clips"
    elif not has_files and TOKENIZER_KEY in source.metadata:
        yield "  # text: sentences.txt  # one to a line, or a CSV, TSV or JSONL file"
    elif not has_files:
        yield "  # npz: samples.npz  # one array for each input, samples along axis 0"


def _figures(values: list[float]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{value:g}' for value in values)}]"


def _surgery(plan: Plan) -> Iterator[str]:
    yield "surgery:"
    for suggestion in plan.suggestions:
        yield from _comment(suggestion.why, indent="  ")
        if suggestion.options is not None:
            yield f"  {'' if suggestion.active else '# '}- {step_entry(suggestion.name, suggestion.options)}"
    plans = {
        name: one for name, one in image_plans(plan.signature).items() if plan.signature.inputs[name].dtype != "uint8"
    }
    if len(plans) == 1 and len(plan.signature.inputs[next(iter(plans))].shape) < 5:
        [(name, how)] = plans.items()
        options: dict[str, object] = {"input": name, "dtype": "uint8", "layout": "nhwc"}
        if not image_settings(plan.signature)[name].config.normalises:
            options["scale"] = "1/255" if how.scale == 1 / 255 else how.scale
            options |= {"mean": how.mean, "std": how.std} if any(how.mean) else {}
        yield from _comment("To take uint8 pixels of the model's size.", "  ")
        yield f"  # - {step_entry('normalize_input', options)}"
        yield from _comment("For a camera's whole frames, use resize_input instead, as in {frame: [1080, 1920]}.", "  ")
    if any(
        one.kind == "label_map" and one.settings.get("of_photo") and "float" in one.dtype
        for one in plan.signature.outputs.values()
    ):
        yield from _comment("To give a byte with each pixel's class, and not a score for every class.", "  ")
        yield "  # - argmax"
    yield from _comment("Exact rewrites that leave TensorRT less work. Keep this last.", indent="  ")
    yield "  - optimize"


def _ending(plan: Plan, build: Mapping[str, object]) -> Iterator[str]:
    if plan.why_fp32:
        yield from _comment(f"{plan.why_fp32} Try fp16 with real samples.")
    yield f"precision: {'fp32' if plan.why_fp32 else 'fp16'}  # fp32 | fp16 | bf16 | int8 | fp8"
    if plan.discrete:
        yield from _comment("Rounding flips the near ties of an ArgMax or a threshold. This share must still agree.")
        yield f"check: {flow({'outputs': {name: {'agreement': NEAR_TIE_AGREEMENT} for name in plan.discrete}})}"
    yield f"build: {flow({'backend': 'auto', **build})}  # auto | tensorrt | rtx"


def _comment(text: str, indent: str = "", *, hanging: bool = False) -> list[str]:
    prefix = f"{indent}# "
    printable = "".join(character if character.isprintable() else " " for character in text)
    first, rest = (f"{prefix}  ", f"{prefix}    ") if hanging else (prefix, prefix)
    return textwrap.wrap(printable, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def relative_path(path: Path, recipe: Path) -> str:
    """From the recipe's real folder, since `..` leads out of that and not out of a link to it."""
    target = path.parent.resolve() / path.name
    try:
        relative = Path(os.path.relpath(target, recipe.parent.resolve())).as_posix()
    except ValueError:  # on another drive
        return target.as_posix()
    if relative.startswith("../../../"):
        return target.as_posix()
    return f"./{relative}" if relative.startswith("~") else relative


def _with_wildcards(pairs: Mapping[str, str]) -> dict[str, str]:
    """A decoder's dozens of pairs as one."""
    short = {f"{taken.partition('.')[0]}.*": f"{given.partition('.')[0]}.*" for taken, given in pairs.items()}
    are_alike = all(taken.partition(".")[2] == given.partition(".")[2] != "" for taken, given in pairs.items())
    return short if are_alike and len(short) == 1 else dict(pairs)
