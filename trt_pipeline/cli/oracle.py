"""`oracle`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trt_pipeline.errors import CheckFailed, InputError, quoted
from trt_pipeline.outputs import record_written, require_replaceable

if TYPE_CHECKING:
    from trt_pipeline.recipe.check import CheckOptions
    from trt_pipeline.shapes import Tensors


def oracle(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    inputs: Annotated[Path, typer.Option(metavar="IN.npz", help="An array for each input: npz or Polygraphy JSON.")],
    out: Annotated[Path | None, typer.Option("-o", metavar="OUT.npz", help="Save the results: npz or JSON.")] = None,
    tap: Annotated[list[str] | None, typer.Option(metavar="[ALIAS=]TENSOR", help="Add an inner tensor.")] = None,
    output: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Compute only these outputs.")] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Results are bit-identical at a fixed count.")
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="Take taps, tolerances and threads from its check section.")
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare these saved outputs with the results.")
    ] = None,
    scale: Annotated[str | None, typer.Option(metavar="X", help="Multiply the input by this, as in 1/255.")] = None,
    mean: Annotated[str | None, typer.Option(metavar="X[,X...]", help="Then subtract this.")] = None,
    std: Annotated[str | None, typer.Option(metavar="X[,X...]", help="Then divide by this.")] = None,
    channel_axis: Annotated[int, typer.Option(help="The axis that mean and std run along.")] = 1,
    normalize: Annotated[
        list[str] | None, typer.Option(metavar="INPUT", help="What to normalise, if there are several float inputs.")
    ] = None,
) -> None:
    """Compute a model's outputs and inner tensors on the CPU, with true FP16 rounding."""
    from trt_pipeline.graph.io import load_with_files
    from trt_pipeline.oracle.api import Normalization, Oracle
    from trt_pipeline.oracle.files import check_suffix, load_tensors, save_tensors
    from trt_pipeline.recipe.check import CheckOptions
    from trt_pipeline.recipe.load import load_recipe
    from trt_pipeline.shapes import format_shape

    if out and check_suffix(out).exists():
        for source in (*load_with_files(model)[1], inputs, compare, recipe):
            if source and source.exists() and out.samefile(source):
                raise InputError(f"-o would overwrite {source}, which this command reads. Choose another name.")
    require_replaceable([out] if out else [])
    check = load_recipe(recipe).check if recipe else CheckOptions()
    formula = None
    if scale or mean or std or normalize:
        factor, *more = _numbers("--scale", scale or "1")
        if more:
            raise InputError("--scale takes one number. Use --std for one that differs by channel.")
        formula = Normalization(factor, _numbers("--mean", mean or "0"), _numbers("--std", std or "1"), channel_axis)

    feeds = load_tensors(inputs)
    results = Oracle(
        model,
        outputs=output or None,
        taps=_parse_taps(tap, check.taps) if tap else check.taps,
        normalize=dict.fromkeys(normalize, formula) if normalize and formula else formula,
        threads=threads or check.threads,
    ).run(feeds)
    if out:
        save_tensors(out, results)
        record_written([out])
    for name, values in results.items():
        typer.echo(f"{name} {values.dtype.name} {format_shape(values.shape)}")
    if compare:
        _compare(feeds, results, load_tensors(compare), compare, check, model)


def _numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(Fraction(part.replace(" ", ""))) for part in text.split(",")]
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise InputError(f'{flag} cannot be "{text}". Write numbers such as 0.5 or 1/255, with commas.') from error


def _parse_taps(taps: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for tap in taps:
        alias, equals, tensor = tap.partition("=")
        if not alias or (equals and not tensor):
            raise InputError(f'--tap cannot be "{tap}". Write TENSOR or ALIAS=TENSOR.')
        tensor = tensor or alias
        tensor = aliases.get(tensor, tensor)
        if chosen.setdefault(alias, tensor) != tensor:
            raise InputError(f'the alias "{alias}" is given to two tensors. Choose another for one of them.')
    return chosen


def _compare(feeds: Tensors, results: Tensors, saved: Tensors, path: Path, check: CheckOptions, model: Path) -> None:
    from trt_pipeline.check.criteria import float_criteria
    from trt_pipeline.graph.io import load_model
    from trt_pipeline.oracle.rounding import narrow_type
    from trt_pipeline.records.signature import OutputMeaning, Signature
    from trt_pipeline.signature.outputs.evidence import Observed
    from trt_pipeline.signature.outputs.reading import read_outputs
    from trt_pipeline.signature.reading import read_signature
    from trt_pipeline.tasks.outputs import compare_outputs
    from trt_pipeline.tasks.padding import with_masks

    if missing := [name for name in results if name not in saved]:
        raise InputError(f"{path} lacks {quoted(missing)}. It has {quoted(saved)}: choose with --output and --tap.")
    own = check.model_copy(update={"outputs": {k: v for k, v in check.outputs.items() if k in results}})
    expected = with_masks(feeds, results)
    graph = load_model(model)
    meanings = {name: OutputMeaning(dtype=values.dtype.name, shape=values.shape) for name, values in results.items()}
    observed = Observed(
        Signature(inputs=read_signature(graph).inputs, outputs=meanings),
        graph,
        [expected],
        [{name: values.shape for name, values in feeds.items()}],
        ranked=[name for name in results if check.limits_top_class(name)],
    )
    signature = read_outputs(observed, {name: kind for name, kind in check.kinds.items() if name in results})
    criteria = float_criteria(own, narrow_type(graph) or "fp32", signature)
    comparisons = compare_outputs(expected, saved, criteria)
    for comparison in comparisons:
        figures = ", ".join(f"{metric} {value:.3g}" for metric, value in comparison.metrics.items())
        typer.echo(f"{'passed' if comparison.passed else 'failed'} {comparison.output} {figures}".rstrip())
    if failed := next((comparison for comparison in comparisons if not comparison.passed), None):
        raise CheckFailed(f'{path} differs from the oracle in "{failed.output}": {failed.problem}.')
