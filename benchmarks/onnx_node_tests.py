"""How many of the onnx package's node tests give a plan on TensorRT-RTX, without `legalize` and with it.

    python -m benchmarks.onnx_node_tests RESULTS.jsonl [--match REGEX] [--list OUTCOME]

Tests already in RESULTS.jsonl are not run again. It exits 1 if one is wrong or crashes, or if fewer than half of the
numeric operators that build in no test without `legalize` build with it.

- Every test is used but the `_expanded` ones, which repeat a test with its operator written out.
- The tests feed every operand. Those that exporters write as constants (axes, shapes, scales and zero points) become
  constants. A test that ONNX Runtime cannot load is converted to an older opset, where ONNX can.
- Each goes through `init`, with the test's inputs as samples, and `run --until check --set precision=fp32`. The final
  graph is then built for sm_89 and the recipe's profiles, in the same process, as starting the builder for each test
  would take longer than all the rest.
- A test is wrong if ONNX Runtime gets other outputs from the final graph than the test expects, or the network's
  outputs have other shapes. It is disputed if ONNX Runtime gets other outputs from the test's own model too, and
  has no reference if ONNX Runtime cannot run that model. No engine is executed.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import yaml
from onnx.backend.test.case.node import collect_testcases

import trt_pipeline
from trt_pipeline import host
from trt_pipeline.cli.init import init
from trt_pipeline.engine import worker
from trt_pipeline.engine.backends import import_tensorrt
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import is_random
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.engine import Backend
from trt_pipeline.shapes import POINTS
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.surgery.limits.operands import SHAPE_OPERANDS
from trt_pipeline.surgery.support import find_unsupported

#: The opsets that a test may be converted to. ONNX Runtime 1.32 stops at 28.
OLDEST_OPSET, NEWEST_OPSET = 21, 28
CPU_SECONDS_EACH = 60
BACKEND = Backend(name="rtx", version="1.7")
CONSTANT_OPERANDS = SHAPE_OPERANDS | {
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "SplitToSequence"), (1,)),
    **dict.fromkeys(("Col2Im", "DFT", "DequantizeLinear", "Dropout", "QuantizeLinear"), (1, 2)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 2, 4, 5, 6, 7)),
    "MaxUnpool": (2,),
    **dict.fromkeys(("Resize", "STFT"), (1, 2, 3)),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
}
OUTCOMES = ("builds", "builds with legalize", "refused", "no reference", "check failed", "disputed", "wrong", "crashed")


@dataclass(frozen=True)
class Test:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    outputs: list[Any]


@dataclass(frozen=True)
class Result:
    name: str
    op: str
    numeric: bool
    outcome: str
    detail: str


def as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def flatten(outputs: Iterable[Any]) -> list[Any]:
    return [as_array(part) for output in outputs for part in (output if isinstance(output, list) else [output])]


def is_numeric(test: Test) -> bool:
    """Whether it takes and gives only tensors of numbers, and is not about decoding files or training."""
    ends, node = [*test.model.graph.input, *test.model.graph.output], test.model.graph.node[0]
    types = {end.type.tensor_type.elem_type for end in ends}
    other = node.op_type == "ImageDecoder" or node.domain.endswith("training")
    return not other and types.isdisjoint({onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING})


def prepare(test: Test) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The model as an exporter would write it, and values for the inputs that are left."""
    model, graph = test.model, test.model.graph
    feeds = {end.name: as_array(value) for end, value in zip(graph.input, test.inputs, strict=False)}
    for node in graph.node:
        for position in CONSTANT_OPERANDS.get(node.op_type, ()):
            if position < len(node.input) and (name := node.input[position]) in feeds:
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return runnable(model), feeds


def runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """At the newest opset that ONNX Runtime has kernels for, or as it is if ONNX cannot convert it to one."""
    older = model
    with suppress(RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        for version in range(min(from_proto(model).opset, NEWEST_OPSET + 1) - 1, OLDEST_OPSET - 2, -1):
            with suppress(trt_pipeline.InputError):
                Session(from_proto(older), threads=1)
                return older
            older = onnx.version_converter.convert_version(older, version)
    return model


def attempt(test: Test, scratch: Path) -> tuple[str, str]:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)  # which ends the process
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    os.environ["TRT_PIPELINE_CACHE"] = str(scratch / "cache")
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            return classify(test, scratch)
    except Exception:  # noqa: BLE001
        return "crashed", traceback.format_exc(-3)


def classify(test: Test, scratch: Path) -> tuple[str, str]:
    model, feeds = prepare(test)
    onnx.save(model, scratch / "model.onnx")
    recipe, samples = scratch / "recipe.yaml", scratch / "samples.npz"
    storable = (
        feeds
        and is_numeric(test)
        and all(type(v.dtype).__module__ == "numpy.dtypes" and v.size for v in feeds.values())
    )
    try:
        if storable:
            np.savez(samples, **{name: np.asarray(values)[None] for name, values in feeds.items()})
        init(str(scratch / "model.onnx"), recipe, samples if storable else None)
        final, shapes = run_and_build(recipe, [])
    except trt_pipeline.CheckFailed as error:
        return "check failed", str(error)
    except trt_pipeline.InputError as error:
        return "refused" if has_reference(scratch / "model.onnx", feeds) else "no reference", str(error)
    if problem := difference(test, feeds, final, shapes):
        original, any_shapes = load_model(scratch / "model.onnx"), [(-1,) * y.ndim for y in flatten(test.outputs)]
        return "disputed" if difference(test, feeds, original, any_shapes) else "wrong", problem
    steps = yaml.safe_load(recipe.read_text()).get("surgery") or []
    if "legalize" in steps:
        if find_unsupported(load_model(scratch / "model.onnx"), BACKEND):  # which stops a run
            return "builds with legalize", ""
        try:
            run_and_build(recipe, [f"surgery={json.dumps([step for step in steps if step == 'prune'])}", "batch="])
        except trt_pipeline.PipelineError:
            return "builds with legalize", ""
    return "builds", ""


def has_reference(path: Path, feeds: dict[str, Any]) -> bool:
    try:
        Session(load_model(path), threads=1).run(feeds)
    except (trt_pipeline.InputError, ValueError):
        return False
    return True


def run_and_build(path: Path, overrides: list[str]) -> tuple[Model, list[tuple[int, ...]]]:
    """The final graph, and the shapes of the network's outputs."""
    recipe = trt_pipeline.load_recipe(path, ["precision=fp32", "check.threads=1", *overrides])
    graph = trt_pipeline.run(recipe, path.with_name("bundle"), until="check").path / "graphs" / "precision.onnx"
    final = load_model(graph)
    if refusals := find_unsupported(final, BACKEND):
        raise trt_pipeline.InputError(refusals[0].reason)
    trt, logger, builder = tensorrt()
    profiles = resolve_profiles(read_signature(final).inputs, recipe.batch, recipe.profiles)
    request = recipe.build.model_dump(mode="json") | {
        "backend": "rtx",
        "compute_capabilities": ["SM89"],
        "profiles": [{name: {p: bounds.at(p) for p in POINTS} for name, bounds in one.items()} for one in profiles],
    }
    logger.errors.clear()
    try:
        network, _parser = worker.parse(trt, builder, logger, str(graph))
        if builder.build_serialized_network(network, worker.configure(trt, builder, network, request)) is None:
            raise worker.Refused("TensorRT could not build the graph.")
    except worker.Refused as error:
        raise trt_pipeline.InputError(f"builder: {error} {' '.join(logger.errors[-1:])}") from error
    return final, [tuple(network.get_output(index).shape) for index in range(network.num_outputs)]


@cache
def tensorrt() -> tuple[Any, Any, Any]:
    trt = import_tensorrt("rtx")

    class Logger(trt.ILogger):
        errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            self.errors += [message] if severity.name.endswith("ERROR") else []

    logger = Logger()
    return trt, logger, trt.Builder(logger)


