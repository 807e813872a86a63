"""Downloading a file into the cache: whole, verified, and once."""

from __future__ import annotations

import hashlib
import http.client
import logging
import string
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from trt_pipeline.errors import InputError
from trt_pipeline.export.locations import Url
from trt_pipeline.export.memo import file_hash, recall, remember
from trt_pipeline.storage import replacing
from trt_pipeline.version import __version__

_TIMEOUT_SECONDS = 30
_RETRY_PAUSES = (0.5, 2.0)

log = logging.getLogger(__name__)


class _Interrupted(InputError):
    """A download failed in a way that the next attempt may not."""


def download(url: Url, path: Path, sha256: str | None) -> Path:
    """Make `path` hold what is at `url`. A copy that is already there is used if it is intact."""
    question = ["downloaded", str(path)]
    if path.is_file() and file_hash(path) == (sha256 or recall(question)):
        return path
    log.info("downloading %s", url)
    for pause in _RETRY_PAUSES:
        try:
            remember(question, _save(url, path, sha256))
            return path
        except _Interrupted:
            time.sleep(pause)
    remember(question, _save(url, path, sha256))
    return path


def verify(name: object, actual: str, expected: str | None) -> None:
    if expected is not None and actual != expected:
        raise InputError(
            f"{name} has the SHA-256 {actual}, but the recipe expects {expected}. "
            "Check that it is the file you mean, and if so correct the checksum.",
            key=("source", "sha256"),
        )


def _save(url: Url, path: Path, sha256: str | None) -> str:
    digest = hashlib.sha256()
    with replacing(path) as scratch:
        with scratch.open("wb") as file:
            for chunk in _chunks(url):
                digest.update(chunk)
                file.write(chunk)
        verify(url, digest.hexdigest(), sha256)
    return digest.hexdigest()


def _chunks(url: Url) -> Iterator[bytes]:
    """Faults of the network are caught here, apart from those of the disk that the chunks go to."""
    headers = {"User-Agent": f"trt-pipeline/{__version__}"}
    request = urllib.request.Request(quote(url.text, safe=string.punctuation), headers=headers)
    try:
        # The shared opener keeps the proxies and certificates of its first use.
        with urllib.request.build_opener().open(request, timeout=_TIMEOUT_SECONDS) as response:
            while chunk := response.read(1 << 20):
                yield chunk
            if response.length:
                raise _Interrupted(_failure(url, f"the connection closed {response.length:,} bytes early"))
    except urllib.error.HTTPError as error:
        error.close()
        fault = _Interrupted if error.code >= 500 or error.code == 429 else InputError
        raise fault(_failure(url, f"the server answered {error.code} {error.reason}")) from error
    except urllib.error.URLError as error:
        raise InputError(_failure(url, error.reason)) from error
    except (OSError, http.client.HTTPException) as error:
        raise _Interrupted(_failure(url, error)) from error


def _failure(url: Url, reason: object) -> str:
    reason = getattr(reason, "strerror", None) or reason
    return f"cannot download {url}: {reason}. Check the URL and the network, or give the path of a copy."
