"""A language model's perplexity on plain text, token by token through its cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from trt_pipeline import progress
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.state.decoder import Decoder, DecoderSource
from trt_pipeline.inputs.state.opening import open_stateful
from trt_pipeline.inputs.state.rolling import Rolling, Run
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.records.evaluation import Evaluation
from trt_pipeline.records.metrics import drop
from trt_pipeline.shapes import Array, Profile
from trt_pipeline.tasks.scoring import Sums, drop_interval

#: On the CPU a step costs little more for this many texts than for one.
_TEXTS_TOGETHER = 16


class Perplexity(Sums):
    """Over every token of every text but its first."""

    main = "perplexity"

    def of_totals(self, totals: Array) -> dict[str, float]:
        return {"perplexity": float(np.exp(totals[0] / max(totals[1], 1)))}


@dataclass(frozen=True)
class Texts:
    decoder: Decoder
    #: The shortest first, so that those of a batch end at about the same time.
    tokens: Sequence[Sequence[int]]

    @classmethod
    def read(cls, options: EvaluateOptions, inputs: ModelInputs, profiles: Sequence[Profile]) -> Texts:
        if not (options.text and Decoder.of(inputs.signature)):
            raise InputError("of the models with state, only a language model can be scored, on evaluate.text.")
        source = open_stateful(inputs, {"text": read_sentences(options.text, options.text_column)}, None, None)
        assert isinstance(source, DecoderSource)
        tokens, most = list(map(source.tokens, range(len(source)))), source.decoder.limits(profiles)[1]
        longest = int(np.argmax(list(map(len, tokens))))
        if len(tokens[longest]) > most:
            raise InputError(
                f"{source.sample(longest).id} has {len(tokens[longest])} tokens, and the engine takes at most {most}. "
                "Widen profiles in the recipe, or cut long text with samples.max_length."
            )
        return cls(source.decoder, sorted(tokens, key=len))

    def score(self, run: Run, together: int | None = None) -> Perplexity:
        """`together` is the batch, by default one that suits the CPU."""
        fixed = self.decoder.signature.inputs[self.decoder.ids].shape[0]
        rows, scorer = together or (_TEXTS_TOGETHER if fixed == -1 else fixed), Perplexity()
        for start in progress.track(range(0, len(self.tokens), rows), "scoring on the text"):
            texts = self.tokens[start : start + rows]
            table = np.array([np.resize(texts[row % len(texts)], len(texts[-1])) for row in range(rows)])
            model, losses = Rolling(run, self.decoder.signature), np.zeros(table.shape)
            for at in range(1, table.shape[1]):
                scores = self.decoder.scores(model(self.decoder.feeds(table[:, at - 1 : at], at - 1)))
                losses[:, at] = -log_softmax(scores.astype(np.float64), axis=1)[np.arange(rows), table[:, at]]
            for text, own in zip(texts, losses, strict=False):
                scorer.add_counts(np.array([own[: len(text)].sum(), len(text) - 1]))
        return scorer


def evaluate_perplexity(texts: Texts, reference: Run, final: Run, max_drop: float | None) -> Evaluation:
    before, after = texts.score(reference), texts.score(final)
    scores = before.metrics(), after.metrics()
    return Evaluation(
        metric=before.main,
        samples=len(texts.tokens),
        reference=scores[0],
        final=scores[1],
        drop=drop(before.main, *(one[before.main] for one in scores)),
        drop_interval=drop_interval(before, after, len(texts.tokens)),
        max_drop=max_drop,
    )
