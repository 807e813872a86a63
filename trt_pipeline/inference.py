"""Trying a bundle on photos, sentences or arrays, from the bundle alone."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import JsonValue

from trt_pipeline import progress
from trt_pipeline.bundle.compatibility import require_runnable
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH, bundle_feeder, bundle_tasks, require_checked
from trt_pipeline.check.run import adapt
from trt_pipeline.errors import HostError, InputError, quoted
from trt_pipeline.gpu.driver import require_driver
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.feeder import Feeder
from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.files import is_image, list_images, read_image
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.inputs.text.files import is_sentence_file, read_sentences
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
        return [line for answer in self.answers.values() for line in answer.lines(self.names)]

    def to_json(self) -> dict[str, JsonValue]:
        about = {"file": self.file, "text": self.sample.text, "text_pair": self.sample.pair, "picture": self.picture}
        found: dict[str, JsonValue] = {key: str(value) for key, value in about.items() if value}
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
    output: str | Path | None = None,
    cpu: bool = False,
) -> list[dict[str, JsonValue]]:
    """One result for each photo, sentence or row of an npz, as `trt-pipeline infer --json` prints them.

    `inputs` are files and folders, and `text` sentences. Photos are drawn into the folder `output`. The engine
    runs if this host can run it and `cpu` is not set. Otherwise the final graph does, and a warning is logged.
    """
    return [result.to_json() for result in results(bundle, inputs, text=text, output=output, cpu=cpu)]


def results(
    bundle: str | Path | Bundle,
    inputs: str | Path | Iterable[str | Path],
    *,
    text: str | Iterable[str],
    output: str | Path | None,
    cpu: bool,
) -> Iterator[Result]:
    opened = open_bundle(bundle.path if isinstance(bundle, Bundle) else bundle)
    require_checked(opened, "run")
    if opened.manifest.timing_only:
        _log.warning("%s", TIMING_ONLY)
    feeder, tasks, names = bundle_feeder(opened), bundle_tasks(opened), opened.manifest.class_names or []
    given = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    sources = list(_sources(feeder, given, [text] if isinstance(text, str) else list(text)))
    pictures = _picture_paths(sources, Path(output).expanduser()) if output else {}
    done, total = 0, sum(len(source) for _, source in sources)
    with _model(opened, cpu) as run:
        for file, source in sources:
            for batch in source.batches(feeder.profile):
                progress.report("running the model", done, total)
                done += len(batch.samples)
                for sample, row in zip(
                    batch.samples, rows_of(batch.feeds, run(batch.feeds), opened.batch_axes), strict=False
                ):
                    answers = {task.name: row.answer(task, sample.placement) for task in tasks}
                    result = Result(sample.path or file, sample, answers, names)
                    yield _drawn(result, pictures[sample.path], feeder) if sample.path in pictures else result


def _sources(feeder: Feeder, given: Sequence[str | Path], text: Sequence[str]) -> Iterator[tuple[Path | None, Source]]:
    """In the order given. Photos, or sentences, that follow each other share batches."""
    items = [_read_argument(feeder, argument) for argument in given] + [[Sample(line, text=line)] for line in text]
    if not items:
        raise InputError("there is nothing to run. Name photos, a folder, a file of sentences or an npz.")
    for kind, group in itertools.groupby(
        items, key=lambda item: item if isinstance(item, Path) else item[0].text is None
    ):
        if isinstance(kind, Path):
            is_npz = kind.suffix.lower() == ".npz"
            source = feeder.arrays(kind) if is_npz else feeder.sentences(read_sentences(kind))
        else:
            samples = [sample for item in group if not isinstance(item, Path) for sample in item]
            paths = [sample.path for sample in samples if sample.path]
            source = _for_photos(feeder).photos(paths) if kind else feeder.sentences(samples)
        if unfed := [spec.name for spec in feeder.inputs if spec.name not in source.inputs]:
            raise InputError(f"the model also takes {quoted(unfed)}. Give all its inputs as an npz.")
        yield kind if isinstance(kind, Path) else None, source


def _read_argument(feeder: Feeder, argument: str | Path) -> Path | list[Sample]:
    """Photos, a sentence, or a file that has samples in it."""
    path = Path(os.path.expanduser(argument))  # noqa: PTH111  `Path.expanduser` raises for "~nobody"
    in_a_file = path.suffix.lower() == ".npz" or is_sentence_file(path)
    if not os.path.exists(path):  # noqa: PTH110  `Path.exists` raises for a sentence that is too long for a name
        if feeder.tokenizer and isinstance(argument, str) and not (in_a_file or is_image(path)):
            return [Sample(argument, text=argument)]
        raise InputError(f"{path} does not exist.")
    if path.is_dir() or not (in_a_file or feeder.tokenizer) or is_image(path):
        return [
            Sample(str(photo), path=photo) for photo in (list_images(path, complete=True) if path.is_dir() else [path])
        ]
    return path


def _for_photos(feeder: Feeder) -> Feeder:
    if feeder.preprocessing:
        return feeder
    plans = {spec.name: plan for spec in feeder.inputs if (plan := choose_preprocessing(spec, feeder.array_options))}
    if plans:
        _log.warning(
            "the bundle does not say how to prepare photos, so by default they are letterboxed, RGB and not "
            "standardised. Give its recipe photos as samples, with the model's preprocessing."
        )
    return replace(feeder, preprocessing=plans)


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


def _picture_paths(sources: Sequence[tuple[Path | None, Source]], folder: Path) -> dict[Path | None, Path]:
    """Named after the photos, and in the place of nothing but an earlier drawing."""
    photos = [path for _, source in sources for index in range(len(source)) if (path := source.sample(index).path)]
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


def _drawn(result: Result, path: Path, feeder: Feeder) -> Result:
    assert result.sample.path
    picture = read_image(result.sample.path, feeder.array_options.pixel_range)
    for answer in result.answers.values():
        picture = draw(picture, answer, result.names)
    with replacing(path) as scratch:
        picture.save(scratch, quality=90)
    record_written([path])
    return replace(result, picture=path)
