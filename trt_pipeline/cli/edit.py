"""`edit`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trt_pipeline.errors import InputError
from trt_pipeline.outputs import record_written, require_replaceable

if TYPE_CHECKING:
    from trt_pipeline.graph.model import Model


def _repeated(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{text} May be repeated.")


def edit(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    out: Annotated[Path, typer.Option("-o", "--out", metavar="OUT.onnx", help="The edited model.")],
    inputs: Annotated[list[str] | None, _repeated("--input", "NAME", "Take this tensor as an input.")] = None,
    outputs: Annotated[list[str] | None, _repeated("--output", "NAME", "Give this tensor as an output.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove inputs that nothing reads.")] = False,
    renames: Annotated[list[str] | None, _repeated("--rename", "OLD=NEW", "Rename a tensor or a node.")] = None,
    shapes: Annotated[
        list[str] | None, _repeated("--input-shape", "NAME=-1,3,-1,-1", "Set an input's shape; -1 is dynamic.")
    ] = None,
    expand_plugins: Annotated[
        bool, typer.Option("--expand-plugins", help="Replace plugin nodes with standard operators.")
    ] = False,
    simplify: Annotated[bool, typer.Option("--simplify", help="Fold constants and remove idle nodes.")] = False,
    infer_shapes: Annotated[bool, typer.Option("--infer-shapes", help="Derive every shape afresh.")] = False,
) -> None:
    """Cut, rename, reshape or simplify a model, in that order."""
    from trt_pipeline import ops
    from trt_pipeline.graph.io import load_with_files, save_model
    from trt_pipeline.graph.lookups import specs

    names = _pairs(renames, "--rename", "OLD=NEW")
    sizes = {name: _sizes(name, text) for name, text in _pairs(shapes, "--input-shape", "NAME=-1,3,224,224").items()}
    loaded, files = load_with_files(model)
    _refuse_overwriting(out, files)

    if inputs or outputs or prune:
        _apply(loaded, "prune", inputs=inputs or [], outputs=outputs or [])
    if names:
        _apply(loaded, "rename", names=names)
    if sizes:
        present = {tensor.name for tensor in loaded.graph.inputs}  # a shape may use either name of an input
        sizes = {name if name in present else names.get(name, name): shape for name, shape in sizes.items()}
        _apply(loaded, "set_input_shapes", shapes=sizes)
    if expand_plugins:
        print(f"Expanded {ops.expand_plugins(loaded)} plugin nodes.")
    if simplify:
        _apply(loaded, "simplify")
    if infer_shapes:
        _apply(loaded, "infer_shapes")

    written = save_model(loaded, out)
    record_written(written)
    print(f"Wrote {' and '.join(map(str, written))}: {len(loaded.graph.nodes):,} nodes")
    for label, tensors in (("input ", loaded.graph.inputs), ("output", loaded.graph.outputs)):
        for spec in specs(tensors):
            print(f"  {label} {spec}")


def _apply(model: Model, name: str, **options: Any) -> None:
    """Unlike in a recipe, a pass that finds nothing to do is no error here."""
    from trt_pipeline.graph.inference import infer_shapes
    from trt_pipeline.surgery.contract import Context
    from trt_pipeline.surgery.registry import find_pass

    chosen = find_pass(name)
    infer_shapes(model)
    outcome = chosen.apply(model, chosen.options.model_validate(options), Context())
    model.tidy()
    for note in outcome.notes:
        print(f"note: {note}.", file=sys.stderr)


def _pairs(arguments: Sequence[str] | None, flag: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in arguments or ():
        name, _, value = argument.rpartition("=")
        if not name or not value:
            raise InputError(f'{flag} takes {form}, not "{argument}".')
        if pairs.setdefault(name, value) != value:
            raise InputError(f'{flag} gives "{name}" both "{pairs[name]}" and "{value}". Keep one.')
    return pairs


def _sizes(name: str, text: str) -> list[int | str]:
    parts = [part.strip() for part in text.strip("[]() ").split(",")]
    if wrong := [part for part in parts if not re.fullmatch(r"-1|[1-9][0-9]{0,17}|[A-Za-z_]\w*", part)]:
        raise InputError(
            f'--input-shape {name}={text}: "{wrong[0]}" is not a size. Separate sizes with commas, and write '
            "-1 or a name for a dynamic one."
        )
    return [int(part) if re.match(r"[-0-9]", part) else part for part in parts]


def _refuse_overwriting(out: Path, sources: Sequence[Path]) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name the file to write with -o.")
    targets = out, out.with_name(f"{out.name}.data")
    for target in targets:
        if target.exists() and any(map(target.samefile, sources)):
            raise InputError(f"writing {target} would overwrite the model being edited. Choose another name with -o.")
    require_replaceable(targets)
