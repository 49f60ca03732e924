"""The linear map from codes to signals."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor


class Operator(ABC):
    """Written z @ D, whether or not there is a matrix D. Codes and signals are rows."""

    n_atoms: int  # the length of a code
    n_features: int  # and of a signal
    device: torch.device

    @abstractmethod
    def product(self, codes: Tensor) -> Tensor:
        """z @ D, in the codes' type."""

    @abstractmethod
    def adjoint(self, signals: Tensor) -> Tensor:
        """x @ D.T, in the signals' type."""

    @property
    @abstractmethod
    def norm(self) -> float:
        """The largest singular value of D."""

    @abstractmethod
    def to(self, device: torch.device) -> Self:
        """The same operator, there."""
