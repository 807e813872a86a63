"""The `evaluate` stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import bundle_inputs, bundle_profiles, bundle_tasks, known_keys
from trt_pipeline.check.memo import Memo
from trt_pipeline.check.quantised import limit_factor
from trt_pipeline.check.run import adapt
from trt_pipeline.errors import InputError
from trt_pipeline.evaluate import run as scoring
from trt_pipeline.evaluate.data_set import hash_data_set
from trt_pipeline.evaluate.perplexity import Texts, evaluate_perplexity
from trt_pipeline.evaluate.run import Evaluator
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.state.rolling import Run
from trt_pipeline.oracle.session import Session
from trt_pipeline.pipeline.graph_stages import Edited
from trt_pipeline.pipeline.job import Done, Job, passed
from trt_pipeline.recipe.document import Document
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.records.evaluation import Evaluation
from trt_pipeline.schema import Record
from trt_pipeline.tasks.rows import rows_of
from trt_pipeline.tasks.scoring import Scorer, Sums, drop_interval


class _Result(Record):
    evaluation: Evaluation
    class_names: list[str] | None


def evaluate(job: Job, edited: Edited, checked: Bundle, final: Memo) -> Done[None]:
    """`checked` is the bundle as `check` left it. Photos that were among its samples are not run again."""
    options, reference, manifest = job.recipe.evaluate, edited.reference, checked.manifest
    assert options
    inputs = hash_data_set(options)

    def produce(folder: Path) -> _Result:
        with _blaming_the_section():
            if checked.signature.state:
                texts = Texts.read(options, bundle_inputs(checked), bundle_profiles(checked))
                evaluation = evaluate_perplexity(texts, reference.float_model.afresh, final.afresh, options.max_drop)
                return _Result(evaluation=evaluation, class_names=None)
            evaluator = bundle_evaluator(options, checked)
            evaluation = scoring.evaluate(evaluator, reference.float_model.rows, final.rows, folder)
        names = list(evaluator.names) if options.classes or (options.labels and evaluator.names) else None
        return _Result(evaluation=evaluation, class_names=names)

    settings = options.model_dump(exclude={"max_drop"})
    key = edited.key | {"bundle": manifest.files, "inputs": {**manifest.inputs, **inputs}, "evaluate": settings}
    result = job.cached("evaluate", key, _Result, produce)
    found = result.record
    evaluation = found.evaluation.model_copy(update={"max_drop": options.max_drop})
    record = passed(result, evaluation.summary)
    if evaluation.better_preprocessing:
        record = StageRecord(status="failed", cached=result.cached, reason=evaluation.better_preprocessing)
    elif problem := evaluation.excessive_drop("the final graph", evaluation.final, evaluation.drop_interval):
        record = StageRecord(status="failed", cached=result.cached, reason=problem + _advice(job, checked))
    sections = {
        "evaluation": evaluation,
        "class_names": manifest.class_names or found.class_names,
    }
    return Done(record, None, sections, result.files, inputs)


def bundle_evaluator(options: EvaluateOptions, bundle: Bundle) -> Evaluator:
    inputs, profiles = bundle_inputs(bundle), bundle_profiles(bundle)
    return Evaluator.prepare(options, inputs, profiles, bundle_tasks(bundle), bundle.manifest.class_names)


def _scoring(options: EvaluateOptions, bundle: Bundle) -> Callable[[Run], Scorer | Sums]:
    """Scores a model in batches that the engine takes."""
    if bundle.signature.state:
        profiles = bundle_profiles(bundle)
        texts = Texts.read(options, bundle_inputs(bundle), profiles)
        return partial(texts.score, together=min(profile[texts.decoder.ids].max[0] for profile in profiles))
    evaluator = bundle_evaluator(options, bundle)
    return lambda run: evaluator.score(lambda feeds: rows_of(feeds, run(feeds), bundle.batch_axes))


def _advice(job: Job, checked: Bundle) -> str:
    details = checked.manifest.precision and checked.manifest.precision.quantization
    if not details or not details.error:
        return ""
    reached = details.error * limit_factor(job.recipe)
    return (
        f" To leave more layers in FP16, set precision.limit below {reached:.2g}, and min_share as low as you accept."
    )


def labelled_data(bundle: Bundle) -> EvaluateOptions | str:
    """The data that the bundle was scored on, or why that is not at hand."""
    stored = known_keys(bundle, "evaluate", EvaluateOptions)
    options = Document(str(bundle.path), stored).validate(EvaluateOptions, bundle.path)
    try:
        hashes = hash_data_set(options)
    except InputError:
        return f"the labelled data is not on this host, at {options.data[1]}"
    if changed := [key for key, digest in hashes.items() if bundle.manifest.inputs.get(key) != digest]:
        return f"{changed[0].replace('/', '.')} has changed since the graph was scored"
    return options


def evaluate_engine(bundle: Bundle) -> Evaluation | str:
    """The bundle's evaluation with the engine's metrics on the same data, or why that is not at hand."""
    from trt_pipeline.gpu.engine import open_engine
    from trt_pipeline.gpu.execution import Execution

    if isinstance(options := labelled_data(bundle), str):
        return options
    try:
        score = _scoring(options, bundle)
    except InputError as error:  # an earlier release took a guess
        return f"the labels cannot be read: {str(error).rstrip('.')}"
    with open_engine(bundle.path, bundle.engine) as engine, closing(Execution(engine)) as execution:
        scorer = score(execution.infer)
    evaluation, metrics, interval = bundle.manifest.evaluation, scorer.metrics(), None
    assert evaluation
    if evaluation.max_drop is None and evaluation.exceeds_limit(metrics):
        # An interval needs the FP32 answer for each sample, which is slow to get, so only a suspect engine has one.
        in_fp32 = Session(graph := load_model(bundle.file("graphs/surgery.onnx")))
        before = score(lambda feeds: in_fp32.run(adapt(feeds, graph)))
        interval = drop_interval(before, scorer, evaluation.samples)
    return evaluation.model_copy(update={"engine": metrics, "engine_drop_interval": interval})


@contextmanager
def _blaming_the_section() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error), key=error.key if error.key[:1] == ("evaluate",) else ("evaluate",)) from error
