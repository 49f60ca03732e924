"""What the driver hands to a method, and what a method hands back."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core.conversion import Rows, to_tensor
from lista.problem.problem import Problem


class Batch(NamedTuple):
    """Rows to solve. `alpha`, a column, overrides the problem's row by row.

    With `radius`, a method may overwrite `alpha` with one whose residual has that norm.
    """

    signals: Rows
    mask: Rows | None = None
    init: Rows | None = None
    alpha: Rows | None = None
    radius: Rows | None = None

    def select(self, rows: Any) -> "Batch":
        return Batch(*(None if part is None else part[rows] for part in self))

    def on(self, device: torch.device) -> "Batch":
        """As float64 tensors, with masked entries zeroed."""
        types = torch.float64, torch.bool, *[torch.float64] * 3
        signals, mask, *rest = (
            None if part is None else to_tensor(part, dtype, device)
            for part, dtype in zip(self, types, strict=True)
        )
        assert signals is not None
        return Batch(signals if mask is None else signals.where(mask, 0), mask, *rest)

    def first_codes(self, problem: Problem) -> Tensor:
        if self.init is None:
            return self.signals.new_zeros(len(self.signals), problem.atoms.n_atoms)
        return self.init.clamp(min=0) if problem.positive else self.init


class Stopping(NamedTuple):
    tol: float
    max_iter: int


# Yields codes whenever they are worth certifying, and is sent the rows that must go on.
Iterates = Generator[Tensor, Tensor, None]
Method = Callable[[Problem, Batch, Stopping], Iterates]


def is_checkpoint(step: int, stopping: Stopping) -> bool:
    """A certificate costs about two steps, so check every tenth, and less often late."""
    return step == stopping.max_iter or step % (10 if step < 500 else 50) == 0
