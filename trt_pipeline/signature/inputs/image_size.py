"""Recognising an input that says how large the photo was, so that the model can scale its boxes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.image_size import KIND, Form
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.probe import Probe

_BECAUSE: dict[Form, str] = {
    "wh": "the boxes grow with it, as with a width and a height",
    "hw": "the boxes grow with it, as with a height and a width",
    "scale": "the boxes shrink with it, as with the factors of a resize",
}


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    signature = Signature(inputs=dict(known))
    images = image_settings(signature)
    pairs = [
        name
        for name, meaning in known.items()
        if meaning.is_undecided and len(meaning.shape) in (1, 2) and meaning.shape[-1] == 2
    ]
    if len(images) != 1 or not pairs:
        return {}
    [(image, settings)] = images.items()
    forms = {name: stated.image_size for name in pairs if (stated := evidence.stated(name)) and stated.image_size}
    reasons = dict.fromkeys(forms, "samples.kinds says so")
    if unstated := [name for name in pairs if not evidence.stated(name)]:
        forms |= (probed := _probed_forms(evidence, signature, unstated))
        reasons |= {name: _BECAUSE[form] for name, form in probed.items()}
    found = {
        name: known[name].model_copy(
            update={"kind": KIND.name, "source": image, "settings": {"form": form}, "because": reasons[name]}
        )
        for name, form in forms.items()
    }
    # One factor for each axis leads back from a stretched photo only, so that is what the model was trained on.
    if found and settings.preprocessing and not settings.config.resize:
        stretched = settings.config.model_copy(update={"resize": "stretch"})
        settings = settings.prepared(evidence.specs[image], evidence.samples.image_options, stretched)
        found[image] = settings.meaning(known[image], known[image].because)
    return found


def _probed_forms(evidence: InputEvidence, signature: Signature, names: list[str]) -> dict[str, Form]:
    probe = Probe(evidence.model, signature)
    if (sizes := probe.find_sizes()) is None:
        return {}
    feeds = probe.feeds(sizes)
    with suppress(InputError):  # a model with its own NMS gives no boxes for noise
        samples = evidence.samples.model_copy(update={"npz": None} if evidence.samples.images else {})
        feeds = open_samples(samples, evidence.model, signature).batch(probe.shapes(sizes), 0)
    feeds = {**feeds, **{name: np.ones_like(feeds[name]) for name in names}}
    before = probe.run(feeds)

    def doubled(name: str, factors: tuple[float, float]) -> list[int]:
        after = probe.run({**feeds, name: (feeds[name] * factors).astype(feeds[name].dtype)})
        return _doubled_columns(before, after) if before and after else []

    found: dict[str, Form] = {}
    for name in names:
        for is_size, factor in [(True, 2.0), (False, 0.5)][: 2 if feeds[name].dtype.kind == "f" else 1]:
            first, second = doubled(name, (factor, 1)), doubled(name, (1, factor))
            if len(first) == len(second) >= 2 and abs(first[0] - second[0]) == 1 and set(first).isdisjoint(second):
                found[name] = "scale" if not is_size else "wh" if first[0] < second[0] else "hw"
    return found


def _doubled_columns(before: Tensors, after: Tensors) -> list[int]:
    """Those of the first table that has any."""
    for name, values in before.items():
        if values.dtype.kind == "f" and values.size and values.ndim > 1 and values.shape == after[name].shape:
            for axis in sorted({values.ndim - 1, 1}, reverse=True):
                old, new = (np.moveaxis(one, axis, 0).reshape(values.shape[axis], -1) for one in (values, after[name]))
                if len(columns := np.flatnonzero(_are_doubled(old, new))) >= 2:
                    return list(columns)
    return []


def _are_doubled(old: Array, new: Array) -> Array:
    """Most of each row's entries, since a model may clip the others."""
    doubled = np.isclose(new, 2 * old, rtol=0.01) & (old != 0)
    return np.asarray(doubled.sum(axis=1) > 0.7 * np.maximum((old != 0).sum(axis=1), 1))
