"""Time a call at its best."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Timed(NamedTuple):
    seconds: float
    result: Any


def best_of(work: Callable[[], Any], budget: float, least: int = 2) -> Timed:
    """The quickest of `least` runs, or of as many as fit in `budget` seconds."""
    times: list[float] = []
    while len(times) < least or (sum(times) < budget and len(times) < 1000):
        start = time.perf_counter()
        result = work()
        if isinstance(result, torch.Tensor) and result.is_cuda:
            torch.cuda.synchronize(result.device)
        elif torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return Timed(min(times), result)
