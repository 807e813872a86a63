"""A plan as a commented recipe."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.inputs.metadata import TOKENIZER_KEY, image_config
from trt_pipeline.inputs.text.files import is_sentence_file
from trt_pipeline.records.comparison import NEAR_TIE_AGREEMENT
from trt_pipeline.records.surgery import by_reason
from trt_pipeline.shapes import POINTS
from trt_pipeline.starter.plan import Plan
from trt_pipeline.starter.ranges import is_image
from trt_pipeline.surgery.recipe_text import flow, step_entry

_WIDTH = 100


@dataclass(frozen=True)
class Source:
    #: The key under `source`.
    kind: str
    #: A file or a folder, or a name for timm or the hub.
    location: str | Path
    metadata: Mapping[str, str]


def recipe_text(plan: Plan, source: Source, recipe: Path, samples: Path | None = None) -> str:
    """`samples` is a folder of images, an npz file or a file of sentences."""
    sections = [
        _heading(plan, source, recipe),
        _ranges(plan),
        _samples(plan, source, samples, recipe),
        _surgery(plan, source),
        _ending(plan),
    ]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections))) + "\n"


def _heading(plan: Plan, source: Source, recipe: Path) -> Iterator[str]:
    yield from _comment('Build it with "trt-pipeline run" and this file. Paths are relative to this file.')
    yield from _comment(f"The engine takes {', '.join(map(str, plan.inputs)) or 'nothing'}.")
    yield from _comment(f"It gives {', '.join(map(str, plan.outputs))}.")
    yield "source:"
    location = _relative(source.location, recipe) if isinstance(source.location, Path) else source.location
    yield f"  {source.kind}: {flow(location)}"


def _ranges(plan: Plan) -> Iterator[str]:
    ranges = plan.ranges
    free = [spec for spec in plan.inputs if -1 in spec.shape[1:]]
    if ranges.problem:
        yield from _comment(f"The model did not run on seeded inputs, so check any sizes here. {ranges.problem}")
    if any(spec.shape[:1] == (-1,) for spec in plan.inputs if spec not in free):
        yield from _comment("The engine takes any batch in this range, and is tuned for opt.")
        yield f"batch: {flow(dict(zip(POINTS, ranges.batches, strict=True)))}"
    if free:
        yield from _comment("The shapes that the engine takes. It is tuned for opt. Set them to what you will serve.")
        yield "profiles:"
    for position, spec in enumerate(free):
        yield f"  {' ' if position else '-'} {flow(spec.name)}:"
        for point, shape in zip(POINTS, ranges.shapes(spec), strict=True):
            yield f"      {point}: {flow(list(shape))}"


def samples_key(path: Path) -> str:
    return "images" if path.is_dir() else "text" if is_sentence_file(path) else "npz"


def _samples(plan: Plan, source: Source, path: Path | None, recipe: Path) -> Iterator[str]:
    if path:
        key = samples_key(path)
    else:
        key = "images" if any(map(is_image, plan.inputs)) else "text" if TOKENIZER_KEY in source.metadata else "npz"
        yield from _comment("A detector, and any precision below fp32, need real samples. Otherwise noise is used.")
    config = image_config(source.metadata)
    example, how = {
        "images": ("photos", f"prepared as {config.origin} says" if config else "letterboxed, RGB and from 0 to 1"),
        "text": ("sentences.txt", "one to a line, or a CSV, TSV or JSONL file"),
        "npz": ("samples.npz", "one array for each input, samples along axis 0"),
    }[key]
    yield "samples:"
    yield f"  {'' if path else '# '}{key}: {flow(_relative(path, recipe) if path else example)}  # {how}"
    if key == "text" and TOKENIZER_KEY not in source.metadata:
        yield "  # tokenizer: tokenizer.json  # needed, as the model came without one"


def _surgery(plan: Plan, source: Source) -> Iterator[str]:
    yield "surgery:"
    for suggestion in plan.suggestions:
        yield from _comment(suggestion.why, indent="  ")
        yield f"  {'' if suggestion.active else '# '}- {step_entry(suggestion.name, suggestion.options)}"
    if images := [spec.name for spec in plan.inputs if is_image(spec) and spec.dtype != "uint8"]:
        options = {"input": images[0] if len(images) == 1 else images, "dtype": "uint8", "layout": "nhwc"}
        known = image_config(source.metadata) is not None
        advice = "" if known else " Add mean and std if the model needs them."
        yield from _comment(f"To take uint8 pixels of the model's size.{advice}", "  ")
        yield f"  # - {step_entry('normalize_input', options | ({} if known else {'scale': '1/255'}))}"
        yield from _comment("For a camera's whole frames, use resize_input instead, as in {frame: [1080, 1920]}.", "  ")
    yield from _comment("Exact rewrites that leave TensorRT less work. Keep this last.", indent="  ")
    yield "  - optimize"


def _ending(plan: Plan) -> Iterator[str]:
    if plan.why_fp32:
        yield from _comment(f"{plan.why_fp32} Try fp16 with real samples.")
    yield f"precision: {'fp32' if plan.why_fp32 else 'fp16'}  # fp32 | fp16 | bf16 | int8 | fp8"
    if plan.discrete:
        yield from _comment("Rounding flips the near ties of an ArgMax or a threshold. This share must still agree.")
        yield f"check: {flow({'outputs': {name: {'agreement': NEAR_TIE_AGREEMENT} for name in plan.discrete}})}"
    for line in by_reason(plan.unsupported):
        yield from _comment(f"The build will refuse {line}")
    yield "build: {backend: auto}  # auto | tensorrt | rtx"


def _comment(text: str, indent: str = "") -> list[str]:
    prefix = f"{indent}# "
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent=prefix, subsequent_indent=prefix, break_on_hyphens=False)


def _relative(path: Path, recipe: Path) -> str:
    """From the recipe's real folder, since `..` leads out of that and not out of a link to it."""
    target = path.parent.resolve() / path.name
    try:
        relative = Path(os.path.relpath(target, recipe.parent.resolve())).as_posix()
    except ValueError:  # on another drive
        return target.as_posix()
    if relative.startswith("../../../"):
        return target.as_posix()
    return f"./{relative}" if relative.startswith("~") else relative
