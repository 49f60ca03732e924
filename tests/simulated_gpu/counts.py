"""What a piece of code asked of the simulated GPU."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.simulated_gpu.machine import Event, submit

LIBRARY = str(Path(__file__).resolve().parents[2] / "lista")

live_bytes = Counter()  # by card


@dataclass
class Counts:
    operations: int = 0  # ATen operations, Triton launches and copies; a sort or an eigh is one
    replayed_operations: int = 0  # within CUDA graphs; a replay is one of the above
    waits: int = 0  # times that the host stops until the device has caught up
    float64_flops: int = 0
    other_flops: int = 0
    bytes_moved: int = 0  # by ATen operations: each argument and result, once
    bytes_copied: int = 0  # between the host and a card
    kernel_bytes: int = 0  # by Triton kernels: each warp's loads and stores, cached or not
    warp_instructions: int = 0  # in Triton kernels
    peak_bytes: int = 0  # of live tensors, on the fullest card
    names: Counter = field(default_factory=Counter, repr=False)  # of the operations
    wait_sites: Counter = field(default_factory=Counter, repr=False)


_open = []


@contextmanager
def counting():
    counts = Counts(peak_bytes=max(live_bytes.values(), default=0))
    _open.append(counts)
    try:
        yield counts
    finally:
        _open[:] = [other for other in _open if other is not counts]


def count_operation(name, **amounts):
    for counts in _open:
        counts.operations += 1
        counts.names[name] += 1
        for key, amount in amounts.items():
            setattr(counts, key, getattr(counts, key) + int(amount))


def count_allocation(card, size):
    live_bytes[card] += size
    for counts in _open:
        counts.peak_bytes = max(counts.peak_bytes, live_bytes[card])


def wait(reason):
    def count():
        for counts in _open:
            counts.waits += 1
            counts.wait_sites[f"{_calling_line()} {reason}"] += 1

    submit(Event("wait", reason), count)


def _calling_line():
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(LIBRARY):
        frame = frame.f_back
    return f"{frame.f_code.co_filename[len(LIBRARY) + 1 :]}:{frame.f_lineno}" if frame else "caller"
