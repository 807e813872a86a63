"""A package: what a service loads from a bundle, with nothing of the user's data or of the host that built it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

from trt_pipeline.bundle.manifest import Manifest, StageRecord
from trt_pipeline.bundle.publish import own_files, publish, staging
from trt_pipeline.bundle.reader import MANIFEST, PLAN, Bundle, open_bundle
from trt_pipeline.bundle.usage import sample_settings
from trt_pipeline.errors import InputError
from trt_pipeline.handover.servable import open_servable
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.records.precision import TIMING_ONLY
from trt_pipeline.records.signature import Signature, TensorMeaning
from trt_pipeline.storage import copy_file

_Meaning = TypeVar("_Meaning", bound=TensorMeaning)


def write_package(bundle: str | Path, output: str | Path) -> Bundle:
    """Write the plan, its plugins, the tokenizer and a manifest to `output`, which is replaced whole."""
    source, destination = open_servable(bundle), Path(output).expanduser()
    if source.manifest.timing_only:
        raise InputError(f"{source.path} is not fit for a service: {TIMING_ONLY}")
    manifest = _for_a_service(source)
    with staging(destination) as folder:
        if own_files(destination) and not open_bundle(destination, check_files=False).manifest.package:
            raise InputError(f"{destination} holds a bundle, which the package would replace. Choose another -o.")
        for name in manifest.files:
            copy_file(source.file(name), folder / name)
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        open_bundle(folder)  # a run may have replaced the bundle meanwhile
        publish(folder, destination)
    return Bundle(destination, manifest)


def _for_a_service(bundle: Bundle) -> Manifest:
    """It lists what stays, so that a field that is added later stays out until someone has judged it."""
    manifest, engine = bundle.manifest, bundle.engine
    names = [PLAN, *(library.path for library in engine.plugins)]
    names += [manifest.tokenization.tokenizer] if manifest.tokenization else []
    return Manifest(
        format_version=manifest.format_version,
        package=True,
        name=manifest.name,
        created=manifest.created,
        stages={stage: StageRecord(status=record.status) for stage, record in manifest.stages.items()},
        recipe={"samples": sample_settings(bundle)},
        tools={},
        files={name: manifest.files[name] for name in names},
        check=CheckRecord(criteria=manifest.criteria, trials=[]),
        signature=_without_evidence(bundle.signature),
        preprocessing=manifest.preprocessing,
        tokenization=manifest.tokenization,
        class_names=manifest.class_names,
        engine=engine.model_copy(update={"kernels": [], "work": [], "work_notes": []}),
    )


def _without_evidence(signature: Signature) -> Signature:
    """Evidence names files and nodes."""

    def plain(meaning: _Meaning) -> _Meaning:
        settings: dict[str, Any] = {key: value for key, value in meaning.settings.items() if key != "expects"}
        return meaning.model_copy(update={"because": "", "axes_because": "", "settings": settings})

    inputs = {name: plain(meaning) for name, meaning in signature.inputs.items()}
    outputs = {name: plain(meaning) for name, meaning in signature.outputs.items()}
    return signature.model_copy(update={"inputs": inputs, "outputs": outputs})
