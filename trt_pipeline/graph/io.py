"""Loading and saving ONNX files. Nothing else in the package does either."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from trt_pipeline.errors import InputError
from trt_pipeline.graph.legacy import read_per_channel
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import constants, from_proto, inline_weight, to_proto
from trt_pipeline.graph.weights import WeightReader, append_weight, external_reference, is_large
from trt_pipeline.shapes import Array
from trt_pipeline.storage import replacing

#: Above this, weights go into `<name>.data`. Protobuf stops at 2 GB, and needs two copies long before.
EXTERNAL_BYTES = 512 << 20

_CHECKPOINT = "Export it to ONNX first, or name it under the recipe's source.torch."
_IMPOSTORS = {
    b"version https://git-lfs": 'a Git LFS pointer. Run "git lfs pull" to get the model itself.',
    b"PK\x03\x04": f"a zip archive, as PyTorch and Keras checkpoints are. {_CHECKPOINT}",
    **{bytes([0x80, protocol]): f"a pickle, as older checkpoints are. {_CHECKPOINT}" for protocol in range(2, 6)},
    b"\x89HDF": "a Keras HDF5 file. Name it under the recipe's source.tensorflow.",
    **dict.fromkeys((b"ftrt", b"vtrt"), "a TensorRT plan. Use the ONNX model that it was built from."),
    b"<": "a web page, probably from a download that failed. Download the model again.",
}


def load_model(path: Path) -> Model:
    """Read an ONNX file. External weights are mapped, not loaded."""
    return _load(path, WeightReader(path))


def load_with_files(path: Path) -> tuple[Model, list[Path]]:
    """The model, and every file that it was read from."""
    reader = WeightReader(path)
    return _load(path, reader), [path, *reader.files]


def weight_files(path: Path) -> list[str]:
    """The external files that the model names. Whether it is a valid model is for `load_model` to say."""
    data = path.read_bytes()
    if b"location" not in data:
        return []
    try:
        return list(dict.fromkeys(_locations(onnx.ModelProto.FromString(data))))
    except DecodeError:
        return []


def save_model(model: Model, path: Path) -> list[Path]:
    """Write `model` whole or not at all, and return the files written."""
    if sum(constant.values.nbytes for constant in constants(model)) <= EXTERNAL_BYTES:
        with replacing(path) as scratch:
            scratch.write_bytes(to_proto(model).SerializeToString())
        return [path]

    data_path = path.with_name(f"{path.name}.data")
    with replacing(path) as scratch, replacing(data_path) as data_scratch, data_scratch.open("wb") as data:

        def write(name: str, values: Array) -> onnx.TensorProto:
            if not is_large(values):
                return inline_weight(name, values)
            return external_reference(name, values, data_path.name, append_weight(data, values))

        scratch.write_bytes(to_proto(model, write).SerializeToString())
    return [path, data_path]


def _load(path: Path, reader: WeightReader) -> Model:
    proto = _parse(path)
    try:
        model = from_proto(proto, reader)
        read_per_channel(model)
        return model
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise InputError(f"{path} is not a valid ONNX model ({error!r}). Export it again.") from error


def _parse(path: Path) -> onnx.ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}. Check the path.") from error
    for magic, what in _IMPOSTORS.items():
        if data.startswith(magic):
            raise InputError(f"{path} is not an ONNX model but {what}")
    if data[8:10] == b'{"':
        raise InputError(f"{path} is not an ONNX model but a safetensors checkpoint. {_CHECKPOINT}")
    damaged = f"{path} ({len(data):,} bytes) is not an ONNX model, or is truncated. Copy or export it again."
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InputError(f"{path} nests subgraphs more than about 30 deep, which protobuf cannot read.") from error
        raise InputError(damaged) from error
    if not proto.graph.output or not proto.opset_import:
        raise InputError(damaged)
    return proto


def _locations(message: Any) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (str(entry.value) for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.name != "value_info":
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)
