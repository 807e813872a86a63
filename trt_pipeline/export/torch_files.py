"""Telling PyTorch's many kinds of file apart, without PyTorch and without unpickling."""

from __future__ import annotations

import shlex
import zipfile
from pathlib import Path
from typing import Literal

from trt_pipeline.errors import InputError

#: The classes of a pickled model are named near its start.
_SCANNED_BYTES = 1 << 20


def model_form(path: Path) -> Literal["program", "torchscript"]:
    """What kind of whole model the file is. Anything else is an error that says what to do with it."""
    names, head = _peek(path)
    if any("aotinductor/" in name or "opaque_obj" in name for name in names):
        raise InputError(
            f"{path} holds compiled code or pickled objects, which loading would run. "
            "Save the program with torch.export.save, and with nothing but tensors in it."
        )
    if any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
        return "program"
    if any(name.endswith("/constants.pkl") for name in names):
        return "torchscript"
    _refuse_ultralytics(path, head)
    if head.startswith(b"\x80") or head[8:10] == b'{"':
        raise InputError(
            f"{path} is a checkpoint, which has weights but no graph. Name the code that builds the model:\n"
            f"  torch: {{model: models.py:build, weights: {path.name}, inputs: {{x: [batch, 3, 224, 224]}}}}"
        )
    raise InputError(
        f"{path} is not a .pt2 program or TorchScript, or is truncated. "
        "Save it again, or write module:callable for a factory."
    )


def check_weights(path: Path) -> None:
    _refuse_ultralytics(path, _peek(path)[1])


def _refuse_ultralytics(path: Path, pickled: bytes) -> None:
    """Their checkpoints pickle the whole model, and their exporters rewrite its head."""
    quoted = shlex.quote(str(path))
    if b"ultralytics.nn." in pickled:
        how = f"with their tool:\n  yolo export model={quoted} format=onnx dynamic=True"
    elif b"models.yolo" in pickled:
        how = f"from their yolov5 repository:\n  python export.py --weights {quoted} --include onnx --dynamic"
    else:
        return
    raise InputError(
        f"{path} is an Ultralytics checkpoint, which runs pickled code when it is loaded. Export it {how}\n"
        f"and use the result:\n  source: {{onnx: {path.with_suffix('.onnx')}}}"
    )


def _peek(path: Path) -> tuple[list[str], bytes]:
    """The archive's members if it is one, and the start of its pickle or else of the file."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
                for name in (name for name in names if name.endswith("data.pkl")):
                    with archive.open(name) as member:
                        return names, member.read(_SCANNED_BYTES)
                return names, b""
        with path.open("rb") as file:
            head = file.read(_SCANNED_BYTES)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged ({error}). Copy or save it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f'{path} is a Git LFS pointer. Run "git lfs pull" to get the file itself.')
    return [], head
