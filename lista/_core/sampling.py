"""Random minibatches that depend only on a seed and a step, so a resumed run draws the same."""

import numpy as np
import torch
from torch import Tensor

from lista._core.chunks import chunks
from lista._core.conversion import Rows, to_tensor
from lista._core.devices import device_of
from lista._core.memory import free_on_card

RESIDENT_SHARE = 0.25  # of a card's free memory


def draw_indices(n_rows: int, size: int, seed: int, step: int) -> np.ndarray:
    """Up to `size` distinct rows, in order, which suits a file on disk."""
    if size >= n_rows:
        return np.arange(n_rows)
    generator = np.random.default_rng([seed, step])
    return np.sort(generator.choice(n_rows, size, replace=False, shuffle=False))


def resident(rows: Rows, device: torch.device) -> Rows:
    """Rows that will be drawn from many times: a copy on the card, if they fit there easily."""
    if device.type != "cuda" or device_of(rows) == device:
        return rows
    first = to_tensor(rows[:1])
    if first.dtype in (torch.uint16, torch.uint32, torch.uint64):  # few kernels take these
        first = first.long()
    if len(rows) * first.nbytes > RESIDENT_SHARE * free_on_card(device):
        return rows
    copy = torch.empty((len(rows), *first.shape[1:]), dtype=first.dtype, device=device)
    for part in chunks(len(rows), first.numel()):
        copy[part] = to_tensor(rows[part])
    return copy


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Pinned if it is bound for a card, so that the host need not wait for the copy."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def send(rows: Rows, device: torch.device) -> Tensor:
    return staged(to_tensor(rows), device).to(device, non_blocking=device.type == "cuda")


def take(
    rows: Rows, indices: np.ndarray | Tensor, dtype: torch.dtype | None, device: torch.device
) -> Tensor:
    places = send(indices, rows.device) if isinstance(rows, Tensor) else indices
    return send(rows[places], device).to(dtype=dtype)  # type: ignore[index]
