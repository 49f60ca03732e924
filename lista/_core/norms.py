"""Sizes of rows, at any scale."""

import torch
from torch import Tensor


def row_scales(rows: Tensor) -> Tensor:
    """A power of two near each row's largest entry, as a column: dividing by it is exact."""
    if rows.is_cuda:  # one pass; on a CPU, two are quicker
        largest = torch.linalg.vector_norm(rows, torch.inf, -1, keepdim=True)
    else:
        largest = rows.abs().amax(-1, keepdim=True)
    return (largest / (2 * torch.frexp(largest).mantissa)).nan_to_num(1.0)  # 1 for a zero row


def row_norms(rows: Tensor) -> Tensor:
    """Euclidean norms whose squares can neither overflow nor underflow."""
    scales = row_scales(rows)
    return torch.linalg.vector_norm(rows / scales, dim=-1) * scales[..., 0]


def unit_rows(rows: Tensor) -> Tensor:
    """Rows scaled to unit norm; zero rows stay zero."""
    return torch.nn.functional.normalize(rows / row_scales(rows), dim=-1)
