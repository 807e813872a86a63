"""`pool`: from an encoder's vector for each token to one embedding for each sentence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from trt_pipeline.errors import InputError, quoted, suggest
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.metadata import text_config
from trt_pipeline.inputs.text.settings import token_roles
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.outputs.operands import token_vectors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions

Pooling = Literal["mean", "first", "last"]
#: By sentence-transformers' names for them.
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "cls": "first", "lasttoken": "last"}
Mode = Annotated[Pooling, BeforeValidator(lambda mode: _POOLINGS.get(str(mode), mode)), AnyCase]
#: As in PyTorch's `normalize`.
_SMALLEST_NORM = 1e-12


class PoolOptions(PassOptions):
    mode: Mode | None = None
    """`mean` over the attention mask, or the `first` or `last` token. By default as sentence-transformers would."""
    normalize: bool | None = None
    """Scale each embedding to length 1. By default as a sentence-transformers model says, or `false`."""
    tensor: str | None = None
    """The `[B,L,D]` tensor. By default `last_hidden_state`, or the only output of three axes."""
    mask: str | None = None
    """The `[B,L]` input that marks the tokens. By default the attention mask; without one, all count."""
    output: str = "embedding"
    """The name of the graph's only output afterwards."""


class PoolDetails(Record):
    mode: Pooling
    normalize: bool
    tensor: str
    mask: str | None


def apply(model: Model, options: PoolOptions, context: Context) -> Outcome:
    g, tokens = Builder(model, "pool"), token_vectors(model, options.tensor)
    mode, normalize, notes = _settings(model, options)
    details = PoolDetails(
        mode=mode, normalize=normalize, tensor=tokens.name, mask=_mask(model, options, context.signature)
    )
    x = g.wrap(tokens).astype(np.float32)
    if mode == "first":
        pooled = g.op("Gather", x, g.ints(0), axis=1)
    elif mode == "last":
        pooled = _last(x, g.wrap(model.tensor(details.mask))) if details.mask else g.op("Gather", x, g.ints(-1), axis=1)
    elif details.mask is None:
        pooled = g.reduce("Mean", x, 1)
    else:
        pooled = _masked_mean(x, g.wrap(model.tensor(details.mask)))
    if normalize:
        pooled = pooled / g.maximum(g.op("Sqrt", g.reduce("Sum", pooled * pooled, 1, keepdims=True)), _SMALLEST_NORM)
    if dropped := [tensor.name for tensor in model.graph.outputs if tensor is not tokens]:
        notes.append(f"dropped the output {quoted(dropped)}")
    model.graph.outputs = [g.output(pooled, options.output, [tokens.shape[0], tokens.shape[2]])]
    return Outcome(
        rewrote=[Rewrite(node=details.tensor, description=f'pooled it into "{options.output}"')],
        notes=notes,
        variant=mode,
        details=details.model_dump(),
    )


def _last(x: Value, mask: Value) -> Value:
    """The padding may be on either side."""
    g = x.builder
    positions = g.arange(g.size(x, 1)).astype(np.float32) * mask.astype(np.float32)
    last = g.unsqueeze(g.reduce("Max", positions, 1).astype(np.int64), 1, 2)
    return g.squeeze(g.take_along(x, g.expand(last, g.dims([1, 1, g.size(x, 2)])), 1), 1)


def _masked_mean(x: Value, mask: Value) -> Value:
    g = x.builder
    weights = g.unsqueeze(mask.astype(np.float32), 2)
    # Dividing first keeps the sum of a long sentence within FP16's range.
    return g.reduce("Sum", x * (weights / g.maximum(g.reduce("Sum", weights, 1, keepdims=True), 1)), 1)


def _mask(model: Model, options: PoolOptions, signature: Signature) -> str | None:
    inputs, by_role = specs(model.graph.inputs), {role: name for name, role in token_roles(signature).items()}
    if inverted := by_role.get("padding_mask"):
        raise InputError(f'"{inverted}" marks the padding, and pooling needs a mask that marks the tokens.')
    if options.mask is None:
        return by_role.get("attention_mask")
    if options.mask not in (fitting := [spec.name for spec in inputs if len(spec.shape) == 2]):
        raise InputError(
            f'there is no input "{options.mask}" of two axes. {suggest(options.mask, fitting)}', key=("mask",)
        )
    return options.mask


def _settings(model: Model, options: PoolOptions) -> tuple[Pooling, bool, list[str]]:
    config = text_config(model.metadata)
    normalize = config.normalize if options.normalize is None else options.normalize
    if options.mode:
        return options.mode, normalize, []
    if config.pooling is None:
        raise InputError(
            "the model has no sentence-transformers configuration to say how it is pooled. "
            "Set mode, as in {mode: mean, normalize: true}."
        )
    if config.pooling not in _POOLINGS or config.other_modules:
        steps = quoted([config.pooling, *config.other_modules])
        raise InputError(
            f"the model's embeddings come from {steps}, and this pass has only mean, first and last. "
            "Export the whole model with a source.torch factory, or set mode for other embeddings than the library's."
        )
    mode = _POOLINGS[config.pooling]
    steps = f"{mode}, normalised" if normalize else mode
    return mode, normalize, [f"{steps}, as the sentence-transformers configuration says"]


def reference(options: PoolOptions, details: PoolDetails, before: Evaluate) -> Evaluate:
    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        if options.output not in names or options.output in feeds:
            return before(feeds, names)
        values = before(feeds, list(dict.fromkeys(details.tensor if n == options.output else n for n in names)))
        tokens = values[details.tensor].astype(np.float64)
        weights = feeds[details.mask].astype(np.float64) if details.mask else np.ones(tokens.shape[:2])
        if details.mode == "first":
            pooled = tokens[:, 0]
        elif details.mode == "last":
            pooled = np.array(
                [row[max(np.flatnonzero(real), default=0)] for row, real in zip(tokens, weights, strict=True)]
            )
        else:
            pooled = np.einsum("bld,bl->bd", tokens, weights) / weights.sum(1, keepdims=True).clip(1)
        if details.normalize:
            pooled = pooled / np.linalg.norm(pooled, axis=1, keepdims=True).clip(_SMALLEST_NORM)
        return values | {options.output: pooled.astype(np.float32)}

    return evaluate


PASS = Pass(PoolOptions, apply, looks_for="vector for each token", reference=reference, details=PoolDetails)
