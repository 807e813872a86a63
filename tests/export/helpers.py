"""Going from a recipe's `source` section to a model, as the pipeline does."""

from trt_pipeline.export.options import SourceOptions
from trt_pipeline.export.stage import export_model, fingerprint


def source(folder, **section):
    return SourceOptions.model_validate(section, context={"base": folder})


def export(folder, **section):
    options = source(folder, **section)
    fingerprint(options)
    return export_model(options, folder / "bundle" / "graphs" / "export.onnx")


def shapes(specs):
    return {spec.name: spec.shape for spec in specs}
