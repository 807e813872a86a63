"""Which inputs take images, and how a photo becomes each."""

from __future__ import annotations

from collections.abc import Mapping

from trt_pipeline.inputs.image.options import ModelImageOptions
from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.inputs.metadata import image_config
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.signature.channels import image_layout
from trt_pipeline.signature.evidence import InputEvidence


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    found = {}
    recipe, config = evidence.samples.image_options, image_config(evidence.model.metadata)
    for tensor in evidence.model.graph.inputs:
        name, layout = tensor.name, image_layout(tensor)
        beside = name in evidence.arrays and (evidence.samples.images or evidence.samples.text)
        if not known[name].is_undecided or layout is None or beside:
            continue
        settings = ImageSettings(layout=layout[0], channels=layout[1])
        told = evidence.is_given("images") or config or recipe.model_dump(exclude_defaults=True)
        if told:
            settings = settings.prepared(evidence.specs[name], recipe, config or ModelImageOptions())
        if told or layout[1] == 3 or evidence.stated(name):
            found[name] = settings.meaning(known[name], "it has the shape of images")
    return found
