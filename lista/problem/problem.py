"""The lasso, as an operator and a penalty."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, Rows
from lista._core.devices import Device, device_of, resolve_device
from lista.kernels import warm_start
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.dictionary import Dictionary
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.recent import as_operator


def count_atoms(dictionary: ArrayLike | Operator) -> int:
    if isinstance(dictionary, Operator):
        return dictionary.n_atoms
    return len(checks.as_matrix(dictionary, "dictionary", "n_atoms, n_features"))


def device_for(signals: Rows, dictionary: ArrayLike | Operator, device: Device) -> Device:
    """Where to code the signals: by default where they are."""
    if device != "auto":
        return device_of(signals) if device is None else device
    work = count_atoms(dictionary) * math.prod(signals.shape)
    return resolve_device(device, device_of(signals), work)


class Problem(NamedTuple):
    """min |x - z @ D|^2 / 2 + penalty(z), for each row x."""

    operator: Operator
    penalty: Penalty

    @classmethod
    def create(
        cls, dictionary: ArrayLike | Operator, penalty: Penalty, device: Device = None
    ) -> "Problem":
        """Check a user's dictionary. The device defaults to its own."""
        home = dictionary.device if isinstance(dictionary, Operator) else device_of(dictionary)
        operator = as_operator(dictionary, penalty.l2, resolve_device(device, home))
        return cls(operator, penalty.fitted_to(operator))

    def with_penalty(self, **changes: Any) -> "Problem":
        return Problem(self.operator, self.penalty._replace(**changes))

    def select(self, rows: slice | Tensor) -> "Problem":
        return Problem(self.operator, self.penalty.select(rows, self.operator))

    @property
    def device(self) -> torch.device:
        return self.operator.device

    @property
    def width(self) -> int:
        """Of the wider of a signal and a code."""
        return max(self.operator.n_atoms, self.operator.n_features)

    @property
    def atoms(self) -> UnitAtoms:
        """For whatever needs a `Dictionary`."""
        assert isinstance(self.operator, Dictionary)
        return self.operator.unit_atoms(self.penalty.l2)

    @property
    def dictionary(self) -> Tensor:
        return self.atoms.matrix

    @property
    def lipschitz(self) -> float:
        """The top eigenvalue of D @ D.T + l2, whose inverse is ISTA's step."""
        return self.operator.norm**2 + self.penalty.l2 or 1.0

    def thresholds(self) -> Tensor:
        """alpha * weights, to broadcast against codes."""
        return self.operator.for_each_atom(self.penalty.thresholds(self.device))

    def residuals(self, signals: Tensor, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        residuals = signals - self.operator.product(codes)
        return residuals if mask is None else torch.where(mask, residuals, 0)

    def objective(self, signals: Tensor, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each row's objective, in the codes' type; gradients flow."""
        loss = self.residuals(signals, codes, mask).square().sum(-1)
        if self.penalty.l2:
            loss = loss + self.penalty.l2 * codes.square().sum(-1)
        return loss / 2 + self.penalty.cost(self.thresholds().to(codes.dtype), codes)

    def largest_useful_alpha(self, signals: Tensor) -> Tensor:
        """For each row, the alpha at and above which its code is zero, free atoms aside."""
        pull = self.penalty.pull(self.operator.adjoint(signals.double()))
        if (weights := self.penalty.weights) is not None:
            weights = self.operator.for_each_atom(weights)
            pull = (pull / weights).where(weights > 0, 0) if self.penalty.frees else pull / weights
        return pull.amax(-1)

    def difficulty(self, signals: Tensor) -> Tensor:
        """As `warm_start` means it, in a column."""
        found = self.largest_useful_alpha(signals)[:, None] / self.penalty.levels(self.device)
        if self.penalty.frees:
            return found.nan_to_num(0, 0).clamp(min=warm_start.FREE_DIFFICULTY)
        return found

    def typical_rho(self, signals: Tensor) -> float:
        """The ridge, on unit atoms, at which ADMM codes such signals soonest."""
        return float(warm_start.rho(self.difficulty(signals).clamp(1, 1e30).mean()))
