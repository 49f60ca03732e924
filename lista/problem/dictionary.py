"""`lista.Dictionary`, the operator that is a matrix of atoms."""

import functools
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.norms import row_norms
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.operator import Operator


class Dictionary(Operator):
    """A copy of some atoms, (n_atoms, n_features), that keeps the solvers' set-up for them.

    Pass it wherever a dictionary goes. The set-up is made on first use, and lasts as long as this
    object does. Later edits of `atoms` do not reach it, though gradients reach `atoms`.

    >>> atoms = lista.Dictionary([[1.0, 0.0], [0.0, 2.0]])
    >>> [lista.solve([3.0, 0.0], atoms, alpha).codes.tolist() for alpha in (1, 2)]
    [[2.0, 0.0], [1.0, 0.0]]
    """

    def __init__(self, atoms: ArrayLike) -> None:
        rows = checks.as_matrix(atoms, "dictionary", "n_atoms, n_features")
        checks.require_finite(rows, "dictionary")
        self._hold(to_tensor(rows))
        if isinstance(atoms, Tensor) and atoms.requires_grad:
            self.tracked = atoms.clone()

    @classmethod
    def unchecked(cls, atoms: Tensor) -> Self:
        dictionary = cls.__new__(cls)
        dictionary._hold(atoms)
        return dictionary

    def _hold(self, atoms: Tensor) -> None:
        with torch.inference_mode(False):
            self.matrix = atoms.to(torch.float64, copy=True).contiguous()
        self.n_atoms, self.n_features = self.shape = atoms.shape
        self.device = atoms.device
        unit_atoms = functools.partial(UnitAtoms, self.matrix, widened=atoms.itemsize < 8)
        self.unit_atoms = functools.lru_cache(2)(unit_atoms)  # by l2
        self._copies: dict[torch.device, Self] = {}

    def product(self, codes: Tensor) -> Tensor:
        return codes @ self.matrix.to(codes.dtype)

    def adjoint(self, signals: Tensor) -> Tensor:
        return signals @ self.matrix.to(signals.dtype).T

    @functools.cached_property
    def norm(self) -> float:
        thin = self.matrix if self.n_atoms > self.n_features else self.matrix.T
        return float(torch.linalg.eigvalsh(thin.T @ thin)[-1].sqrt())

    @functools.cached_property
    def lifted(self) -> Self:
        """With one more feature, the same in every atom, that measures a code's sum."""
        heights = 1.5 * row_norms(self.matrix).median()  # lower ones take more rounds
        column = heights.where(heights > 0, 1).expand(self.n_atoms, 1)
        return self.unchecked(torch.cat([self.matrix, column], 1))

    def to(self, device: torch.device) -> Self:
        if device != self.device and device not in self._copies:
            self._copies[device] = self.unchecked(self.matrix.to(device))
        return self._copies.get(device, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix.cpu().numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dictionary, (self.matrix.cpu(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, so scikit-learn's clones may share its set-up

    def __repr__(self) -> str:
        return f"Dictionary({self.n_atoms} atoms, {self.n_features} features)"
