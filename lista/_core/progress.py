"""Progress bars for long steps."""

import sys
from typing import Any, SupportsInt

from tqdm import tqdm


class _Silent:
    def __enter__(self) -> "_Silent":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def update(self, count: int = 1) -> None:
        pass


def progress_bar(show: bool, label: str, total: int, unit: str, done: SupportsInt = 0) -> Any:
    """A bar on stderr, as a context manager; in a log file it updates every ten seconds."""
    if not show:  # even a disabled tqdm starts a thread and takes a lock that a fork may inherit
        return _Silent()
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(total=total, initial=int(done), desc=label, unit=unit, mininterval=interval)
