"""Progress bars for long steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(show: bool, label: str, total: int, unit: str, done: int = 0) -> Iterator[Any]:
    """A tqdm bar on stderr; in a log file it updates every ten seconds."""
    import sys

    from tqdm.auto import tqdm

    interval = 0.1 if sys.stderr.isatty() else 10
    with tqdm(
        total=total, initial=done, desc=label, unit=unit, disable=not show, mininterval=interval
    ) as bar:
        yield bar
