"""Samples from sentences, through the model's own tokenizer."""

from __future__ import annotations

import functools
import itertools
import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.metadata import TOKENIZER_KEY, TextConfig, text_config
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.inputs.text.settings import ids_input, token_roles
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.records.source import Tokenization, TokenRole
from trt_pipeline.shapes import Array, Profile, Shape

_KEY = ("samples", "tokenizer")
_CHUNK = 1024


@dataclass(frozen=True)
class Encoded:
    """One text's tokens, with the special ones and without padding."""

    ids: list[int]
    type_ids: list[int]
    #: How many it had before a limit cut it, if one did.
    truncated_from: int | None


@dataclass(frozen=True)
class Tokenizer:
    #: The text of a `tokenizer.json`.
    definition: str
    settings: Tokenization

    @classmethod
    def load(cls, folder: Path, settings: Tokenization) -> Tokenizer:
        """The one in a bundle."""
        return cls(_read(folder / settings.tokenizer), settings)

    def encode(self, samples: Sequence[Sample], longest: int | None = None) -> list[Encoded]:
        """Cut at the model's own limit, and at `longest` to try a profile's corner."""
        limit = min(filter(None, (longest, self.settings.max_length)), default=None)
        texts = [self._case(s.text) if s.pair is None else (self._case(s.text), self._case(s.pair)) for s in samples]
        rows = whole = _encoder(self.definition, None).encode_batch(texts)
        # The library may refuse a limit that leaves no room beside the special tokens, so those are only cut here.
        if limit and limit > 4 and any(len(row.ids) > limit for row in whole):
            rows = _encoder(self.definition, limit).encode_batch(texts)
        return [
            Encoded(row.ids[:limit], row.type_ids[:limit], len(full.ids) if limit and len(full.ids) > limit else None)
            for row, full in zip(rows, whole, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return str(_encoder(self.definition, None).decode(list(ids)))

    def tokens_at(self, text: str, places: Sequence[int]) -> list[int]:
        """The token that each place lies in. The library gives no offsets, so this counts the tokens before it."""
        texts = [self._case(text), *(self._case(text[:place].rstrip()) for place in places)]
        whole, *beginnings = (row.ids for row in _encoder(self.definition, None).encode_batch(texts))
        return [len(list(itertools.takewhile(bool, map(operator.eq, whole, one)))) for one in beginnings]

    def place(self, row: Encoded, length: int) -> range:
        """Where its tokens lie in a padded row."""
        return range(length - len(row.ids), length) if self.settings.padding_side == "left" else range(len(row.ids))

    def feed(self, rows: Sequence[Encoded], role: TokenRole, length: int) -> Array:
        """`[rows, length]` values for an input of this role."""
        values = np.full((len(rows), length), {"ids": self.settings.pad_id, "padding_mask": 1}.get(role, 0))
        for padded, row in zip(values, rows, strict=True):
            own = {"ids": row.ids, "type_ids": row.type_ids, "positions": range(len(row.ids))}
            padded[self.place(row, length)] = own.get(role, role == "attention_mask")
        return values

    def _case(self, text: str | None) -> str:
        return (text or "").lower() if self.settings.lowercase else text or ""


@dataclass(frozen=True)
class TextSource(Source):
    sentences: Sequence[Sample]
    tokenizer: Tokenizer
    meanings: Mapping[str, InputMeaning]

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def inputs(self) -> list[str]:
        return list(self.tokenizer.settings.inputs)

    def sample(self, index: int) -> Sample:
        return self.sentences[index]

    @property
    def is_shared(self) -> bool:
        return any(self.meanings[name].shared for name in self.inputs)

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        """As long as the batch's longest sentence, or as the profile's shortest."""
        length = max(profile[self.inputs[0]].min[1], *self._lengths(indices))
        return {name: (shape[0], length) for name, shape in super().shapes_for(indices, profile).items()}

    def alike(self, indices: Sequence[int], profile: Profile) -> int:
        """A model with no mask reads padding like any token, so it gets none that can be avoided."""
        if {"attention_mask", "padding_mask"} & set(self.tokenizer.settings.inputs.values()):
            return len(indices)
        _, first_run = next(itertools.groupby(self._lengths(indices)))
        return len(list(first_run))

    def token_counts(self) -> list[int]:
        """Each sentence's length, as far as the model takes it."""
        chunks = (range(start, min(start + _CHUNK, len(self))) for start in range(0, len(self), _CHUNK))
        return [length for chunk in chunks for length in self._lengths(chunk)]

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        roles = self.tokenizer.settings.inputs
        samples = [self.sentences[indices[row % len(indices)]] for row in range(self.rows(shapes))]
        encoded = {length: self.tokenizer.encode(samples, length) for length in {shapes[name][1] for name in roles}}
        feeds = {}
        for name, role in roles.items():
            rows, length = shapes[name]
            feeds[name] = self.tokenizer.feed(encoded[length][:rows], role, length).astype(self.meanings[name].dtype)
        length = next(shapes[name][1] for name, role in roles.items() if role == "ids")
        placed = [
            replace(
                sample,
                tokens=self.tokenizer.place(row, length),
                truncated_from=row.truncated_from,
                token_at=functools.partial(self.tokenizer.tokens_at, sample.text or ""),
            )
            for sample, row in zip(samples, encoded[length], strict=True)
        ]
        return Batch(placed, feeds)

    def _lengths(self, indices: Sequence[int]) -> list[int]:
        return [len(row.ids) for row in self.tokenizer.encode([self.sentences[index] for index in indices])]


def tokenizer_file(path: Path) -> Path:
    return path / "tokenizer.json" if path.is_dir() else path


def find_tokenizer(inputs: ModelInputs) -> Tokenizer | None:
    """The recipe's, or else the model's own. `None` if there is neither, or no input takes tokens."""
    roles, path = token_roles(inputs.signature), inputs.options.tokenizer
    definition = _read(tokenizer_file(path)) if path else inputs.metadata.get(TOKENIZER_KEY)
    if (ids := ids_input(inputs.signature)) is None or not definition:
        return None
    config = text_config(inputs.metadata)
    try:
        pad_id = _pad_id(json.loads(definition), config)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path or 'the tokenizer'} is not a tokenizer.json. Name one.", key=_KEY) from error
    fixed = 0 if inputs.signature.state else inputs.signature.inputs[ids].shape[1]
    limits = (inputs.options.max_length or config.max_length, max(fixed, 0))
    settings = Tokenization(
        inputs=roles,
        max_length=min(filter(None, limits), default=None),
        pad_id=pad_id,
        end_id=config.end_id,
        padding_side=config.padding_side,
        lowercase=config.lowercase,
    )
    return Tokenizer(definition, settings)


def require_tokenizer(inputs: ModelInputs) -> Tokenizer:
    if ids_input(inputs.signature) is None:
        raise InputError(
            f"cannot tell which input takes tokens: the model has {inputs}. "
            "Name it under samples.kinds, as in {x: {tokens: ids}}, or give the samples as npz."
        )
    if tokenizer := find_tokenizer(inputs):
        return tokenizer
    raise InputError(
        "the model came without a tokenizer.json. Name one with samples.tokenizer. "
        "transformers writes it with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
    )


def _pad_id(definition: Mapping[str, Any], config: TextConfig) -> int:
    special = {token["content"]: int(token["id"]) for token in definition["added_tokens"]}
    if config.pad_token in special:
        return special[config.pad_token]
    usual = (special[token] for token in ("[PAD]", "<pad>") if token in special)
    return int((definition.get("padding") or {}).get("pad_id", next(usual, 0)))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the tokenizer {path} ({error}). Name a tokenizer.json.", key=_KEY) from error


@functools.lru_cache(maxsize=4)
def _encoder(definition: str, limit: int | None) -> Any:
    """Set up through its JSON, which versions 0 and 1 of the library share. transformers still needs version 0."""
    import tokenizers

    truncation = limit and {"max_length": limit, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    try:
        text = json.dumps({**json.loads(definition), "truncation": truncation, "padding": None})
        tokenizer = tokenizers.Tokenizer.from_str(text)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # version 0 raises nothing narrower
        raise InputError(f"the tokenizer cannot be loaded ({error}). Name another tokenizer.json.", key=_KEY) from error
