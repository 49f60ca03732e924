"""How a long job gets its slow steps done. The commands' subclass keeps them on disk."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, float_type
from lista._core.sampling import draw_indices
from lista._core.storage import Tensors
from lista.problem.problem import Problem
from lista.solvers.batch import Batch
from lista.solvers.driver import solve_rows
from lista.solvers.methods import DEFAULT_TOL, default_stopping
from lista.training.examples import Examples, certified_examples
from lista.training.loop import Hooks, Monitor

LABEL_ENTRIES = 2**27  # rows * atoms of teacher codes held in memory


class Stages:
    """Does each step when asked, in this process, and keeps nothing."""

    def __init__(
        self, progress: bool = False, monitor: Callable[[str], Monitor] | None = None
    ) -> None:
        self.progress, self.monitor, self.prefix = progress, monitor, ""

    def within(self, name: str) -> Self:
        """For a part of the job whose steps have the same names as another's."""
        inner = copy.copy(self)
        inner.prefix = f"{self.prefix}{name}."
        return inner

    def once(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        return compute()

    def hooks(self, name: str, title: str) -> Hooks:
        """For the training loop that is saved as `name`, and shown as `title`."""
        title = self.prefix.replace(".", ": ") + title
        return Hooks(title if self.progress else None, self.monitor and self.monitor(self.prefix))

    def label(self, problem: Problem, signals: Rows) -> Examples:
        """The teacher's codes for the signals, or for as many as fit in LABEL_ENTRIES."""
        if len(signals) > (limit := label_limit(problem)):
            signals = signals[draw_indices(len(signals), limit, 0, 0)]
        return certified_examples(
            signals, *teacher_codes(problem, signals, self.progress), DEFAULT_TOL
        )


def label_limit(problem: Problem) -> int:
    return max(1024, LABEL_ENTRIES // problem.width)


def teacher_codes(
    problem: Problem, signals: Rows, progress: bool = False
) -> tuple[Tensor, np.ndarray]:
    """Z* at the default tolerance, in float32 or float64, and each row's gap."""
    dtype = torch.promote_types(float_type(signals), torch.float32)
    return solve_rows(problem, Batch(signals), dtype, default_stopping(problem), progress=progress)
