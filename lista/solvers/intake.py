"""Check the rows that a user passes to a solver, and give results their shape and place."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import Rows
from lista._core.devices import CPU, device_of
from lista._core.errors import InputError
from lista.problem.problem import Problem
from lista.solvers.batch import Batch


def as_batch(problem: Problem, signals: Any, mask: Any, init: Any, sparse: bool) -> Batch:
    """As matrices. Whether the signals are finite is left to the caller."""
    shape, atoms = tuple(signals.shape), problem.operator
    if 0 in shape:
        raise InputError(f"x is empty: its shape is {shape}")
    checks.require_features(signals, atoms.n_features)
    if sparse and len(shape) != 2:
        raise InputError("sparse=True needs x of the shape (n_samples, n_features)")
    if mask is not None:
        mask = as_mask(mask, shape).reshape(-1, atoms.n_features)
    if init is not None:
        init = checks.as_real(init, "init")
        if tuple(init.shape) != (expected := (*shape[:-1], atoms.n_atoms)):
            raise InputError(f"init must have the shape {expected}, not {tuple(init.shape)}")
        checks.require_finite(init := init.reshape(-1, atoms.n_atoms), "init")
    return Batch(signals if len(shape) == 2 else signals.reshape(-1, atoms.n_features), mask, init)


def as_mask(mask: Any, shape: tuple[int, ...]) -> Any:
    """As booleans of the signals' shape."""
    mask = checks.as_real(mask, "mask")
    if mask.dtype not in (bool, torch.bool):
        if not ((mask == 0) | (mask == 1)).all():
            raise InputError("mask must hold only True (observed) and False, or 1 and 0")
        mask = mask != 0
    try:
        return mask.expand(shape) if isinstance(mask, Tensor) else np.broadcast_to(mask, shape)
    except (ValueError, RuntimeError):
        raise InputError(f"mask has the shape {tuple(mask.shape)}, but x has {shape}") from None


def like_signals(signals: Rows, *results: Tensor) -> list[Tensor]:
    """Results by row, with the signals' leading shape and on their device."""
    home, leading = device_of(signals), signals.shape[:-1]
    if len(leading) != 1:
        results = tuple(part.reshape((*leading, *part.shape[1:])) for part in results)
    later = home.type == "cuda"  # an upload need not wait for the card
    return [p if home is CPU and p.is_cpu else p.to(home, non_blocking=later) for p in results]
