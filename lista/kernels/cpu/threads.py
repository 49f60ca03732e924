"""Run a serial kernel over chunks of rows on torch's number of threads.

numba's own parallel layers are either not fork-safe or not thread-safe; a plain pool is both.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import torch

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

    def drain() -> None:
        while True:
            try:
                start = starts.pop()
            except IndexError:
                return
            work(slice(start, min(start + chunk, n_rows)))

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
