"""One layout through `init`, `run` and `infer`, as a user would take it."""

import contextlib
import io

import onnx

import trt_pipeline
from tests.layouts.subjects import Encoder
from tests.layouts.wiring import rewire
from trt_pipeline.cli.init import init


def attempt(subject, layout, folder, until="build"):
    """`answered`, `wrong`, `plain tensors` or `refused`, and what the product said."""
    folder.mkdir()
    onnx.save(rewire(subject.model, layout), folder / "model.onnx")
    overrides = [f"samples.tokenizer={subject.tokenizer}"] if isinstance(subject, Encoder) else []
    try:
        with contextlib.redirect_stdout(io.StringIO()) as said:
            init(str(folder / "model.onnx"), folder / "recipe.yaml", subject.samples, overrides)
        bundle = trt_pipeline.run(folder / "recipe.yaml", folder / "bundle", until=until)
        results = trt_pipeline.infer(bundle, subject.samples, cpu=True)
    except trt_pipeline.PipelineError as error:
        return "refused", str(error)
    verdicts = {subject.agrees(result, layout) for result in results}
    verdict = "wrong" if False in verdicts else "plain tensors" if None in verdicts else "answered"
    return verdict, said.getvalue()
