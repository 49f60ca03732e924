"""Linear systems on each row's own atoms, in plain torch."""

import torch
from torch import Tensor

from lista._core.chunks import SLAB, chunks
from lista.kernels.unit_atoms import UnitAtoms

JITTER = 1e-14  # keeps dependent atoms from dividing by zero


def solve_on_support(
    atoms: UnitAtoms, support: Tensor, right: Tensor, mask: Tensor | None
) -> Tensor:
    """v with v @ (D @ D.T + l2) = right on each row's `support`, and zero off it; all float64."""
    solved, size = torch.zeros_like(right), max(1, int(support.sum(-1).max()))
    for rows in chunks(len(right), size * max(size, atoms.n_features), SLAB):
        used, chosen = support[rows].float().topk(size)
        inverse_norms = used / atoms.norms[chosen]
        visible = atoms.matrix[chosen] * inverse_norms[..., None]
        visible = visible if mask is None else visible * mask[rows, None]
        gram = visible @ visible.mT
        gram.diagonal(dim1=1, dim2=2).add_(atoms.ridge[chosen] + (1 - used.double()) + JITTER)
        found = torch.linalg.solve_ex(gram, right[rows].gather(1, chosen) * inverse_norms).result
        solved[rows].scatter_(1, chosen, found * inverse_norms)
    return solved
