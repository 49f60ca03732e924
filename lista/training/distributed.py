"""This process's part in a run that `torchrun` spread over several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """By default a single process, for which nothing here does anything."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: np.ndarray) -> np.ndarray:
        """This rank's part of a batch, or all of one too small to divide."""
        return rows[self.rank :: self.size] if len(rows) >= self.size else rows

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank; so also a point at which all wait."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values

    def agree(self, value: T) -> T:
        """The leader's value."""
        return self.gather(value)[0]

    def replicate(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


@contextmanager
def launched_ranks(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """Join the group that `torchrun` describes, if any; yields the ranks and this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks(), device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # The others wait while the leader reads the data and learns the dictionary.
    backend = "nccl" if device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, timeout=timedelta(days=1))
    try:
        yield Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size()), device
    finally:
        torch.distributed.destroy_process_group()
