"""Feeding a language model that keeps a cache of its keys and values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.source import Batch, Sample, Source, spread
from trt_pipeline.inputs.state.rolling import Rolling, Run
from trt_pipeline.inputs.text.settings import ids_input, token_roles
from trt_pipeline.inputs.text.source import TextSource
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, Profile, Shape, Tensors

#: So many prompts are continued for so many tokens, to see how rounding builds up in the cache.
_PROMPTS, _CONTINUATION = 4, 32


@dataclass(frozen=True)
class Decoder:
    signature: Signature

    @classmethod
    def of(cls, signature: Signature) -> Decoder | None:
        """A model that takes only tokens beside its states, all of which grow."""
        grows = [signature.inputs[name].grows_along is not None for name in signature.state]
        is_fed = signature.inputs.keys() == {*signature.state, *token_roles(signature)}
        return cls(signature) if grows and all(grows) and is_fed and ids_input(signature) else None

    @property
    def ids(self) -> str:
        return str(ids_input(self.signature))

    def past(self, shapes: Mapping[str, Shape]) -> int:
        """How many tokens are in the cache."""
        name = next(iter(self.signature.state))
        return shapes[name][self.signature.inputs[name].grows_along or 0]

    def shapes(self, batch: int, past: int, count: int) -> dict[str, Shape]:
        """For `count` new tokens. A mask covers the past too."""
        shapes = {
            name: (batch, count + past * role.endswith("mask")) for name, role in token_roles(self.signature).items()
        }
        return shapes | {
            name: tuple(
                past if axis == one.grows_along else batch if size == -1 else size
                for axis, size in enumerate(one.shape)
            )
            for name, one in self.signature.inputs.items()
            if name not in shapes
        }

    def feeds(self, tokens: Array, past: int) -> dict[str, Array]:
        """All but the cache, for `[B,T]` new tokens."""
        shapes = self.shapes(len(tokens), past, tokens.shape[1])
        values: dict[str, Array | int] = {
            "ids": tokens,
            "positions": past + np.arange(tokens.shape[1]),
            "attention_mask": 1,
        }
        return {
            name: np.broadcast_to(values.get(role, 0), shapes[name]).astype(self.signature.inputs[name].dtype)
            for name, role in token_roles(self.signature).items()
        }

    def scores(self, outputs: Tensors) -> Array:
        """`[B,V]`, for the token after the last."""
        values = outputs[self.signature.answers[0]]
        return values[:, -1] if values.ndim == 3 else values

    def limits(self, profiles: Sequence[Profile]) -> tuple[int, int]:
        """The most tokens in a prompt, and in a prompt and its continuation together."""
        lows, highs = ([{n: one.at(point) for n, one in p.items()} for p in profiles] for point in ("min", "max"))
        first = [high[self.ids][1] for low, high in zip(lows, highs, strict=True) if not self.past(low)]
        return max(first, default=0), max(*first, *(self.past(high) + 1 for high in highs))

    def continuation(self, step: Run, prompt: Sequence[int]) -> Iterator[tuple[Tensors, int]]:
        """Greedily and without end: each step's feeds, and the token that it picks. `step` keeps the cache."""
        tokens, past = np.array([prompt]), 0
        while True:
            feeds = self.feeds(tokens, past)
            picked = self.scores(step(feeds)).argmax(axis=1)
            yield feeds, int(picked[0])
            tokens, past = picked[:, None], past + tokens.shape[1]


class DecoderSource(Source):
    """At any shapes, each row starts with one text and goes on with the next ones. They also fill the cache."""

    def __init__(self, texts: TextSource, decoder: Decoder, run: Run) -> None:
        self.texts, self.decoder, self._run = texts, decoder, run
        self._cache = functools.lru_cache(maxsize=4)(self._fill_cache)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def inputs(self) -> list[str]:
        return list(self.decoder.signature.inputs)

    def sample(self, index: int) -> Sample:
        return self.texts.sample(index)

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        return max(shapes[self.decoder.ids][0], 1)

    def tokens(self, index: int) -> list[int]:
        """As a prompt: with what the tokenizer puts before a text, such as a first token."""
        if not (ids := self.texts.tokenizer.encode([self.sample(index)])[0].ids):
            raise InputError(f"{self.sample(index).id or 'an empty text'} has no tokens, so nothing can follow it.")
        return ids

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        (rows, count), past = shapes[self.decoder.ids], self.decoder.past(shapes)
        if dict(shapes) != self.decoder.shapes(rows, past, count):
            raise InputError(
                f"a corner of the profiles has {past} tokens in the cache and {count} new ones. Give every cache that "
                "length there, each mask their sum, and the other inputs the number of new tokens.",
                key=("profiles",),
            )
        chosen = np.resize(indices, rows).tolist()
        feeds = self.decoder.feeds(np.array([self._from(index, count) for index in chosen]), past)
        return Batch(list(map(self.sample, chosen)), {**feeds, **self._cache(rows, past)})

    def streams(self, profiles: Sequence[Profile], limit: int) -> Iterator[tuple[str, list[Tensors]]]:
        longest, total = self.decoder.limits(profiles)
        for index in spread(len(self), min(limit, _PROMPTS)):
            prompt = self.tokens(index)[: max(min(longest, total - _CONTINUATION), 1)]
            steps = self.decoder.continuation(Rolling(self._run, self.decoder.signature), prompt)
            yield self.sample(index).id, [feeds for feeds, _ in itertools.islice(steps, _CONTINUATION)]

    def _from(self, index: int, count: int) -> list[int]:
        texts = (self.tokens(at % len(self)) for at in itertools.count(index))
        return list(itertools.islice(itertools.chain.from_iterable(texts), count))

    def _fill_cache(self, rows: int, past: int) -> Tensors:
        model = Rolling(self._run, self.decoder.signature)
        feeds = self.decoder.feeds(np.array([self._from(row, past) for row in range(rows)], np.int64), 0)
        if past:
            model(feeds)
        return {name: model.with_state(feeds)[name] for name in self.decoder.signature.state}
