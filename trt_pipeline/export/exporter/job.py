"""What the exporter is asked to do, and how it says no."""

from __future__ import annotations

import difflib
import errno
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

#: The framework's section of the recipe, with `task`, `framework`, and the paths of what was fetched.
Job = dict[str, Any]


class ExportError(Exception):
    """A message for the user. `key` is the option at fault; `host` says that the model is not to blame."""

    def __init__(self, message: str, key: str | None = None, *, host: bool = False) -> None:
        super().__init__(message)
        self.key, self.host = key, host


@contextmanager
def attempt(action: str, advice: str, key: str | None = None, *, host: bool = False) -> Iterator[None]:
    """Frameworks and models raise anything at all. Say what was being done, and what to do about it."""
    try:
        yield
    except ExportError:
        raise
    except ModuleNotFoundError as error:
        message = f'{action} needs the module "{error.name or error}". Install it for that interpreter.'
        raise ExportError(message, key, host=True) from error
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOSPC:
            raise ExportError(f"{action} ran out of memory or disk. Free some.", host=True) from error
        raise ExportError(f"{action} failed: {_summary(error)}. {advice}".strip(), key, host=host) from error


def unknown(what: str, name: str, known: Iterable[str], key: str) -> ExportError:
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=8, cutoff=0) if len(names) > 16 else names
    listing = ", ".join(f'"{name}"' for name in nearest) or "none"
    lead = "The nearest are" if len(names) > 16 else "It has"
    return ExportError(f'there is no {what} "{name}". {lead} {listing}.', key)


def _summary(error: BaseException) -> str:
    """The first cause in one line, and the last place in the user's own code that it passed."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    # TorchScript and Paddle put their own stack first.
    text = re.split(r"\n(?:RuntimeError: |Error Message Summary:\n-+\n|\s*(?=\w+Error: ))", text)[-1]
    text = " ".join(text.split("\n\n")[0].split())
    summary = f"{type(error).__name__}: {text[:400].rstrip('.')}".rstrip(": ")
    libraries = (sysconfig.get_path("stdlib"), __file__.removesuffix("job.py"), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "-packages" not in frame.filename:
            return f"{summary} (at {frame.filename}:{frame.lineno})"
    return summary
