"""Every rule for bundles of earlier releases. They run once, on reading, so no later code has a special case."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.text.settings import with_role
from trt_pipeline.records.comparison import OutputKind
from trt_pipeline.records.signature import InputMeaning, OutputMeaning, Signature
from trt_pipeline.shapes import Tensors

Json = dict[str, Any]


def upgrade_fields(manifest: Json) -> Json:
    """Move what was stored elsewhere to where it is now, in place."""
    for rule in (_check_summaries, _pass_variants, _golden_context):
        with suppress(AttributeError, KeyError, TypeError):  # validation says what is damaged
            rule(manifest)
    return manifest


def _check_summaries(manifest: Json) -> None:
    """The first release kept a check's summary in its stage only."""
    for stage in ("check", "verify"):
        if manifest.get(stage):
            manifest[stage].setdefault("summary", manifest["stages"][stage]["summary"])


def _pass_variants(manifest: Json) -> None:
    """It kept a pass's variant among the details."""
    for record in manifest["passes"]:
        record.setdefault("variant", record["details"].get("method") or record["details"].get("target"))


def _golden_context(manifest: Json) -> None:
    """Its only tensor beside the outputs was the boxes that entered NMS."""
    for case in manifest["golden"]:
        if case.get("candidates"):
            case.setdefault("context", {"<nms candidates>": case["candidates"]})


def with_signature(manifest: Manifest, file: Callable[[str], Path]) -> Manifest:
    """Give a checked bundle that has no signature one. `file` finds a file that the manifest names."""
    if manifest.signature or not manifest.check:
        return manifest
    return manifest.model_copy(update={"signature": _signature(manifest, file)})


def _signature(manifest: Manifest, file: Callable[[str], Path]) -> Signature:
    """From the final graph and the golden files, as far as they are there, and from what the check had decided."""
    # Reading today's bundles needs neither ONNX nor the recognisers.
    from trt_pipeline.graph.io import load_model
    from trt_pipeline.signature.evidence import InputEvidence
    from trt_pipeline.signature.outputs.evidence import Observed
    from trt_pipeline.signature.outputs.reading import read_outputs
    from trt_pipeline.signature.reading import signature_from

    assert manifest.check
    criteria, model = manifest.check.criteria, None
    cases: list[tuple[Tensors, Tensors]] = []
    with suppress(InputError):  # only a caller that did not check the files gets this far without them
        model = load_model(file("graphs/surgery.onnx"))
    with suppress(InputError):
        cases = [case.read(file) for case in manifest.golden]
    evidence = model and InputEvidence(model, fed=cases[0][0] if cases else None)
    observed = Observed(
        _declared(manifest, signature_from(evidence) if evidence else Signature()),
        model,
        [outputs for _, outputs in cases],
        [{name: values.shape for name, values in feeds.items()} for feeds, _ in cases],
        class_names=manifest.class_names or (),
        labelled=manifest.evaluation is not None,
    )
    signature = read_outputs(observed, {})
    options: Any = manifest.recipe.get("check") or {}
    outputs = {
        name: _as_checked(meaning, criteria.kinds.get(name), is_stated=name in options.get("kinds", ()))
        for name, meaning in signature.outputs.items()
    }
    return signature.model_copy(update={"outputs": outputs})


def _declared(manifest: Manifest, signature: Signature) -> Signature:
    """With what the engine and the passes recorded."""
    assert manifest.check
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    for spec in manifest.engine.inputs if manifest.engine else ():
        inputs.setdefault(spec.name, InputMeaning(dtype=spec.dtype, shape=spec.shape))
    for spec in manifest.engine.outputs if manifest.engine else ():
        outputs.setdefault(spec.name, OutputMeaning(dtype=spec.dtype, shape=spec.shape))
    for name in manifest.preprocessing.keys() & inputs.keys():
        plan = manifest.preprocessing[name]
        settings = ImageSettings(layout=plan.layout, channels=len(plan.mean), preprocessing=plan)
        inputs[name] = settings.meaning(inputs[name], "the manifest has its preprocessing")
    for name, role in manifest.tokenization.inputs.items() if manifest.tokenization else ():
        if name in inputs:
            inputs[name] = with_role(inputs[name], role, "the manifest has its tokenization")
    detections = manifest.check.criteria.detections if outputs else None
    return signature.model_copy(update={"inputs": inputs, "outputs": outputs, "detections": detections})


def _as_checked(meaning: OutputMeaning, stored: OutputKind | None, *, is_stated: bool) -> OutputMeaning:
    """An output is still judged as it was checked, so that its engine meets no new limit.

    Earlier releases took nearly any vector for classes, so those are answered as such only on today's evidence.
    """
    if stored is None:
        return meaning.model_copy(update={"suspected": None, "column_axis": None, "columns": 0, "column_scales": {}})
    update = stored.model_dump(include={"settings", "column_axis", "columns", "column_scales"}) | {"suspected": None}
    if stored.kind == meaning.kind != "tensor":
        return meaning.model_copy(update=update)
    if is_stated or stored.kind not in ("classes", "label_map"):
        return meaning.model_copy(update=update | {"kind": stored.kind, "because": "its check recorded it so"})
    if meaning.kind == "classes":
        return meaning.model_copy(update=update | {"settings": meaning.settings})
    because = f"it may be {stored.kind}, as its check supposed"
    return meaning.model_copy(update=update | {"kind": "tensor", "suspected": stored.kind, "because": because})
