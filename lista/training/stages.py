"""How a long job gets its slow steps done. The commands' subclass keeps them on disk."""

from collections.abc import Callable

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
from lista.training.loop import Hooks

LABEL_ENTRIES = 2**27  # rows * atoms of teacher codes held in memory


class Stages:
    """Does each step when asked, in this process, and keeps nothing."""

    def __init__(self, progress: bool = False) -> None:
        self.progress = progress

    def within(self, name: str) -> "Stages":
        """For a part of the job whose steps have the same names as another's."""
        return self

    def once(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        return compute()

    def hooks(self, name: str, title: str) -> Hooks:
        """For the training loop that is saved as `name`, and shown as `title`."""
        return Hooks(title if self.progress else None)

    def label(self, problem: Problem, signals: Rows) -> Examples:
        """The teacher's codes for the signals, or for as many as fit in LABEL_ENTRIES."""
        limit = max(1024, LABEL_ENTRIES // problem.width)
        if len(signals) > limit:
            signals = signals[draw_indices(len(signals), limit, 0, 0)]
        return certified_examples(
            signals, *teacher_codes(problem, signals, self.progress), DEFAULT_TOL
        )


def teacher_codes(
    problem: Problem, signals: Rows, progress: bool = False
) -> tuple[Tensor, np.ndarray]:
    """Z* at the default tolerance, in float32 or float64, and each row's gap."""
    dtype = torch.promote_types(float_type(signals), torch.float32)
    return solve_rows(problem, Batch(signals), dtype, default_stopping(problem), progress=progress)
