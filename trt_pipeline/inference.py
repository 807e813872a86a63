"""Trying a bundle on photos, sentences or arrays, from the bundle alone."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from trt_pipeline import progress
from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH, bundle_inputs, bundle_profiles, bundle_tasks, require_checked
from trt_pipeline.check.run import adapt
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.arguments import open_arguments
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.state.rolling import Rolling, Run
from trt_pipeline.inputs.text.files import given_sentences
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.precision import TIMING_ONLY
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.rows import rows_of
from trt_pipeline.tasks.saving import Drawings
from trt_pipeline.tasks.streamed import MAX_TOKENS, streamed_answers

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """What the model says about one sample."""

    file: Path | None
    sample: Sample
    #: By the name of their task.
    answers: Mapping[str, Answer]
    names: ClassNames
    #: What was written for it.
    files: Sequence[Path] = ()

    @property
    def title(self) -> str:
        return self.sample.title if self.sample.text or self.sample.path else f"{self.file}, {self.sample.id}"

    def lines(self) -> list[str]:
        lines = [line for answer in self.answers.values() for line in answer.lines(self.names)]
        if whole := self.sample.truncated_from:
            lines.append(f"truncated: the model read {len(self.sample.tokens or ())} of the text's {whole} tokens")
        return lines

    def to_json(self) -> dict[str, JsonValue]:
        about = {"file": self.file, "text": self.sample.text, "text_pair": self.sample.pair}
        found: dict[str, JsonValue] = {key: str(value) for key, value in about.items() if value}
        if self.files:
            found["files"] = [str(path) for path in self.files]
        if whole := self.sample.truncated_from:
            found["truncated"] = {"tokens": whole, "read": len(self.sample.tokens or ())}
        others: dict[str, JsonValue] = {}
        for name, answer in self.answers.items():
            for key, value in answer.to_json(self.names).items():
                if key == "outputs" and isinstance(value, dict):
                    others |= value
                elif key in found:  # a second classifier or embedding
                    others[name] = value
                else:
                    found[key] = value
        return found | ({"outputs": others} if others else {})


def infer(
    bundle: str | Path | Bundle,
    inputs: str | Path | Iterable[str | Path] = (),
    *,
    text: str | Iterable[str] = (),
    text_pair: str | Iterable[str] = (),
    output: str | Path | None = None,
    cpu: bool = False,
    max_tokens: int = MAX_TOKENS,
) -> list[dict[str, JsonValue]]:
    """One result for each photo, sentence or row of an npz, as `trt-pipeline infer --json` prints them.

    `inputs` are files and folders, `text` sentences, and `text_pair` the second text of each. Photos are drawn into
    the folder `output`. The engine runs if this host can run it and `cpu` is not set. Otherwise the final graph
    does, and a warning is logged. A language model continues each text for up to `max_tokens`.
    """
    found = results(bundle, inputs, given_sentences(text, text_pair), output=output, cpu=cpu, max_tokens=max_tokens)
    return [result.to_json() for result in found]


def results(
    bundle: str | Path | Bundle,
    inputs: str | Path | Iterable[str | Path],
    sentences: Sequence[Sample],
    *,
    output: str | Path | None,
    cpu: bool,
    max_tokens: int,
) -> Iterator[Result]:
    opened = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
    if not opened.manifest.package:
        require_checked(opened, "run")
    if opened.manifest.timing_only:
        _log.warning("%s", TIMING_ONLY)
    takes, tasks, names = bundle_inputs(opened), bundle_tasks(opened), opened.manifest.class_names or []
    sets = open_arguments(takes, [inputs] if isinstance(inputs, str | Path) else list(inputs), sentences)
    drawings = Drawings.plan([one for _, one in sets], tasks, Path(output).expanduser()) if output else None
    done, total, profiles = 0, sum(len(samples) for _, samples in sets), bundle_profiles(opened)
    with _model(opened, cpu) as (run, start):
        for file, samples in sets:
            if opened.signature.state:
                for sample, whole in streamed_answers(
                    samples.sources[0], opened.signature, profiles, start, max_tokens
                ):
                    yield Result(sample.path or file, sample, whole, names)
                continue
            for batch in samples.batches(profiles):
                progress.report("running the model", done, total)
                done += len(batch.samples)
                for sample, row in zip(
                    batch.samples, rows_of(batch.feeds, run(batch.feeds), opened.batch_axes), strict=False
                ):
                    answers = {task.name: row.answer(task, sample) for task in tasks}
                    files = drawings.write(sample, answers, names, takes.options.pixel_range) if drawings else ()
                    yield Result(sample.path or file, sample, answers, names, files)


@contextmanager
def _model(bundle: Bundle, cpu: bool) -> Iterator[tuple[Run, Callable[[], Run]]]:
    """One way to run a batch, and one to start a sequence."""
    if why := _why_not_the_engine(bundle, cpu):
        if bundle.manifest.package:
            raise (InputError if cpu else HostError)(
                f"{bundle.path} is a package, so only its engine can run, and that will not: {why.rstrip('.')}. "
                "On a CPU, name the bundle that it was made from."
            )
        _log.warning("running the final graph on the CPU, not the engine: %s", why)
        graph = load_model(bundle.file(FINAL_GRAPH))
        session = Session(graph)

        def run(feeds: Tensors) -> Tensors:
            return session.run(adapt(feeds, graph))

        yield run, lambda: Rolling(run, bundle.signature)
        return
    from trt_pipeline.gpu.runner import Runner

    with Runner(bundle) as runner:
        signature = bundle.signature
        yield runner.run, lambda: Rolling(runner.run, signature) if signature.gives_only_state else runner.stream().run


def _why_not_the_engine(bundle: Bundle, cpu: bool) -> str:
    if cpu or bundle.manifest.engine is None:
        return "that was asked for" if cpu else "the bundle has no engine"
    try:
        require_driver()
        require_runnable(bundle.engine)
    except HostError as error:
        return str(error)
    return ""
