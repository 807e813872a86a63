"""What a signature holds about the inputs that a tokenizer fills."""

from __future__ import annotations

from typing import cast

from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.records.source import TokenRole

TOKENS = "tokens"


def token_roles(signature: Signature) -> dict[str, TokenRole]:
    """What each takes of a tokenizer's result."""
    return {name: cast(TokenRole, one.settings["role"]) for name, one in signature.inputs.items() if one.kind == TOKENS}


def ids_input(signature: Signature) -> str | None:
    """The input that takes the tokens themselves."""
    return next((name for name, role in token_roles(signature).items() if role == "ids"), None)


def with_role(meaning: InputMeaning, role: TokenRole, because: str) -> InputMeaning:
    return meaning.model_copy(update={"kind": TOKENS, "settings": {"role": role}, "because": because})
