"""Time a call at its best, and a fresh process with its peak memory."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

import lista
from lista._core.timing import Timed, best_of

SETTLE = 0.25  # seconds in which the last library's threads stop spinning
BUDGET = 1.0
_LAUNCHER = f"import sys; sys.path.insert(0, {str(Path(lista.__file__).parents[1])!r})\n"
COMMAND = "from lista.cli import main; main()"


def _timed(work: Callable[[], Any], budget: float, least: int) -> Timed:
    threads = torch.get_num_threads()
    timed = best_of(work, budget, least)
    torch.set_num_threads(threads)  # SPAMS shares torch's OpenMP, and leaves it at its own count
    return timed


def once(work: Callable[..., Any], *args: Any, **options: Any) -> Timed:
    return _timed(lambda: work(*args, **options), 0, 1)


def best(work: Callable[..., Any], *args: Any, **options: Any) -> Timed:
    """The quickest of two runs, or of as many as fit in BUDGET."""
    time.sleep(SETTLE)
    return _timed(lambda: work(*args, **options), BUDGET, 2)


class Process(NamedTuple):
    seconds: float
    peak_bytes: int  # resident; 0 where there is no /proc
    output: str


def start(program: str, *words: object, **options: Any) -> subprocess.Popen[bytes]:
    """Python source in a fresh interpreter that imports this very package."""
    return subprocess.Popen(
        [sys.executable, "-c", _LAUNCHER + program, *map(str, words)], **options
    )


def in_process(program: str, *words: object, **options: Any) -> Process:
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        with start(program, *words, stdout=log, stderr=log, **options) as child:
            while child.poll() is None:
                peak = max(peak, memory("VmHWM", child.pid))
                time.sleep(0.01)
        seconds = time.perf_counter() - began
        log.seek(0)
        if child.returncode:
            raise RuntimeError(f"{words or program} failed:\n{log.read()[-2000:]}")
        return Process(seconds, peak, log.read())


def memory(field: str, process: int | str = "self") -> int:
    """Bytes, from Linux's status file. `getrusage` would count the parent's peak too."""
    with suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return 1024 * int(found[1])
    return 0
