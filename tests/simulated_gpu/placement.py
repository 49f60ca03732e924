"""Which card holds a tensor. The mark is on its storage, so views share it, and its bytes."""

import torch
from torch import Tensor

from tests.simulated_gpu.counts import count_allocation, live_bytes
from tests.simulated_gpu.machine import HOST, machine, unwatched

GRANULE = 512  # CUDA's allocator rounds up to this


class Allocation:
    """Lives as long as the storage that it is attached to."""

    def __init__(self, place, size):
        self.place, self.size, self.ledger = place, 0, live_bytes
        if place >= 0:
            require_room(place, size := -(-size // GRANULE) * GRANULE)
            self.size = size
            count_allocation(place, size)

    def __del__(self):
        if self.size:
            self.ledger[self.place] -= self.size


def free_bytes(card):
    return max(0, int(machine.memory) - live_bytes[card])


def require_room(card, size):
    if size > free_bytes(card):
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size:,} bytes.")


def _storages(tensor):
    with unwatched():
        if tensor.layout is torch.sparse_csr:
            tensor = tensor.detach()
            parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
        elif tensor.layout is torch.sparse_coo:
            parts = tensor._indices(), tensor._values()
        else:
            parts = [tensor] if torch._C._has_storage(tensor) else []
        return [part.untyped_storage() for part in parts]


def place_of(tensor):
    for storage in _storages(tensor):
        if allocation := getattr(storage, "allocation", None):
            return allocation.place
    return HOST


def put(tensor, place):
    if machine.kind == "mps" and place >= 0 and tensor.dtype is torch.float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
    for storage in _storages(tensor):
        storage.allocation = None
        storage.allocation = Allocation(place, storage.nbytes())
    return tensor


def place_named(device):
    device = torch.device(machine.kind, device) if isinstance(device, int) else torch.device(device)
    if device.type == "cpu":
        return HOST
    if device.type != machine.kind:
        raise RuntimeError(f"this machine has no {device.type} device")
    card = machine.current_card if device.index is None else device.index
    if card >= machine.cards:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return card


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            if isinstance(part, Tensor | list | tuple | dict):
                yield from tensors_in(part)


def stored_bytes(tensor):
    """A broadcast tensor is read only once."""
    if tensor.layout is not torch.strided:
        return sum(storage.nbytes() for storage in _storages(tensor))
    size = tensor.element_size()
    for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
        size *= length if stride else min(length, 1)
    return size
