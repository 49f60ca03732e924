"""Rows to train on, their target codes, and the loss between an encoder and them."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows
from lista._core.devices import CPU, device_of
from lista._core.errors import ConvergenceWarning, InputError
from lista._core.sampling import resident, send, take
from lista.problem.operator import Operator
from lista.problem.problem import Problem
from lista.training.outliers import excess
from lista.training.splits import draw_distinct, originals

VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.1, 4096

# From signals, an encoder's codes, the target codes and any conditions, to a value for each row.
# For a range of alpha, the one condition is each row's alpha, or the whole minibatch's.
Loss = Callable[..., Tensor]


class Minibatch(NamedTuple):
    signals: Tensor
    targets: Tensor | None
    conditions: tuple[Tensor, ...] = ()

    def judge(self, model: Callable[..., Tensor], loss: Loss) -> tuple[Tensor, Tensor]:
        """The model's codes, and their losses."""
        codes = model(self.signals, *self.conditions)
        return codes, loss(self.signals, codes, self.targets, *self.conditions)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Minibatch":
        targets = None if self.targets is None else function(self.targets)
        return Minibatch(function(self.signals), targets, tuple(map(function, self.conditions)))

    def tensors(self) -> list[Tensor]:
        return [part for part in (self.signals, self.targets, *self.conditions) if part is not None]


class Examples(NamedTuple):
    """Some `rows` of signals and codes, either of which may be on disk.

    `conditions` say more about each row, such as its fold, to both the model and the loss.
    """

    signals: Rows
    codes: Rows | None
    rows: np.ndarray
    conditions: tuple[Rows, ...] = ()

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def batch(self, places: np.ndarray | slice, device: torch.device) -> Minibatch:
        rows = self.rows[places]
        return self.at(send(rows, device) if device != CPU and self.is_on(device) else rows, device)

    def at(self, rows: np.ndarray | Tensor, device: torch.device) -> Minibatch:
        """By the rows' own numbers, which may be on the device if `is_on` it."""
        signals = take(self.signals, rows, None, device)
        signals = signals if signals.dtype is torch.float64 else signals.float()
        targets = None if self.codes is None else take(self.codes, rows, None, device)
        if targets is not None and (targets.ndim > 1 or targets.is_floating_point()):  # not labels
            targets = targets.to(signals.dtype)
        conditions = tuple(take(part, rows, None, device) for part in self.conditions)
        return Minibatch(signals, targets, conditions)

    def arrays(self) -> list[Rows]:
        return [part for part in (self.signals, self.codes, *self.conditions) if part is not None]

    def is_on(self, device: torch.device) -> bool:
        return all(device_of(part) == device for part in self.arrays())

    def split(self, seed: int) -> tuple["Examples", "Examples"]:
        """Training and validation rows. A single row has to be both."""
        copy_of = originals(self.signals)[self.rows]
        count = max(1, round(VALIDATION_SHARE * len(np.unique(copy_of))))
        held_out = draw_distinct(copy_of, min(count, MAX_VALIDATION_ROWS), seed)
        rest = self.rows if held_out.all() else self.rows[~held_out]
        return self._replace(rows=rest), self._replace(rows=self.rows[held_out])


class Stream(NamedTuple):
    """Minibatches that are made as they are needed, on any device."""

    # From the step's number, which starts at 1. If nothing else decides it, a run can be resumed.
    draw: Callable[[int], Minibatch]
    sample: Examples  # like those drawn, to choose a start on and to plot
    n_rows: float = math.inf  # after which they repeat


def kept_on(device: torch.device, *sets: Examples) -> list[Examples]:
    """The same examples, with each array that fits on the device copied there, once."""
    arrays = {id(part): part for examples in sets for part in examples.arrays()}
    moved: dict[int, Any] = {key: resident(part, device) for key, part in arrays.items()}
    kept = {
        id(one): Examples(
            moved[id(one.signals)],
            moved.get(id(one.codes)),
            one.rows,
            tuple(moved[id(part)] for part in one.conditions),
        )
        for one in sets
    }
    return [kept[id(one)] for one in sets]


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

    def loss(signals: Tensor, codes: Tensor, targets: Tensor, alpha: object = None) -> Tensor:
        units = code_scale * excess(signals, signal_limit).maximum(excess(targets, code_limit))
        return ((codes - targets) / units).square().sum(-1)

    return loss


class _Product(Operator):
    """Unlike a `Dictionary`, it takes no copy, so gradients pass."""

    def __init__(self, atoms: Tensor) -> None:
        self.atoms, self.device = atoms, atoms.device

    def product(self, codes: Tensor) -> Tensor:
        return codes @ self.atoms


def objective_loss(
    problem: Problem,
    signal_scale: float,
    limit: float = torch.inf,
    atoms: Callable[[], Tensor] | None = None,
) -> Loss:
    """The lasso's objective, in units of `signal_scale` squared; relative over `limit`.

    `atoms` gives a dictionary that is being learned, in place of the problem's.
    """
    scaled = problem.with_penalty(alpha=problem.penalty.alpha / signal_scale)

    def loss(
        signals: Tensor, codes: Tensor, targets: Tensor | None, alpha: Tensor | None = None
    ) -> Tensor:
        posed = scaled if atoms is None else scaled._replace(operator=_Product(atoms()))
        if alpha is not None:
            posed = posed.with_penalty(row_factors=alpha[:, None] / problem.penalty.alpha)
        found = posed.objective(signals.double() / signal_scale, codes.double() / signal_scale)
        return found / excess(signals.double(), limit)[:, 0].square()

    return loss
