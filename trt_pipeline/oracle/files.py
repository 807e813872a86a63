"""Tensors on disk, as npz or as the JSON that Polygraphy saves and loads. Nothing is ever unpickled."""

from __future__ import annotations

import base64
import io
import json
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.storage import replacing, write_text

SUFFIXES = (".npz", ".json")
_DAMAGED = (ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def load_tensors(path: str | Path) -> dict[str, Array]:
    """The arrays of an npz file, or of a file from Polygraphy's `--save-inputs` or `--save-outputs`."""
    path = Path(path)
    return _read_polygraphy(path) if path.suffix.lower() == ".json" else read_npz(path)


def save_tensors(path: str | Path, tensors: Tensors, role: Literal["inputs", "outputs"] = "outputs") -> None:
    """Write whole or not at all, in the format that the suffix names. Polygraphy has a layout for each `role`."""
    path = check_suffix(Path(path))
    arrays = {name: storable(values) for name, values in tensors.items()}
    if path.suffix.lower() == ".json":
        from polygraphy.comparator import RunResults
        from polygraphy.json import to_json

        results = RunResults()
        results.add([arrays], runner_name="oracle")
        write_text(path, to_json([arrays] if role == "inputs" else results))
        return
    # Not numpy.savez, which takes names as keywords and so cannot save a tensor called "file".
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def check_suffix(path: Path) -> Path:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot tell which format {path} should have. End its name in .npz, or in .json.")
    return path


def storable(values: Array) -> Array:
    """The npy format has neither bfloat16 nor Python strings. FP32 and fixed-width text hold them exactly."""
    values = np.asarray(values, order="C")
    if values.dtype.type.__module__ == "ml_dtypes":
        return values.astype(np.float32)
    return values.astype(str) if values.dtype.kind == "O" else values


def read_npz(path: Path) -> dict[str, Array]:
    advice = "Write it with numpy.savez(path, input_name=array), with no Python objects in it."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: array for name, array in archive.items() if isinstance(array, np.ndarray)}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.") from error
    except _DAMAGED as error:
        raise InputError(f"{path} is not a readable npz file ({error}). {advice}") from error


def npz_names(path: Path) -> list[str]:
    """Those of its arrays, or none if it cannot be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, *_DAMAGED):
        return []


def _read_polygraphy(path: Path) -> dict[str, Array]:
    """Polygraphy's own reader hands PyTorch tensors to an unpickler, so it is not used."""
    try:
        runs = _runs(json.loads(path.read_bytes()))
        if len(runs) != 1:
            raise InputError(f"{path} holds {len(runs)} runs. Save one runner and one iteration to a file.")
        return {name: _decode(entry, name, path) for name, entry in runs[0].items()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (*_DAMAGED, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a file from Polygraphy's --save-inputs or --save-outputs ({error!r}). Save it again."
        ) from error


def _runs(document: Any) -> list[Any]:
    """Inputs are a list of feeds and outputs a list of runners' iterations, unless each has a file of its own."""
    if isinstance(document, list):
        return document
    if document.get("polygraphy_class") == "RunResults":
        return [iteration["outputs"] for _, iterations in document["lst"] for iteration in iterations]
    return [document["outputs"] if document.get("polygraphy_class") == "IterationResult" else document]


def _decode(entry: Any, name: str, path: Path) -> Array:
    entry = entry.get("values", entry)
    if "tensor" in entry:
        raise InputError(f'{path}: "{name}" is a pickled PyTorch tensor. Save it as a numpy array.')
    return np.lib.format.read_array(io.BytesIO(base64.b64decode(entry["array"], validate=True)), allow_pickle=False)
