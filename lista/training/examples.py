"""Rows to train on, their target codes, and the loss between an encoder and them."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows
from lista._core.errors import ConvergenceWarning, InputError
from lista._core.sampling import draw_indices, take
from lista.problem.problem import Problem
from lista.training.outliers import excess
from lista.training.splits import originals

VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.1, 4096

# From a batch's signals, an encoder's codes and the target codes, to a positive value a row.
Loss = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class Examples(NamedTuple):
    """Some `rows` of signals and codes, either of which may be on disk."""

    signals: Rows
    codes: Rows | None
    rows: np.ndarray

    def batch(
        self, places: np.ndarray | slice, device: torch.device
    ) -> tuple[Tensor, Tensor | None]:
        rows = self.rows[places]
        signals = take(self.signals, rows, None, device)
        signals = signals if signals.dtype is torch.float64 else signals.float()
        return signals, None if self.codes is None else take(
            self.codes, rows, signals.dtype, device
        )

    def split(self, seed: int) -> tuple["Examples", "Examples"]:
        """Training and validation rows. A single row has to be both."""
        copy_of = originals(self.signals)[self.rows]
        distinct = np.unique(copy_of)
        count = min(max(1, round(VALIDATION_SHARE * len(distinct))), MAX_VALIDATION_ROWS)
        chosen = distinct[draw_indices(len(distinct), count, seed, 0)]
        held_out = np.isin(copy_of, chosen)
        rest = self.rows if held_out.all() else self.rows[~held_out]
        return self._replace(rows=rest), self._replace(rows=self.rows[held_out])


def certified_examples(signals: Rows, codes: Rows, gaps: np.ndarray, tol: float) -> Examples:
    """The rows whose codes the teacher certified; it says so if there are others."""
    rows = np.flatnonzero(gaps <= tol)
    if not len(rows):
        raise InputError(f"the teacher certified no code at a gap of {tol:g}; try a larger alpha")
    if missed := len(gaps) - len(rows):
        message = f"{missed} of {len(gaps)} teacher codes are uncertified, and left out of training"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return Examples(signals, codes, rows)


def code_loss(code_scale: float, signal_limit: float, code_limit: float) -> Loss:
    """The squared distance to the targets, in units of `code_scale`; relative over a limit."""

    def loss(signals: Tensor, codes: Tensor, targets: Tensor | None) -> Tensor:
        assert targets is not None
        units = code_scale * excess(signals, signal_limit).maximum(excess(targets, code_limit))
        return ((codes - targets) / units).square().sum(-1)

    return loss


def objective_loss(problem: Problem, signal_scale: float, limit: float = torch.inf) -> Loss:
    """The lasso's objective, in units of `signal_scale` squared; relative over `limit`."""
    scaled = problem._replace(alpha=problem.alpha / signal_scale)

    def loss(signals: Tensor, codes: Tensor, targets: Tensor | None) -> Tensor:
        found = scaled.objective(signals.double() / signal_scale, codes.double() / signal_scale)
        return found / excess(signals.double(), limit)[:, 0].square()

    return loss