def difference(test: Test, feeds: dict[str, Any], final: Model, shapes: list[tuple[int, ...]]) -> str:
    if any(is_random(node) for node in final.graph.nodes):
        return ""
    try:
        actual = Session(final, threads=1).run({t.name: np.asarray(feeds[t.name], t.dtype) for t in final.graph.inputs})
    except OracleError as error:
        return str(error)
    for got, wanted, shape in zip(flatten(actual.values()), flatten(test.outputs), shapes, strict=True):
        fits = len(shape) == wanted.ndim and all(a in (-1, b) for a, b in zip(shape, wanted.shape, strict=True))
        if got.shape != wanted.shape or not fits:
            return f"an output has shape {got.shape}, and {shape} in the network, not {wanted.shape}"
        if wanted.dtype.kind in "biu":
            same = np.array_equal(got, wanted.astype(got.dtype))
        else:  # the tests' own tolerance, or the rounding of a 16-bit result
            rtol, atol = (1e-3, 1e-5) if wanted.dtype.itemsize > 2 else (2**-6, 1e-3)
            scale = np.abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0)).max(initial=1)
            same = np.allclose(got.astype(float), wanted.astype(float), rtol, atol * scale, equal_nan=True)
        if not same:
            return "an output has other values"
    return ""


def start_worker() -> None:
    """Spare each test what a command pays once: collecting the libraries' objects, and reading their versions."""
    gc.freeze()
    host.package_version = cache(host.package_version)


def run_tests(tests: list[Test], path: Path) -> None:
    """In one long-lived process, which is replaced if the builder takes it down."""
    pool = ProcessPoolExecutor(1, initializer=start_worker)
    with tempfile.TemporaryDirectory() as scratch, path.open("a") as file:
        for test in tests:
            try:
                outcome, detail = pool.submit(attempt, test, Path(scratch, "test")).result()
            except BrokenProcessPool:
                outcome, detail, pool = "crashed", "the process died", ProcessPoolExecutor(1, initializer=start_worker)
            result = Result(test.name, test.model.graph.node[0].op_type, is_numeric(test), outcome, detail)
            print(json.dumps(asdict(result)), file=file, flush=True)
    pool.shutdown()


def summarise(results: list[Result]) -> bool:
    counts = Counter(result.outcome for result in results)
    for outcome in OUTCOMES:
        print(f"{outcome:22}{counts[outcome]:6}")
    numeric = [result for result in results if result.numeric]
    building, cured = ({result.op for result in numeric if result.outcome == outcome} for outcome in OUTCOMES[:2])
    refused = {result.op for result in numeric} - building
    unchecked = refused - {result.op for result in numeric if result.outcome != "no reference"}
    print(
        f"Of {len(refused)} numeric operators that never build without legalize, {len(refused & cured)} build with it."
    )
    print("Still refused:", *sorted(refused - cured - unchecked))
    print("ONNX Runtime runs no test of:", *sorted(unchecked))
    return not counts["wrong"] and not counts["crashed"] and 2 * len(refused & cured) >= len(refused)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--match", default="", help="only the tests whose names match")
    parser.add_argument("--list", choices=OUTCOMES, help="print the tests with this outcome")
    arguments = parser.parse_args()

    def stored() -> list[Result]:
        return [Result(**json.loads(line)) for line in arguments.results.read_text().splitlines()]

    arguments.results.touch()
    done = {result.name for result in stored()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    wanted = [case for case in cases if case.name not in done and re.search(arguments.match, case.name)]
    wanted.sort(key=lambda case: zlib.crc32(case.name.encode()))  # so that an unfinished run is a fair sample
    run_tests([Test(case.name, case.model, *case.data_sets[0]) for case in wanted], arguments.results)
    for result in stored():
        if result.outcome == arguments.list:
            print(f"{result.name}: {result.detail}")
    sys.exit(not summarise(stored()))


if __name__ == "__main__":
    main()
