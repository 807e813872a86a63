"""Which inputs a tokenizer fills, and with what. The tables that they index and their effect count before names."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trt_pipeline.graph.lookups import indexed_rows
from trt_pipeline.inputs.metadata import TOKENIZER_KEY
from trt_pipeline.inputs.text.settings import ids_input, with_role
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.records.source import TokenRole
from trt_pipeline.shapes import Array
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.probe import LENGTHS, Probe

#: What an input may take, by a part of its name.
_HINTS: dict[str, TokenRole] = {
    "mask": "attention_mask",
    "type": "type_ids",
    "segment": "type_ids",
    "position": "positions",
}
#: Inputs of the same shape that no tokenizer fills.
_OTHERS = ("decoder", "global", "head", "label")
#: The tokens that a probe hides. A classifier reads the first, and a decoder the last.
_HIDDEN = np.s_[:, 2:4]


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    rows = [name for name, meaning in known.items() if meaning.is_undecided and len(meaning.shape) == 2]
    found = {
        name: with_role(known[name], stated.tokens, "samples.kinds says so")
        for name in rows
        if (stated := evidence.stated(name)) and stated.tokens
    }
    rows = [name for name in rows if not evidence.stated(name) and not any(word in name.lower() for word in _OTHERS)]
    hints = {name: role for name in rows for word, role in _HINTS.items() if word in evidence.final_name(name).lower()}
    tables = {name: size for name in rows if (size := indexed_rows(evidence.model.tensor(name)))}
    if (ids := ids_input(Signature(inputs={**known, **found}))) is None:
        if (ids := _ids(evidence, rows, hints, tables)) is None:
            return found
        because = f"it indexes a table of {tables[ids]:,} rows" if ids in tables else "no other input can take tokens"
        found[ids] = with_role(known[ids], "ids", because)
    probe = Probe(evidence.model, Signature(inputs=dict(known)))
    for name in rows:
        if name != ids and (reading := _role(probe, ids, name, hints.get(name), tables.get(name))):
            found[name] = with_role(known[name], *reading)
    return found


def _ids(evidence: InputEvidence, rows: list[str], hints: Mapping[str, str], tables: Mapping[str, int]) -> str | None:
    integers = [name for name in rows if "int" in evidence.specs[name].dtype]
    usual = [name for name in integers if evidence.final_name(name) == "input_ids"]
    has_text = evidence.is_given("text") or evidence.samples.tokenizer or TOKENIZER_KEY in evidence.model.metadata
    if not (has_text or usual or hints):
        return None
    # A model of single letters has more positions than tokens.
    tables = {name: size for name, size in tables.items() if name not in hints or not usual}
    largest = [name for name, size in tables.items() if size == max(tables.values())]
    options = (largest, usual, [name for name in integers if name not in hints])
    return next((names[0] for names in options if len(names) == 1), None)


def _role(probe: Probe, ids: str, name: str, hint: TokenRole | None, table: int | None) -> tuple[TokenRole, str] | None:
    if table:
        if hint in ("type_ids", "positions"):
            return hint, f"it is named so, and indexes a table of {table:,} rows"
        return ("type_ids", "it indexes a table with a row for each text of a pair") if table <= 2 else None
    if name == "attention_mask":
        return "attention_mask", "it has the name that transformers gives it"
    hidden_by = [value for value in (0, 1) if _hides_tokens(probe, ids, name, value)]
    if len(hidden_by) == 1:
        role: TokenRole = "padding_mask" if hidden_by[0] else "attention_mask"
        return role, f"a {hidden_by[0]} in it hides a token from the others"
    return (hint, "it is named so") if hint and (hidden_by or hint != "attention_mask") else None


def _hides_tokens(probe: Probe, ids: str, mask: str, value: int) -> bool:
    """Whether the last token's results, and those of the whole text, ignore the tokens that have this value."""
    feeds = dict(probe.feeds(dict.fromkeys(probe.axes, LENGTHS[0])))
    length = feeds[ids].shape[1]
    if feeds[mask].shape != feeds[ids].shape or length <= _HIDDEN[1].stop:
        return False
    # Any other mask must hide nothing, and 1 is a valid type and position too.
    feeds |= {
        name: np.ones_like(values) for name, values in feeds.items() if values.shape == feeds[ids].shape and name != ids
    }
    feeds[mask] = np.full_like(feeds[mask], 1 - value)
    feeds[mask][_HIDDEN] = value
    results = []
    for token in (0, 1):
        feeds[ids] = feeds[ids].copy()
        feeds[ids][_HIDDEN] = token
        if (outputs := probe.run(feeds)) is None:
            return False
        results.append([_at_last_token(one, length) for one in outputs.values()])
    return all(np.allclose(first, second, rtol=1e-5, atol=1e-6) for first, second in zip(*results, strict=True))


def _at_last_token(values: Array, length: int) -> Array:
    return np.asarray(values[tuple(-1 if size == length else slice(None) for size in values.shape)])
