"""What a code costs, apart from its residual."""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.errors import InputError
from lista.problem.operator import Operator


class Penalty(NamedTuple):
    """alpha * row_factors * weights @ |z| + l2 * |z|^2 / 2, perhaps with z >= 0 or a fixed sum.

    Weights by row and `excluded` stay as the user gave them, until `select` takes a few rows.
    """

    alpha: float
    positive: bool = False
    weights: Tensor | None = None  # (n_atoms,) or (n_rows, n_atoms); or by the operator's kinds
    l2: float = 0.0
    row_factors: Tensor | None = None  # (n_rows, 1)
    excluded: Tensor | None = None  # (n_rows, any): atoms that a row may not use; -1 is none
    sum_to: float | None = None
    frees: bool = False  # whether any threshold is zero
    bars: bool = False  # whether any is infinite

    @classmethod
    def create(
        cls, alpha: float, positive: bool = False, weights: ArrayLike | None = None, l2: float = 0.0
    ) -> "Penalty":
        """From a user's arguments, for all rows alike and with a price on every atom."""
        if weights is not None:
            weights = to_tensor(checks.as_real(weights, "weights"), torch.float64)
            if weights.ndim != 1 or not (weights.isfinite() & (weights > 0)).all():
                raise InputError("weights must all be finite and positive, of the shape (n_atoms,)")
        l2 = checks.number(l2, "l2", zero=True)
        return cls(checks.number(alpha, "alpha"), bool(positive), weights, l2)

    def for_rows(
        self,
        shape: tuple[int, ...],
        alpha: ArrayLike,
        weights: ArrayLike | None,
        exclude: ArrayLike | None,
        sum_to: float | None,
    ) -> "Penalty":
        """With the rest of a user's arguments, for codes of this shape."""
        if isinstance(alpha, float | int) and alpha:
            checks.number(alpha, "alpha")
        levels = checks.for_each_row(alpha, "alpha", shape[:-1])
        changes: dict[str, Any] = {
            "frees": not (levels if isinstance(levels, float) else levels.all())
        }
        if changes["frees"] and not self.positive and sum_to is None:
            raise InputError(
                "alpha must be finite and positive, unless positive=True or sum_to is given: "
                "otherwise alpha=0 is plain least squares"
            )
        if weights is not None:
            weights = to_tensor(checks.as_real(weights, "weights"))
            weights = weights if weights.is_floating_point() else weights.double()
            full = checks.broadcast(
                weights, shape, "weights", "one for each atom, or each code entry"
            )
            if not (least := float(weights.min())) >= 0:
                raise InputError(
                    "weights must all be from 0 (free) to inf (barred), not negative or NaN"
                )
            changes |= {
                "frees": changes["frees"] or not least,
                "bars": float(weights.max()) == torch.inf,
            }
            shared = all(size == 1 for size in weights.shape[:-1])
            weights = (
                full[(0,) * (full.ndim - 1)].double() if shared else full.reshape(-1, shape[-1])
            )
        if isinstance(levels, Tensor):
            changes["row_factors"] = levels
        elif levels:
            changes["alpha"] = levels
        else:  # every atom that is not barred is free
            given = torch.ones(shape[-1], dtype=torch.float64) if weights is None else weights
            weights = given.where(given.isinf(), 0)
        if exclude is not None:
            changes |= {"excluded": _atom_numbers(exclude, shape), "bars": True}
        if sum_to is not None:
            changes["sum_to"] = checks.number(sum_to, "sum_to")
        return self._replace(weights=weights, **changes)

    @property
    def by_entry(self) -> bool:
        """Whether its thresholds are a matrix, which is made for a slab at a time."""
        if self.excluded is not None or (self.frees and self.row_factors is not None):
            return True
        return self.weights is not None and self.weights.ndim == 2

    def fitted_to(self, operator: Operator) -> "Penalty":
        """With what all rows share on the operator's device."""
        if self.weights is None or self.weights.ndim == 2:
            return self
        if (shape := tuple(self.weights.shape)) not in ((operator.n_atoms,), (operator.n_kinds,)):
            raise InputError(f"weights must have the shape ({operator.n_atoms},), not {shape}")
        return self._replace(weights=self.weights.to(operator.device))

    def select(self, rows: slice | Tensor, operator: Operator) -> "Penalty":
        """For some rows, all on the operator's device."""
        factors, weights, device = self.row_factors, self.weights, operator.device
        if factors is not None:
            factors = to_tensor(factors[rows], None, device)
        if weights is not None and weights.ndim == 2:
            weights = to_tensor(weights[rows], torch.float64, device)
        if self.excluded is not None:
            excluded = self.excluded[rows].to(device)
            shape = len(excluded), operator.n_atoms + 1  # -1 bars the spare column
            barred = excluded.new_zeros(shape, dtype=torch.bool).scatter_(
                1, excluded % shape[1], True
            )
            usual = (
                torch.ones((), dtype=torch.float64, device=device) if weights is None else weights
            )
            weights = torch.where(barred[:, :-1], torch.inf, usual)
        return self._replace(row_factors=factors, weights=weights, excluded=None)

    def levels(self, device: torch.device) -> Tensor:
        """Each row's alpha, to broadcast against codes."""
        if self.row_factors is None:
            return torch.full((), self.alpha, dtype=torch.float64, device=device)
        return self.alpha * self.row_factors

    def thresholds(self, device: torch.device) -> Tensor:
        """alpha * weights, to broadcast against codes. A barred atom stays so at alpha = 0."""
        if self.weights is None:
            return self.levels(device)
        thresholds = self.levels(device) * self.weights
        return (
            thresholds.nan_to_num_(torch.inf, torch.inf) if self.frees and self.bars else thresholds
        )

    def cost(self, prices: Tensor, codes: Tensor) -> Tensor:
        """prices @ |z| for each row, where a barred atom that is not used costs nothing."""
        costs = prices * codes.abs()
        return (costs.where(codes != 0, 0) if self.bars else costs).sum(-1)

    def forbids(self, codes: Tensor) -> Tensor:
        """For each row, whether its code has a sign that it may not."""
        return (codes < 0).any(-1) & self.positive

    def pull(self, correlations: Tensor) -> Tensor:
        """How hard each correlation pulls its code away from zero, in a direction it may take."""
        return correlations.clamp(min=0) if self.positive else correlations.abs()


def _atom_numbers(exclude: ArrayLike, shape: tuple[int, ...]) -> Tensor:
    numbers, (*leading, n_atoms) = to_tensor(checks.as_real(exclude, "exclude")), shape
    if numbers.is_floating_point() or numbers.dtype is torch.bool:
        raise InputError("exclude must hold atoms' numbers; to bar atoms by a mask, weigh them inf")
    numbers = numbers.long() if numbers.ndim > len(leading) else numbers.long()[..., None]
    if ((numbers < -1) | (numbers >= n_atoms)).any():
        raise InputError(f"exclude must hold numbers from 0 to {n_atoms - 1}, or -1 for none")
    wanted = *leading, numbers.shape[-1]
    numbers = checks.broadcast(numbers, wanted, "exclude", "one or more atoms for each row")
    return numbers.reshape(prod(leading), wanted[-1])
