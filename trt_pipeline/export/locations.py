"""Where a source can be: a local path, a URL, a file on the Hugging Face Hub, or a Python callable."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote, urlsplit

from trt_pipeline.urls import redact_values

_HUB_FILE = re.compile(
    r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<early>refs/pr/\d+|[^/]+))?/(?P<name>[^@]*[^@/])(?:@(?P<late>.+))?"
)
_FACTORY = re.compile(r"(?P<module>.+\.py|\w+(?:\.\w+)*):(?P<callable>[^\W\d]\w*(?:\.\w+)*)")


@dataclass(frozen=True)
class Url:
    text: str = field(repr=False)

    @property
    def name(self) -> str:
        """The file's name, safe to use in a folder of ours."""
        name = PurePosixPath(unquote(urlsplit(self.text).path)).name
        return re.sub(r"[^\w. +-]", "_", name).lstrip(".") or "model.onnx"

    def __str__(self) -> str:
        """Without the query, which is where signed URLs keep their secret."""
        return str(redact_values(self.text))


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.repo}/{self.name}" + (f"@{self.revision}" if self.revision else "")


def parse_location(text: str) -> Path | Url | HubFile:
    """Raises `ValueError`, for the recipe's validation to report."""
    scheme, is_remote, _ = text.partition("://")
    if not is_remote:
        return Path(text)
    if scheme == "hf":
        match = _HUB_FILE.fullmatch(text)
        if not match or set(text) & set("?#") or (match["early"] and match["late"]) or not stays_inside(match["name"]):
            raise ValueError("a file on the hub is written hf://owner/repo/file, or hf://owner/repo/file@revision")
        return HubFile(match["repo"], match["name"], unquote(match["early"] or match["late"] or "") or None)
    if scheme.lower() not in ("https", "http"):
        raise ValueError(f"cannot read from {scheme}://. Give a path, an https URL or hf://owner/repo/file")
    try:
        parts = urlsplit(text)
        usable = parts.hostname and parts.port != 0
    except ValueError:  # whose message quotes what may be half of a password
        raise ValueError("the URL's host or port cannot be read") from None
    if not usable:
        raise ValueError("the URL names no host")
    if parts.username is not None:
        raise ValueError("a URL cannot have a user or a password. Use a signed URL, or download the file yourself")
    return Url(text)


def parse_factory(text: str) -> tuple[str, str] | None:
    """The module (a dotted name or a `.py` file) and the callable, if `text` is `module:callable`."""
    match = _FACTORY.fullmatch(text)
    return (match["module"], match["callable"]) if match else None


def stays_inside(name: str) -> bool:
    """Whether a relative name, on any system, is that of a file inside the folder it starts from."""
    path = PureWindowsPath(name)
    return bool(path.name) and not path.anchor and ".." not in path.parts and "\0" not in name
