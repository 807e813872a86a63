"""Opening a bundle, and refusing one that is damaged."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from trt_pipeline.bundle.manifest import FORMAT_VERSION, Manifest
from trt_pipeline.bundle.upgrade import upgrade_fields, with_signature
from trt_pipeline.errors import InputError
from trt_pipeline.records.engine import EngineRecord
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import BatchAxes
from trt_pipeline.storage import sha256_file

MANIFEST, REPORT, PLAN = "manifest.json", "report.html", "model.plan"
_RESTORE = "Copy the bundle again, or rebuild it."


@dataclass(frozen=True)
class Bundle:
    """A bundle's folder and its manifest."""

    path: Path
    manifest: Manifest

    @property
    def plan(self) -> Path:
        return self.path / PLAN

    @property
    def engine(self) -> EngineRecord:
        if self.manifest.engine is None:
            reason = self.manifest.stages["build"].reason
            raise InputError(f"{self.path} has no engine ({reason}). Run its recipe through the build stage.")
        return self.manifest.engine

    @property
    def signature(self) -> Signature:
        """Empty until the graph has been checked."""
        return self.manifest.signature or Signature()

    @property
    def batch_axes(self) -> BatchAxes:
        return self.signature.batch_axes

    def file(self, name: str) -> Path:
        """A file that the manifest names, which must not lead out of the bundle."""
        relative = PurePosixPath(name)
        plain = not relative.is_absolute() and ".." not in relative.parts and not set(name) & {"\\", "\0"}
        if not plain or not (self.path / name).resolve().is_relative_to(self.path.resolve()):
            raise InputError(f'{self.path / MANIFEST} names "{name}", which is outside the bundle. {_RESTORE}')
        return self.path / name


def open_bundle(path: str | Path, *, check_files: bool = True) -> Bundle:
    """Read a bundle's manifest and, unless told not to, check every file against its hash."""
    folder = Path(path).expanduser()
    folder = folder.parent if folder.name == MANIFEST else folder
    bundle = Bundle(folder, _read_manifest(folder / MANIFEST))
    if check_files:
        for name, expected in _hashes(bundle.manifest):
            file = bundle.file(name)
            if not file.is_file():
                raise InputError(f"{file} is missing. {_RESTORE}")
            if sha256_file(file) != expected:
                raise InputError(f"{file} is damaged: its SHA-256 is not the one in the manifest. {_RESTORE}")
    return Bundle(folder, with_signature(bundle.manifest, bundle.file))


def _hashes(manifest: Manifest) -> list[tuple[str, str]]:
    hashes = list(manifest.files.items())
    if engine := manifest.engine:
        hashes += [(PLAN, engine.sha256), *((library.path, library.sha256) for library in engine.plugins)]
    return list(dict.fromkeys(hashes))


def _read_manifest(path: Path) -> Manifest:
    try:
        data = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f'{path.parent} is not a bundle: it has no {MANIFEST}. Name the folder that "run" wrote.'
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {_RESTORE}") from error
    version = data.get("format_version") if isinstance(data, dict) else None
    if version is None:
        raise InputError(f"{path} is not the manifest of a trt-pipeline bundle: it has no format_version.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this trt-pipeline reads version {FORMAT_VERSION}. "
            "Upgrade trt-pipeline."
        )
    try:
        return Manifest.model_validate(upgrade_fields(data))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is damaged ({where}: {problem['msg']}). {_RESTORE}") from error
