"""What a model with state answers for a whole sequence or prompt."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.inputs.state.decoder import DecoderSource
from trt_pipeline.inputs.state.rolling import Run
from trt_pipeline.inputs.state.steps import StepSource
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Profile, batch_size, shapes_at, take_samples
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.tensor import Values

MAX_TOKENS = 32


@dataclass(frozen=True)
class _Completion(Answer):
    text: str
    tokens: list[int]

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        return {"completion": self.text, "tokens": list(self.tokens)}

    def lines(self, names: ClassNames) -> list[str]:
        return self.text.split("\n")


def streamed_answers(
    source: Source, signature: Signature, profiles: Sequence[Profile], start: Callable[[], Run], max_tokens: int
) -> Iterator[tuple[Sample, dict[str, Answer]]]:
    """`start` gives the model at its first state. It takes and gives all but the state."""
    rows, axes = [0] * batch_size(shapes_at(profiles[0], "min"), signature.batch_axes), signature.batch_axes

    def alone() -> Run:
        """For an engine whose smallest batch is more than one."""
        step = start()
        return lambda feeds: take_samples(step(take_samples(feeds, axes, rows)), axes, [0])

    if isinstance(source, DecoderSource):
        for index in range(len(source)):
            yield source.sample(index), {"completion": _complete(source, index, alone(), profiles, max_tokens)}
        return
    assert isinstance(source, StepSource)
    for index, sample in enumerate(source.sequences.samples):
        steps = list(map(alone(), source.sequences.steps(index)))
        rows_of = {name: [np.squeeze(one[name], axes.get(name, ())) for one in steps] for name in signature.answers}
        if unlike := next((name for name, own in rows_of.items() if len({row.shape for row in own}) > 1), None):
            raise InputError(f'"{unlike}" changes its shape from step to step. Run this model with Runner.stream.')
        yield sample, {name: Values(name, np.array(own)) for name, own in rows_of.items()}


def _complete(
    source: DecoderSource, index: int, step: Run, profiles: Sequence[Profile], max_tokens: int
) -> _Completion:
    prompt, tokenizer, (longest, total) = source.tokens(index), source.texts.tokenizer, source.decoder.limits(profiles)
    if len(prompt) > longest or len(prompt) + max_tokens - 1 > total:
        raise InputError(
            f"{source.sample(index).id[:60]} has {len(prompt)} tokens. The engine takes a prompt of at most {longest}, "
            f"and {total} with its continuation. Lower --max-tokens, or widen profiles in the recipe."
        )
    picked = (token for _, token in itertools.islice(source.decoder.continuation(step, prompt), max_tokens))
    tokens = list(itertools.takewhile(lambda token: token != tokenizer.settings.end_id, picked))
    # A token's leading space may depend on what stands before it.
    return _Completion(tokenizer.decode([*prompt, *tokens])[len(tokenizer.decode(prompt)) :], tokens)
