"""Recognising a plan from its first bytes, which needs neither TensorRT nor a GPU."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from pydantic import JsonValue

from trt_pipeline.errors import InputError
from trt_pipeline.outputs import record_written, require_replaceable
from trt_pipeline.records.engine import BackendName
from trt_pipeline.schema import Record
from trt_pipeline.storage import replacing

# The classic tag and the version's place are those that `trtexec --getPlanVersionOnly` reads. It trusts that place
# only while the word after the tag is zero. RTX's tag was seen in plans from 1.7, which share the layout.
_TAGS: dict[bytes, BackendName] = {b"ftrt": "tensorrt", b"vtrt": "rtx"}
_HEADER_BYTES, _LAYOUT, _VERSION = 28, slice(4, 8), slice(24, 28)
_LENGTH_BYTES, _MAX_METADATA_BYTES = 4, 16 << 20


class PlanInfo(Record):
    """What a plan's header says. The rest of the file may still be truncated or damaged."""

    backend: BackendName
    version: str | None
    """All four parts, or null if the header has a layout that we do not know."""
    size_bytes: int
    """Of the plan itself, without any prefix."""
    prefix_bytes: int = 0
    """What Ultralytics put in front: a length, then JSON. TensorRT and Triton refuse a file that has it."""
    metadata: dict[str, JsonValue] | None = None
    """That JSON, with the class names, image size and task."""


def describe_plan(path: Path) -> PlanInfo | None:
    """`None` if `path` is neither a raw plan nor one with Ultralytics' prefix."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return _describe(file)


def write_raw_plan(path: Path, destination: Path) -> PlanInfo:
    """Copy the plan in `path` to `destination` without its prefix, and describe the file that was read."""
    if destination.is_dir():
        raise InputError(f"{destination} is a folder. Name the file to write, such as {destination / 'model.plan'}.")
    if destination.exists() and destination.samefile(path):
        raise InputError(f"{destination} is the file being read, and its metadata would be lost. Choose another name.")
    if (info := describe_plan(path)) is None:
        raise InputError(f"{path} is not a TensorRT plan, with or without Ultralytics' prefix. Check the path.")
    require_replaceable([destination])
    with path.open("rb") as source, replacing(destination) as scratch, scratch.open("wb") as target:
        source.seek(info.prefix_bytes)
        shutil.copyfileobj(source, target)
    record_written([destination])
    return info


def _describe(file: BinaryIO) -> PlanInfo | None:
    header, start = file.read(_HEADER_BYTES), 0
    if header[:4] not in _TAGS:
        length = int.from_bytes(header[:_LENGTH_BYTES], "little")
        if length > _MAX_METADATA_BYTES:
            return None
        start = file.seek(_LENGTH_BYTES + length)
        header = file.read(_HEADER_BYTES)
    if header[:4] not in _TAGS or len(header) < _HEADER_BYTES:
        return None
    known = not any(header[_LAYOUT]) and any(header[_VERSION])
    try:
        return PlanInfo(
            backend=_TAGS[header[:4]],
            version=".".join(map(str, header[_VERSION])) if known else None,
            size_bytes=os.fstat(file.fileno()).st_size - start,
            prefix_bytes=start,
            metadata=_read_metadata(file, start) if start else None,
        )
    except (ValueError, RecursionError):  # what stands in front is not a JSON object
        return None


def _read_metadata(file: BinaryIO, end: int) -> dict[str, JsonValue]:
    file.seek(_LENGTH_BYTES)
    metadata = json.loads(file.read(end - _LENGTH_BYTES))
    if not isinstance(metadata, dict):
        raise ValueError("not an object")
    return metadata
