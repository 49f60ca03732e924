"""Run a serial kernel over chunks of rows on torch's number of threads.

numba's own parallel layers are either not fork-safe or not thread-safe; a plain pool is both.
Work that alternates with torch's operations borrows torch's threads instead.
"""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from lista.kernels import FIRST_PROCESS

MIN_THREAD_WORK = 2**23  # multiply-adds that repay waking a thread
CHUNK_WORK = 2**29


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(32, 4 * (os.cpu_count() or 1)), thread_name_prefix="lista")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_of(n_rows: int, work: int, block: int) -> int:
    """A chunk for `run_chunks`, where each row takes `work` multiply-adds, `block` at a time."""
    work = max(1, work)
    chunk = max(-(-n_rows // torch.get_num_threads()), MIN_THREAD_WORK // work, 1)
    return min(chunk, block * max(1, CHUNK_WORK // (work * block)))


def _drain(work: Callable[[slice], object], starts: list[int], n_rows: int, chunk: int) -> None:
    while True:
        try:
            start = starts.pop()
        except IndexError:
            return
        work(slice(start, min(start + chunk, n_rows)))


def run_chunks(
    work: Callable[[slice], object],
    n_rows: int,
    chunk: int,
    interrupt: Callable[[], object] | None = None,
) -> None:
    """Call `work` on each slice of `chunk` rows.

    The caller works too, and sees Ctrl-C between chunks. Where one chunk may take long, pass
    `interrupt`: the caller then only waits, and calls it to make running chunks return early.
    """
    if n_rows <= chunk and interrupt is None:
        work(slice(0, n_rows))
        return
    starts = list(range(0, n_rows, chunk))[::-1]
    drain = functools.partial(_drain, work, starts, n_rows, chunk)
    n_helpers = min(torch.get_num_threads(), len(starts)) - (interrupt is None)
    helpers: list[Future[None]] = []
    try:
        helpers.extend(_pool().submit(drain) for _ in range(n_helpers))
        if interrupt is None:
            drain()
            helpers = [helper for helper in helpers if not helper.cancel()]
        while wait(helpers, timeout=0.1).not_done:  # an endless wait ignores Ctrl-C on Windows
            pass
        for helper in helpers:
            helper.result()
    except BaseException:
        starts.clear()
        if interrupt is not None:
            interrupt()
        raise


_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def _open_mp() -> Any:
    """The entry to a parallel region in the OpenMP library that torch is linked to, or None."""
    if (start := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)) is not None:
        start.argtypes, start.restype = (_TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return start


def run_among_torch(work: Callable[[slice], object], n_rows: int, chunk: int) -> None:
    """`run_chunks` on torch's own threads, for work that comes between torch's operations.

    After an operation those spin for milliseconds, on the very cores that the pool would need.
    A fork has lost them, and would wait for them forever, so there the pool serves.
    """
    if (
        min(n_rows / chunk, n_threads := torch.get_num_threads()) <= 1
        or os.getpid() != FIRST_PROCESS
        or multiprocessing.parent_process()
        or not _open_mp()
    ):
        return run_chunks(work, n_rows, chunk)
    starts, errors = list(range(0, n_rows, chunk))[::-1], []

    def task(_: object) -> None:
        try:
            _drain(work, starts, n_rows, chunk)
        except BaseException as error:  # it cannot pass through C
            starts.clear()
            errors.append(error)

    _open_mp()(_TASK(task), None, n_threads, 0)  # a smaller team would end the other threads
    if errors:
        raise errors[0]
    _drain(work, starts, n_rows, chunk)  # in case Ctrl-C stopped a task before it began
