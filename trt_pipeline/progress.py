"""Signs of life from long steps, to whoever is watching the run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
#: Takes the phase, the steps done and their total, which is 0 if unknown.
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(phase: str, done: int = 0, total: int = 0) -> None:
    if listener := _listener.get():
        listener(phase, done, total)


def track(items: Collection[T], phase: str) -> Iterator[T]:
    for done, item in enumerate(items):
        report(phase, done, len(items))
        yield item
