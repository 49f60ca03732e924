"""Keep a few huge rows from outweighing all the others in what is learned."""

import torch
from torch import Tensor

from lista._core.norms import row_norms

USUAL_SHARE, ALLOWANCE = 0.9, 4.0


def usual_limit(rows: Tensor) -> float:
    """A norm that ordinary rows stay under, from a sample; infinite if all of it is zero."""
    norms = row_norms(rows.double())
    if not len(norms := norms[norms > 0]):
        return torch.inf
    return ALLOWANCE * float(norms.quantile(USUAL_SHARE, interpolation="lower"))


def excess(rows: Tensor, limit: float) -> Tensor:
    """For each row, as a column, the factor by which its norm is over `limit`, or 1."""
    # Divided first, and in float64, no row of any likely size has squares that overflow.
    norms = torch.linalg.vector_norm(rows / limit, dim=-1, keepdim=True, dtype=torch.float64)
    return norms.clamp(min=1).to(rows.dtype)


def tamed(rows: Tensor) -> Tensor:
    """The rows, with any that are over their own `usual_limit` scaled down to it."""
    return rows / excess(rows, usual_limit(rows))
