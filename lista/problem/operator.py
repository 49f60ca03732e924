"""The linear map from codes to signals."""

from typing import Self

import torch
from torch import Tensor

from lista._core.chunks import LEAST_ROWS


class Operator:
    """Written z @ D, whether or not there is a matrix D. Codes and signals are rows."""

    n_atoms: int  # the length of a code
    n_features: int  # and of a signal
    device: torch.device
    tracked: Tensor | None = None  # the way back to the user's atoms for gradients
    least_rows = LEAST_ROWS  # worth working on together

    @property
    def n_kinds(self) -> int:
        """The atoms come in this many equal runs, and weights may be one for each run."""
        return self.n_atoms

    def for_each_atom(self, values: Tensor) -> Tensor:
        """To broadcast against codes, from values that may be one for each kind."""
        if values.ndim and 1 < values.shape[-1] < self.n_atoms:
            return values.repeat_interleave(self.n_atoms // self.n_kinds, -1)
        return values

    def product(self, codes: Tensor) -> Tensor:
        """z @ D, in the codes' type."""
        raise NotImplementedError

    def adjoint(self, signals: Tensor) -> Tensor:
        """x @ D.T, in the signals' type."""
        raise NotImplementedError

    @property
    def norm(self) -> float:
        """The largest singular value of D."""
        raise NotImplementedError

    def to(self, device: torch.device) -> Self:
        """The same operator, there."""
        raise NotImplementedError
