"""Keeping the secrets of URLs out of everything that is shown or stored."""

from __future__ import annotations

import re
from typing import Any

# One slash is enough, as that is what is left of a URL that has been taken for a path.
_SCHEME = r"(?P<scheme>(?<![a-z0-9+.-])[a-z][a-z0-9+.-]+:/{1,2})"
# People paste passwords that have slashes in them. A number after the colon is a port.
_USER = re.compile(rf"{_SCHEME}(?:[^\s/?#:@\[]*:(?!\d+[/?#])[^\s@]*@)?(?:[^\s/?#]*@)?", re.IGNORECASE)
# A path may have spaces. The quotes and the punctuation that end a URL belong to the sentence around it.
_QUERY = re.compile(rf"""(?P<kept>{_SCHEME}[^?#"\n]*)[?#]\S*[^\s"'):,.]""", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(re.match(_SCHEME, text, re.IGNORECASE))


def redact(text: str) -> str:
    """`text` with no user, password, query or fragment in any of its URLs."""
    return _QUERY.sub(r"\g<kept>", _USER.sub(r"\g<scheme>", text))


def redact_values(data: Any) -> Any:
    """Likewise for every string in data that JSON can hold."""
    if isinstance(data, dict):
        return {key: redact_values(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [redact_values(item) for item in data]
    if isinstance(data, str) and is_url(data):  # its query then runs to the end, whatever is in it
        return re.split("[?#]", _USER.sub(r"\g<scheme>", data))[0]
    return redact(data) if isinstance(data, str) else data
