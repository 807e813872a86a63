"""The one place where errors become messages and exit codes."""

from __future__ import annotations

import errno
import json
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NoReturn

from trt_pipeline.errors import HostError, InputError, PipelineError
from trt_pipeline.storage import cache_root, not_utf8

_INTERRUPTED = 130
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)


@contextmanager
def reporting_faults() -> Iterator[None]:
    signals = _watch_signals()
    try:
        yield
    except BaseException as error:
        # A library may raise an error of its own in the interrupt's place, and pydantic keeps no trace of it.
        if signals or any(isinstance(cause, KeyboardInterrupt) for cause in _causes(error)):
            sys.exit(_INTERRUPTED)
        if (explained := _explain(error)) is None:
            raise
        _fail(explained)


def _watch_signals() -> list[int]:
    """The interrupts so far. A scheduler's SIGTERM cleans up as Ctrl-C does."""
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a shell's background job
        signal.signal(signal.SIGINT, interrupt)
    return received


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _explain(error: BaseException) -> PipelineError | None:
    if isinstance(error, PipelineError):
        return error
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return HostError("this host ran out of memory. Lower the largest shape, or use a larger host.")
    if isinstance(error, UnicodeEncodeError) and (name := re.search(r'[^\s"]*[\udc80-\udcff][^\s"]*', error.object)):
        return not_utf8(name[0])
    return _explain_os_error(error) if isinstance(error, OSError) else None


def _explain_os_error(error: OSError) -> PipelineError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    path = (error.filename2 if full or error.errno == errno.EFBIG else None) or error.filename  # a copy names both
    what = f"{path}: {error.strerror}" if path else str(error.strerror or error)
    if full and isinstance(path, str | Path) and _disk(Path(path)) == _disk(cache_root()):
        return HostError(
            f'{what}. Free some space. The cache is on that disk, and "trt-pipeline cache trim" empties it.'
        )
    if full:
        return HostError(f"{what}. Free some space{' on that disk, or write to another' if path else ''}.")
    return InputError(f"{what}. Check the path.") if error.errno in _WRONG_PATH else HostError(f"{what}.")


def _disk(path: Path) -> int:
    """The file itself is gone by now, with the rest of the unfinished work."""
    path = path.absolute()
    return next(place for place in (path, *path.parents) if place.exists()).stat().st_dev


def _fail(error: PipelineError) -> NoReturn:
    print("error: " + str(error).replace("\n", "\n       "), file=sys.stderr)
    if "--json" in sys.argv and not getattr(error, "bundle", None):  # a failed stage has printed its manifest
        print(json.dumps({"error": str(error), "exit_code": error.exit_code}))
    sys.exit(error.exit_code)
