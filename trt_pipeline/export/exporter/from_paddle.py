"""A Paddle inference model, cut and reshaped in Paddle and then converted by paddle2onnx."""

from __future__ import annotations

import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle2onnx import command

from .job import ExportError, Job, attempt, unknown
from .signature import Arrays, Input, Sizes, axis_sizes, cases, named_axes, record, running, with_options

_OPSET = 17
_NMS = ("pd_op.multiclass_nms3", "pd_op.multiclass_nms", "pd_op.matrix_nms")
_FEEDS = ("pd_op.data", "pd_op.feed")

#: Paddle's tensors by name.
Values = dict[str, Any]


def export(job: Job, folder: Path) -> Job:
    paddle.enable_static()
    with attempt(f"loading {job['model']}", "It must be an inference model, with its own weights.", "model"):
        program, values, outputs = _load(job, folder)
    if job["cut_nms"]:
        outputs = _before_nms(program)
    elif job["outputs"]:
        outputs = {}
    outputs.update({name: _lookup(name, values, "outputs") for name in job["outputs"]})
    feeds = _cut(program, {name: _lookup(name, values, "inputs") for name in job["inputs"]}, outputs)

    declared = [Input(name, named_axes(name, value.shape), _dtype(value)) for name, value in feeds.items()]
    inputs = with_options(declared, job)
    for before, after in zip(declared, inputs, strict=True):
        if before.dtype != after.dtype or len(before.shape or ()) != len(after.shape or ()):
            message = f'"{before.name}" is {before.dtype} {list(before.shape or ())}, and only its sizes can change.'
            raise ExportError(message, "inputs")
    sizes = axis_sizes(inputs, job)
    if inputs != declared:
        _reshape(program, feeds, inputs, sizes)

    def run(batch: Arrays) -> Arrays:
        return dict(zip(outputs, _run(program, batch, list(outputs.values())), strict=True))

    result = record(inputs, sizes, run, folder)
    _convert(program, feeds, outputs, job, folder)
    return result


def _load(job: Job, folder: Path) -> tuple[Any, Values, Values]:
    """The program in Paddle 3's form, its tensors, and its outputs."""
    # Paddle looks for the two files under one name, and prefers a .json that lies beside a .pdmodel.
    path, prefix = Path(job["model"]), folder / "source"
    shutil.copyfile(path, prefix.with_suffix(path.suffix))
    if job["weights"]:
        shutil.copyfile(job["weights"], prefix.with_suffix(".pdiparams"))
    values: Values = {}
    if path.suffix == ".pdmodel":
        with paddle.pir_utils.OldIrGuard():
            legacy = paddle.static.load_inference_model(str(prefix), _executor())[0]
        program, variables = paddle.base.libpaddle.pir.translate_to_pir_with_param_map(legacy.desc)
        values = {name: versions[-1] for name, versions in variables.items() if versions}
    else:
        program = paddle.static.load_inference_model(str(prefix), _executor())[0]

    outputs: Values = {}
    seen: Counter[str] = Counter()
    for op in program.global_block().ops:
        kind = op.name().partition(".")[2]
        if op.name() in _FEEDS:
            values[op.attrs()["name"]] = op.result(0)
        elif kind == "fetch":
            outputs[op.attrs()["name"]] = op.operand_source(0)
        elif kind not in ("parameter", "combine") and op.results():
            values[f"{kind}.{seen[kind]}"] = op.result(0)
            values.update({f"{kind}.{seen[kind]}.{n}": op.result(n) for n in range(1, op.num_results())})
            seen[kind] += 1
    return program, {**values, **outputs}, outputs


def _lookup(name: str, values: Values, key: str) -> Any:
    if name not in values:
        raise unknown("tensor", name, values, key)
    return values[name]


def _before_nms(program: Any) -> Values:
    found = [op for op in program.global_block().ops if op.name() in _NMS]
    if len(found) != 1:
        raise ExportError(
            f'cut_nms needs one multiclass or matrix NMS, and the model has {len(found)}. Use "outputs" instead.',
            "cut_nms",
        )
    boxes, scores = found[0].operand_source(0), found[0].operand_source(1)
    if len(scores.shape) != 3:
        message = f'this NMS takes scores {scores.shape}, not [B,C,N]. Name the tensors to keep in "outputs".'
        raise ExportError(message, "cut_nms")
    return {"boxes": boxes, "scores": scores}


