"""What a code costs, apart from its residual."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.errors import InputError
from lista.problem.operator import Operator


class Penalty(NamedTuple):
    """alpha * row_factors * weights @ |z| + l2 * |z|^2 / 2, perhaps with z >= 0."""

    alpha: float
    positive: bool = False
    weights: Tensor | None = None  # (n_atoms,)
    l2: float = 0.0
    row_factors: Tensor | None = None  # (n_rows, 1)

    @classmethod
    def create(
        cls, alpha: float, positive: bool = False, weights: ArrayLike | None = None, l2: float = 0.0
    ) -> "Penalty":
        """Check a user's arguments."""
        if weights is not None:
            weights = to_tensor(checks.as_real(weights, "weights"), torch.float64)
            if not (weights.isfinite() & (weights > 0)).all():
                raise InputError("weights must all be finite and positive")
        l2 = checks.number(l2, "l2", zero=True)
        return cls(checks.number(alpha, "alpha"), bool(positive), weights, l2)

    def fitted_to(self, operator: Operator) -> "Penalty":
        """On its device."""
        if self.weights is None:
            return self
        if (shape := tuple(self.weights.shape)) != (operator.n_atoms,):
            raise InputError(f"weights must have the shape ({operator.n_atoms},), not {shape}")
        return self._replace(weights=self.weights.to(operator.device))

    def select(self, rows: slice | Tensor) -> "Penalty":
        if self.row_factors is None:
            return self
        return self._replace(row_factors=self.row_factors[rows])

    def levels(self, device: torch.device) -> Tensor:
        """Each row's alpha, to broadcast against codes."""
        if self.row_factors is None:
            return torch.full((), self.alpha, dtype=torch.float64, device=device)
        return self.alpha * self.row_factors

    def weighted(self, sizes: Tensor) -> Tensor:
        return sizes if self.weights is None else sizes * self.weights

    def pull(self, correlations: Tensor) -> Tensor:
        """How hard each correlation pulls its code away from zero, in a direction it may take."""
        return correlations.clamp(min=0) if self.positive else correlations.abs()
