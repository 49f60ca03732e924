"""This process's part in a run that `torchrun` spread over several.

The ranks talk over gloo, whatever they compute on. So they can join before they know their device,
and one that exits makes the others fail at once. NCCL carries only the gradients.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import nn

from lista._core.devices import CPU, Device, resolve_device, usable, wants_card
from lista._core.errors import InputError


@dataclass(frozen=True)
class Ranks:
    """By default a single process, for which nothing here does anything."""

    rank: int = 0
    size: int = 1
    _groups: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share[Batch: (np.ndarray, torch.Tensor)](self, rows: Batch) -> Batch:
        """This rank's part of a batch, or all of one too small to divide."""
        return rows[self.rank :: self.size] if len(rows) >= self.size else rows

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank; so also a point at which all wait."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values

    def agree[T](self, value: T) -> T:
        """The leader's value."""
        return self.gather(value)[0]

    def device(self, requested: Device, work: float) -> torch.device:
        """As `resolve_device`, but each rank has a card of its own, or else all take the CPU."""
        if self.size == 1:
            return resolve_device(requested, work=work)
        found: Any
        try:
            found = _own_device(requested, work)
        except InputError as error:
            found = error
        for one in (devices := self.gather(found)):
            if isinstance(one, InputError):
                raise one
        if CPU in devices:
            return CPU
        if found.type == "cuda":
            torch.cuda.set_device(found)
        return found

    def replicate(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        if (kind := next(module.parameters()).device.type) == "cuda" and kind not in self._groups:
            self._groups[kind] = torch.distributed.new_group(backend="nccl")
        return nn.parallel.DistributedDataParallel(
            module, process_group=self._groups.get(kind), find_unused_parameters=True
        )


def _own_device(requested: Device, work: float) -> torch.device:
    names_card = str(requested).partition(":")[0] == "cuda"
    if not (names_card or (requested == "auto" and wants_card(work))):
        return resolve_device(requested, work=work)
    card = torch.device("cuda", place := int(os.environ["LOCAL_RANK"]))
    if 0 < (n_cards := torch.cuda.device_count()) <= place:
        raise InputError(
            f"this machine has more ranks than its {n_cards} CUDA devices: "
            f"pass --nproc-per-node={n_cards} to torchrun, or device=cpu"
        )
    return usable(card) if requested == "auto" else resolve_device(card)


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """Join the group that `torchrun` describes, if any."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    # The others wait while the leader reads the data and learns the dictionary.
    torch.distributed.init_process_group("gloo", timeout=timedelta(days=1))
    yield Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    # Not after an error: NCCL's shutdown would wait for ranks that are waiting for this one.
    torch.distributed.destroy_process_group()