def _cut(program: Any, chosen: Values, outputs: Values) -> Values:
    """Feed the `chosen` tensors rather than compute them, drop what `outputs` do not need, and give the inputs."""
    block = program.global_block()
    for name, value in chosen.items():
        if value.get_defining_op().name() not in _FEEDS:
            fed = _feed(program, name, value, value.shape)
            outputs.update({key: fed for key, output in outputs.items() if output.is_same(value)})
    for op in reversed(block.ops):
        if op.name() == "pd_op.fetch":
            block.remove_op(op)
    paddle.static.pir_io.pir_prune_with_input(program, [], list(outputs.values()))
    feeds = {op.attrs()["name"]: op.result(0) for op in block.ops if op.name() in _FEEDS}
    if unused := [name for name in chosen if name not in feeds]:
        raise ExportError(f'the outputs do not depend on "{unused[0]}". Remove it from "inputs".', "inputs")
    return feeds


def _feed(program: Any, name: str, value: Any, shape: list[int]) -> Any:
    """A new input, which takes the place of `value`."""
    with paddle.static.program_guard(program):
        paddle.pir.set_insertion_point(value.get_defining_op())
        fed = paddle._pir_ops.data(name, shape, value.dtype, paddle.base.core.Place())
        paddle.pir.reset_insertion_point_to_end()
    value.replace_all_uses_with(fed)
    return fed


def _reshape(program: Any, feeds: Values, inputs: Sequence[Input], sizes: Sizes) -> None:
    """Give the inputs their new shapes, and every tensor after them too.

    paddle2onnx turns recorded sizes into constants, and Paddle cannot infer them afresh. So run the
    program at both sizes: an axis that differs between the runs is dynamic.
    """
    for entry in inputs:
        shape = [-1 if isinstance(size, str) else size for size in entry.shape or ()]
        stale = feeds[entry.name]
        feeds[entry.name] = _feed(program, entry.name, stale, shape)
        program.global_block().remove_op(stale.get_defining_op())
    computed = [
        value
        for op in program.global_block().ops
        for value in op.results()
        if op.num_operands() and value.initialized() and value.is_dense_tensor_type() and len(value.shape)
        if not value.use_empty() or value.is_same(op.result(0))
    ]
    twins = paddle.pir.IrMapping()
    probe = program.clone(twins)
    with paddle.static.program_guard(probe):
        shapes = [paddle.shape(twins.look_up(value)) for value in computed]
    observed = []
    for label, batch in cases(inputs, sizes).items():
        with running(label, batch):
            observed.append(_run(probe, batch, shapes))
    for value, first, second in zip(computed, *observed, strict=True):
        recorded = value.shape
        if len(first) == len(recorded):
            axes = zip(first, second, recorded, strict=True)
            shape = [int(one) if one == other and old != -1 else -1 for one, other, old in axes]
            value.set_type(paddle.pir.create_shaped_type(value.type(), shape))


def _convert(program: Any, feeds: Values, outputs: Values, job: Job, folder: Path) -> None:
    with paddle.static.program_guard(program):
        for column, (name, value) in enumerate(outputs.items()):
            paddle._pir_ops.fetch(value, name, column).persistable = True
    paddle.core.serialize_pir_program(program, str(folder / "cut.json"), True, False, True)
    paddle.static.pir_io.save_vars_pir(str(folder), program, filename="cut.pdiparams")
    options = {
        "model_dir": folder,
        "model_filename": "cut.json",
        "params_filename": "cut.pdiparams",
        "save_file": folder / "model.onnx",
        "opset_version": job["opset"] or _OPSET,
        # Its default tool runs "pip install" for whatever it misses.
        "optimize_tool": "None",
    }
    sys.argv = ["paddle2onnx", *(word for key, value in options.items() for word in (f"--{key}", str(value)))]
    print(*sys.argv, flush=True)
    advice = 'The log names the operators that it lacks; "outputs" or "cut_nms" can leave them out.'
    with attempt("paddle2onnx", advice, "model"):
        command.main()
    if not (folder / "model.onnx").stat().st_size:
        raise ExportError(f"paddle2onnx cannot convert the model. {advice}", "model")


def _executor() -> Any:
    return paddle.static.Executor(paddle.CPUPlace())


def _run(program: Any, feeds: Arrays, wanted: list[Any]) -> Any:
    # On a copy, as the executor adds operators to what it runs.
    twins = paddle.pir.IrMapping()
    return _executor().run(program.clone(twins), feed=feeds, fetch_list=[*map(twins.look_up, wanted)])


def _dtype(value: Any) -> str:
    return str(paddle.base.data_feeder.convert_dtype(value.dtype))
