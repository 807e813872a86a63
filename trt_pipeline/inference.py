"""Trying a bundle on photos, sentences or arrays, from the bundle alone."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from trt_pipeline.inputs.image.files import read_image
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.text.files import given_sentences
from trt_pipeline.oracle.session import Session
from trt_pipeline.outputs import record_written, require_replaceable
from trt_pipeline.records.precision import TIMING_ONLY
from trt_pipeline.shapes import Tensors
from trt_pipeline.storage import replacing
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.drawing import draw
from trt_pipeline.tasks.rows import rows_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """What the model says about one sample."""

    file: Path | None
    sample: Sample
    #: By the name of their task.
    answers: Mapping[str, Answer]
    names: ClassNames
    picture: Path | None = None

    @property
    def title(self) -> str:
        text = " / ".join(filter(None, [self.sample.text, self.sample.pair]))
        return text or (self.sample.id if self.sample.path else f"{self.file}, {self.sample.id}")

    def lines(self) -> list[str]:
        lines = [line for answer in self.answers.values() for line in answer.lines(self.names)]
        if whole := self.sample.truncated_from:
            lines.append(f"truncated: the model read {len(self.sample.tokens or ())} of the text's {whole} tokens")
        return lines

    def to_json(self) -> dict[str, JsonValue]:
        about = {"file": self.file, "text": self.sample.text, "text_pair": self.sample.pair, "picture": self.picture}
        found: dict[str, JsonValue] = {key: str(value) for key, value in about.items() if value}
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
) -> list[dict[str, JsonValue]]:
    """One result for each photo, sentence or row of an npz, as `trt-pipeline infer --json` prints them.

    `inputs` are files and folders, `text` sentences, and `text_pair` the second text of each. Photos are drawn into
    the folder `output`. The engine runs if this host can run it and `cpu` is not set. Otherwise the final graph
    does, and a warning is logged.
    """
    found = results(bundle, inputs, given_sentences(text, text_pair), output=output, cpu=cpu)
    return [result.to_json() for result in found]


def results(
    bundle: str | Path | Bundle,
    inputs: str | Path | Iterable[str | Path],
    sentences: Sequence[Sample],
    *,
    output: str | Path | None,
    cpu: bool,
) -> Iterator[Result]:
    opened = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
    require_checked(opened, "run")
    if opened.manifest.timing_only:
        _log.warning("%s", TIMING_ONLY)
    takes, tasks, names = bundle_inputs(opened), bundle_tasks(opened), opened.manifest.class_names or []
    sets = open_arguments(takes, [inputs] if isinstance(inputs, str | Path) else list(inputs), sentences)
    pictures = _picture_paths([samples for _, samples in sets], Path(output).expanduser()) if output else {}
    done, total, profiles = 0, sum(len(samples) for _, samples in sets), bundle_profiles(opened)
    with _model(opened, cpu) as run:
        for file, samples in sets:
            for batch in samples.batches(profiles):
                progress.report("running the model", done, total)
                done += len(batch.samples)
                for sample, row in zip(
                    batch.samples, rows_of(batch.feeds, run(batch.feeds), opened.batch_axes), strict=False
                ):
                    answers = {task.name: row.answer(task, sample) for task in tasks}
                    result = Result(sample.path or file, sample, answers, names)
                    yield _drawn(result, pictures[sample.path], takes) if sample.path in pictures else result


@contextmanager
def _model(bundle: Bundle, cpu: bool) -> Iterator[Callable[[Tensors], Tensors]]:
    if why := _why_not_the_engine(bundle, cpu):
        _log.warning("running the final graph on the CPU, not the engine: %s", why)
        graph = load_model(bundle.file(FINAL_GRAPH))
        session = Session(graph)
        yield lambda feeds: session.run(adapt(feeds, graph))
        return
    from trt_pipeline.gpu.runner import Runner

    with Runner(bundle) as runner:
        yield runner.run


def _why_not_the_engine(bundle: Bundle, cpu: bool) -> str:
    if cpu or bundle.manifest.engine is None:
        return "that was asked for" if cpu else "the bundle has no engine"
    try:
        require_driver()
        require_runnable(bundle.engine)
    except HostError as error:
        return str(error)
    return ""


def _picture_paths(sets: Sequence[SampleSet], folder: Path) -> dict[Path | None, Path]:
    """Named after the photos, and in the place of nothing but an earlier drawing."""
    photos = [path for samples in sets for number in range(len(samples)) if (path := samples.sample(number).path)]
    if not photos:
        raise InputError("only photos can be drawn on. Leave out -o, and use --json to save the results.")
    if folder.resolve() in {photo.resolve().parent for photo in photos}:
        raise InputError(f"{folder} holds the photos, which drawing would overwrite. Choose another folder.")
    paths: dict[Path | None, Path] = {}
    free_stems: dict[str, Iterator[str]] = {}
    taken: set[str] = set()
    for photo in dict.fromkeys(photos):
        stems = free_stems.setdefault(photo.stem, _numbered(photo.stem))
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        taken.add(stem.casefold())
        suffix = photo.suffix if photo.suffix.lower() in (".jpg", ".jpeg") else ".png"
        paths[photo] = folder / f"{stem}{suffix}"
    require_replaceable(paths.values())
    return paths


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}~{number}" for number in itertools.count(2))


def _drawn(result: Result, path: Path, takes: ModelInputs) -> Result:
    assert result.sample.path
    if not any(answer.caption(result.names) for answer in result.answers.values()):
        raise InputError("this model's outputs are plain tensors, which cannot be drawn. Leave out -o, and use --json.")
    picture = read_image(result.sample.path, takes.options.pixel_range)
    for answer in result.answers.values():
        picture = draw(picture, answer, result.names)
    with replacing(path) as scratch:
        picture.save(scratch, quality=90)
    record_written([path])
    return replace(result, picture=path)
