"""Weights that live outside the protobuf. They are mapped, so a 2 GB model costs no memory until it is read."""

from __future__ import annotations

import math
import mmap
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array

#: Smaller constants always stay in the protobuf, where shape inference can read them.
LARGE_BYTES = 1024
_CHUNK_BYTES = 32 << 20


def is_large(values: Array) -> bool:
    """Whether `values` is worth keeping outside, and is stored as numpy holds it (not packed, not text)."""
    plain = values.dtype.kind in "biuf" or values.dtype.name.startswith(("bfloat16", "float8"))
    return plain and values.nbytes > LARGE_BYTES


def external_reference(name: str, values: Array, location: str, offset: int = 0) -> onnx.TensorProto:
    data_type = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=data_type)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", values.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class WeightReader:
    """Reads the tensors of the model at `model_path`, wherever their bytes are."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self.files: dict[Path, mmap.mmap | bytes] = {}

    def __call__(self, tensor: onnx.TensorProto) -> Array:
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            return self._read_external(tensor)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InputError(
                f'the data of weight "{tensor.name}" is damaged or cut short ({error}). Copy or export the model again.'
            ) from error

    def _read_external(self, tensor: onnx.TensorProto) -> Array:
        where = {entry.key: entry.value for entry in tensor.external_data}
        data, offset = self._map(where["location"]), int(where.get("offset", 0))
        dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
        if dtype.name.endswith(("int4", "int2")) or dtype.name.startswith(("float4", "float6")):
            end = offset + int(where["length"]) if "length" in where else None
            packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data[offset:end])
            return numpy_helper.to_array(packed)
        return np.frombuffer(data, dtype, count, offset).reshape(tuple(tensor.dims))

    def _map(self, location: str) -> mmap.mmap | bytes:
        path = self._model_path.parent / location
        if path in self.files:
            return self.files[path]
        # The Hugging Face cache links a model and its weights into one folder of blobs, hence the second home.
        homes = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        if Path(location).is_absolute() or not any(path.resolve().is_relative_to(home) for home in homes):
            raise InputError(
                f'its external weights "{location}" are outside the model\'s folder. '
                "Save the model again with its weights beside it."
            )
        if not path.is_file():
            raise InputError(f'its external weights "{location}" are missing. Put that file at {path}.')
        with path.open("rb") as file:
            empty = path.stat().st_size == 0
            self.files[path] = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self.files[path]


def append_weight(file: BinaryIO, values: Array) -> int:
    """Write `values` at the next aligned offset, and return that offset."""
    file.write(bytes(-file.tell() % 64))
    offset = file.tell()
    flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _CHUNK_BYTES):
        file.write(flat[start : start + _CHUNK_BYTES].data)
        release_pages(values)
    return offset


def release_pages(values: Array) -> None:
    """Give back the memory that reading a mapped weight took. It is read again on demand."""
    owner: object = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
