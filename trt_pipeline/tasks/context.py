"""What the reference gives beside an output to help judge it. Golden cases keep it, so `verify` and C++ have it too."""

from __future__ import annotations

#: A mask that is true where the output is not padding.
REAL_TOKENS = "real tokens"
#: For classes that were picked from scores: how far each lies above the next, as `top_class.margins` measures it.
MARGINS = "margins"
#: A number for each row, which is the same for rows that have the same query.
QUERIES = "queries"


def context_name(what: str, output: str) -> str:
    return f"<{what} of {output}>"


def context_names_of(output: str) -> list[str]:
    return [context_name(what, output) for what in (REAL_TOKENS, MARGINS, QUERIES)]


def is_context(name: str) -> bool:
    return name.startswith("<") and name.endswith(">") and " of " in name
