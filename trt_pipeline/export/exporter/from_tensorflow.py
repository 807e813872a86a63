"""A SavedModel or a Keras model, through tf2onnx."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

os.environ.update(CUDA_VISIBLE_DEVICES="-1", KERAS_BACKEND="tensorflow", TF_ENABLE_ONEDNN_OPTS="0")

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from .job import ExportError, Job, attempt, unknown
from .signature import Arrays, Input, axis_sizes, chosen, named_axes, record, with_options

_OPSET = 17
#: tf2onnx's own conversion refuses per-class boxes, and makes a graph that TensorRT-RTX cannot build.
_KEPT = {"CombinedNonMaxSuppression": "ai.onnx.converters.tensorflow"}
#: Freezing holds the weights in a protobuf, which stops at 2 GB.
_LARGE_BYTES = 1 << 30

Call = Callable[[dict[str, Any]], Mapping[str, Any]]


def export(job: Job, folder: Path) -> Job:
    path = Path(job["model"])
    call, declared = _saved_model(path, job) if path.is_dir() else _keras(path, job)
    inputs = with_options(declared, job)
    specs = [
        tf.TensorSpec([None if isinstance(size, str) else size for size in entry.shape or ()], entry.dtype)
        for entry in inputs
    ]
    specs = [tf.TensorSpec.from_spec(spec, entry.name) for spec, entry in zip(specs, inputs, strict=True)]

    def compute(*tensors: Any) -> dict[str, Any]:
        results = call({entry.name: tensor for entry, tensor in zip(inputs, tensors, strict=True)})
        return {name: results[name] for name in chosen(results, job)}

    def run(feeds: Arrays) -> Arrays:
        return {name: value.numpy() for name, value in compute(*map(tf.constant, feeds.values())).items()}

    result = record(inputs, axis_sizes(inputs, job), run, folder)
    weights = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    vars(np).setdefault("product", np.prod)  # NumPy 2 removed it, and tf2onnx calls it for large models
    with attempt("tf2onnx", "Change that part of the model.", "model"):
        proto, external = tf2onnx.convert.from_function(
            tf.function(compute, autograph=False),
            specs,
            opset=job["opset"] or _OPSET,
            custom_ops=_KEPT,
            custom_op_handlers={"Erfc": (_erfc, [])},
            extra_opset=[onnx.helper.make_opsetid(domain, 1) for domain in _KEPT.values()],
            large_model=weights > _LARGE_BYTES,
        )
    _refuse_unconverted(proto.graph)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    for name, data in external.name_to_tensor_data.items() if external else ():
        (folder / name).write_bytes(data)
    return result


def _saved_model(path: Path, job: Job) -> tuple[Call, list[Input]]:
    with attempt(f"loading {path}", "Save it again.", "model"):
        loaded = tf.saved_model.load(str(path))
    names = list(loaded.signatures)
    if not names:
        raise ExportError(f"{path} has no signature. Save it with signatures=..., or with Keras' export.", "model")
    name = job["signature"] or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise unknown("signature", name, names, "signature")
    specs = loaded.signatures[name].structured_input_signature[1]
    inputs = [_input(key, spec.shape, spec.dtype) for key, spec in sorted(specs.items())]
    # Through `loaded`, which owns the variables.
    return lambda feeds: dict(sorted(loaded.signatures[name](**feeds).items())), inputs


def _keras(path: Path, job: Job) -> tuple[Call, list[Input]]:
    advice = "A model with custom or Lambda layers can be written as a SavedModel by model.export()."
    with attempt(f"loading {path}", advice, "model"):
        model = tf.keras.models.load_model(str(path), compile=False, safe_mode=True)
    structure = None
    if symbols := getattr(model, "inputs", None):
        structure = symbols[0] if len(symbols) == 1 and isinstance(model, tf.keras.Sequential) else model.input
        names = sorted(structure) if isinstance(structure, dict) else [symbol.name for symbol in symbols]
        pairs = zip(names, tf.nest.flatten(structure), strict=True)
        inputs = [_input(name, symbol.shape, symbol.dtype) for name, symbol in pairs]
    else:
        inputs = [Input(name) for name in job["inputs"]]

    def call(feeds: dict[str, Any]) -> Mapping[str, Any]:
        tensors = list(feeds.values())
        if structure is not None:
            results = model(tf.nest.pack_sequence_as(structure, tensors), training=False)
        else:
            results = model(tensors if len(tensors) > 1 else tensors[0], training=False)
        if isinstance(results, Mapping):
            return results
        flat, names = tf.nest.flatten(results), getattr(model, "output_names", None) or []
        if len(set(names)) != len(flat):
            names = [f"output_{index}" for index in range(len(flat))] if len(flat) > 1 else ["output"]
        return dict(zip(names, flat, strict=True))

    return call, inputs


def _input(name: str, shape: Any, dtype: Any) -> Input:
    known, type_name = tf.TensorShape(shape), tf.as_dtype(dtype).name
    if type_name == "string":
        message = f'input "{name}" is a string, which TensorRT cannot take. Use a signature that takes numbers.'
        raise ExportError(message, "signature")
    return Input(name, None if known.rank is None else named_axes(name, known.as_list()), type_name)


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Keras 3's GELU is written with erfc, which tf2onnx lacks."""
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    one = graph.make_const(tf2onnx.utils.make_name(f"{node.name}/one"), np.ones((), dtype))
    erf = graph.make_node("Erf", node.input[:1], op_name_scope=node.name)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _refuse_unconverted(graph: Any) -> None:
    """tf2onnx only logs an operator that it cannot convert, and leaves it in the graph."""
    for node in graph.node:
        if node.op_type not in _KEPT and not onnx.defs.has(node.op_type, node.domain):
            raise ExportError(
                f'tf2onnx cannot convert {node.op_type}, at node "{node.name}". '
                'Replace it in the model, or choose "outputs" that do not need it.',
                "model",
            )
        for attribute in node.attribute:
            _refuse_unconverted(attribute.g)
