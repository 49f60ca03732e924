"""Ctrl-C and SIGTERM: stop at once, or as soon as a running loop has saved its state."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class _Signals:
    deferring = False
    pending: int | None = None


def pending() -> int | None:
    return _Signals.pending


def _receive(number: int, frame: object) -> None:
    impatient = number == _Signals.pending == signal.SIGINT
    if impatient or not _Signals.deferring:
        raise Interrupted(number)
    _Signals.pending = number


@contextmanager
def catch_signals() -> Iterator[None]:
    previous = {
        number: signal.signal(number, _receive) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        _Signals.pending = None
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold a signal back until the block ends, or until code in it acts on `pending`."""
    _Signals.deferring = True
    try:
        yield
    finally:
        _Signals.deferring = False
    if _Signals.pending:
        raise Interrupted(_Signals.pending)
