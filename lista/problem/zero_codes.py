"""Notice an alpha so large that every code is zero."""

from collections.abc import Callable

import torch
from torch import Tensor

from lista._core.chunks import CACHED, chunks
from lista._core.conversion import Rows, to_tensor
from lista._core.errors import InputError


def useful_alpha(
    alpha: float,
    of_rows: Callable[[Tensor], Tensor],
    signals: Rows,
    device: torch.device,
    mask: Rows | None = None,
) -> float:
    """The largest useful alpha, given that `of_rows`. The search ends at one over `alpha`."""
    largest = 0.0
    for rows in chunks(len(signals), max(signals.shape[1], 256), CACHED):
        part = to_tensor(signals[rows], torch.float64, device)
        part = part if mask is None else part.where(to_tensor(mask[rows], None, device), 0)
        if (largest := max(largest, float(of_rows(part).max()))) > alpha:
            break
    return largest


def too_large(alpha: float, useful: float) -> str:
    return (
        f"alpha={alpha:g} makes every code zero: "
        f"the largest useful alpha for these signals is {useful:.6g}"
    )


def require_some_codes(
    alpha: float, of_rows: Callable[[Tensor], Tensor], signals: Rows, device: torch.device
) -> float:
    """Refuse to learn from signals whose codes are all zero; returns their `useful_alpha`."""
    if not (useful := useful_alpha(alpha, of_rows, signals, device)):
        raise InputError("every signal is zero along every atom, so there is nothing to learn")
    if useful <= alpha:
        raise InputError(too_large(alpha, useful))
    return useful
