"""What the driver hands to a method, and what a method hands back."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core.conversion import Rows, to_tensor
from lista.problem.problem import Problem


class Batch[R: Rows](NamedTuple):
    """Rows to solve. Given `radii`, a method may look for the alphas that leave such residuals."""

    signals: R
    mask: R | None = None
    init: R | None = None
    radii: R | None = None

    def select(self, rows: Any) -> "Batch[R]":
        parts: list[Any] = [None if part is None else part[rows] for part in self]
        return Batch(*parts)

    def on(self, device: torch.device) -> "Batch[Tensor]":
        """As float64 tensors, with masked entries zeroed."""
        signals = to_tensor(self.signals, torch.float64, device)
        mask = None if self.mask is None else to_tensor(self.mask, torch.bool, device)
        rest = (None if p is None else to_tensor(p, torch.float64, device) for p in self[2:])
        return Batch(signals if mask is None else signals.where(mask, 0), mask, *rest)

    def first_codes(self: "Batch[Any]", problem: Problem) -> Tensor:
        if self.init is None:
            return self.signals.new_zeros(len(self.signals), problem.operator.n_atoms)
        codes = self.init.clamp(min=0) if problem.penalty.positive else self.init
        return codes.where(problem.thresholds().isfinite(), 0) if problem.penalty.bars else codes


class Stopping(NamedTuple):
    tol: float
    max_iter: int


class Solved(NamedTuple):
    codes: Tensor  # dense; or COO, on the host, where that saves the method memory
    gaps: Tensor  # relative, in float64
    alphas: Tensor | None = None  # those that a method found for the batch's `radii`


Solver = Callable[[Problem, Batch, Stopping, torch.dtype], Solved]
# Yields codes whenever they are worth certifying, and is sent the rows that must go on.
Iterates = Generator[Tensor, Tensor, None]
Iteration = Callable[[Problem, Batch[Tensor], Stopping], Iterates]


def is_checkpoint(step: int, stopping: Stopping) -> bool:
    """A certificate costs about two steps, so check every tenth, and less often late."""
    return step == stopping.max_iter or step % (10 if step < 500 else 50) == 0
