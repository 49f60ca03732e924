"""The linear map from codes to signals."""

from typing import Self

import torch
from torch import Tensor


class Operator:
    """Written z @ D, whether or not there is a matrix D. Codes and signals are rows."""

    n_atoms: int  # the length of a code
    n_features: int  # and of a signal
    device: torch.device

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
