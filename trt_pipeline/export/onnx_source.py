"""An ONNX model by path, URL or `hf://`, with the files that hold its weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urljoin

from trt_pipeline.cache import digest
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.export import hub
from trt_pipeline.export.companions import PATTERNS, Companions, beside, depends_on_them
from trt_pipeline.export.download import download, verify
from trt_pipeline.export.locations import HubFile, Url, parse_location, stays_inside
from trt_pipeline.export.memo import about_file, file_hash
from trt_pipeline.export.options import SourceOptions
from trt_pipeline.graph.io import load_model, weight_files
from trt_pipeline.storage import cache_entry


@dataclass(frozen=True)
class OnnxSource:
    path: Path
    #: Where it came from, with the commit if that is the hub.
    origin: Path | Url | HubFile
    fingerprint: dict[str, str]
    companions: Companions


def fetch_onnx(source: SourceOptions, *, refresh: bool) -> OnnxSource:
    origin = parse_location(source.onnx or "")
    name = PurePosixPath(origin.name).name
    if isinstance(origin, Url):
        # Two models may share a graph file and differ in their weights, so the URL is part of the key.
        folder = cache_entry("downloads", "onnx", digest([str(origin), source.sha256]))
        path = download(origin, folder / name, source.checksum(name))
    elif isinstance(origin, HubFile):
        path = hub.fetch(origin, refresh=refresh)
        origin = hub.pinned(origin, path)
    else:
        path = origin
    hashes = {name: file_hash(path)}
    verify(origin, hashes[name], source.checksum(name))

    checksums = source.sha256 if isinstance(source.sha256, dict) else {}
    for location in about_file(path, weight_files):
        weights = _fetch_weights(origin, path, location, checksums.get(location))
        hashes[location] = file_hash(weights)
        verify(f'"{location}" of {origin}', hashes[location], checksums.get(location))
    if unused := [name for name in checksums if name not in hashes]:
        message = f'the model has no file "{unused[0]}". {suggest(unused[0], hashes)}'
        raise InputError(message, key=("source", "sha256"))
    if isinstance(origin, HubFile):
        hashes["revision"] = str(origin.revision)
    companions = _companions(origin, path, refresh)
    hashes |= {name: file_hash(file) for name, file in companions.files.items()}
    return OnnxSource(path, origin, hashes, companions)


def _companions(origin: Path | Url | HubFile, model: Path, refresh: bool) -> Companions:
    """They lie beside the model, or above the `onnx` folder that the hub's repositories keep it in."""
    if isinstance(origin, Url):
        return Companions()
    if isinstance(origin, Path):
        return beside(model)
    inner = PurePosixPath(origin.name).parents
    companions = Companions(list(model.parents)[: len(inner)])
    if refresh:
        patterns = [str(folder / pattern) for folder in inner for pattern in PATTERNS]
        hub.fetch_optional(origin, patterns, lambda: bool(companions.files) or not depends_on_them(load_model(model)))
    return companions


def _fetch_weights(origin: Path | Url | HubFile, model: Path, location: str, sha256: str | None) -> Path:
    path = model.parent / location
    if isinstance(origin, Path):
        if not path.is_file() or not path.resolve().is_relative_to(model.parent.resolve()):
            load_model(model)  # knows which links are fine, and what to say about the rest
        return path
    # The location is the remote file's to choose, and decides where we write.
    if not stays_inside(location):
        raise InputError(
            f'{origin}: its external weights "{location}" are outside the model\'s folder. '
            "Save the model again with its weights beside it."
        )
    if isinstance(origin, HubFile):
        return hub.fetch(replace(origin, name=str(PurePosixPath(origin.name).parent / location)))
    if sha256 is None and not origin.text.lower().startswith("https:"):
        raise InputError(
            f'plain http cannot vouch for the external weights "{location}". '
            "Use https, or make sha256 a mapping with the checksum of each file.",
            key=("source", "sha256"),
        )
    return download(Url(urljoin(origin.text, quote(location))), path, sha256)
