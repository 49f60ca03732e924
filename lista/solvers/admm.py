"""Over-relaxed ADMM on unit atoms, with each row's rho set from its own signal."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista.kernels import warm_start
from lista.kernels.reference import admm_step, shrink
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping, is_checkpoint


class Splitting(NamedTuple):
    """The parts of an ADMM step that differ by row."""

    rho: Tensor
    gains: Tensor
    thresholds: Tensor
    damping: Tensor

    @classmethod
    def create(cls, problem: Problem, difficulty: Tensor, thresholds: Tensor) -> "Splitting":
        """From a column of `warm_start` difficulties, and the thresholds on unit atoms."""
        rho, atoms = warm_start.rho(difficulty.clamp(1, 1e30)), problem.atoms
        damping = rho / (rho + atoms.ridge) if atoms.l2 else torch.ones_like(rho)
        return cls(rho, 1 / (atoms.spectrum.eigenvalues + rho), thresholds / rho, damping)

    def codes(self, state: Tensor, penalty: Penalty) -> Tensor:
        shrunk = shrink(state, self.thresholds, penalty.positive)
        return shrunk * self.damping if penalty.l2 else shrunk


def admm(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    (basis, factor, _), norms = problem.atoms.spectrum, problem.atoms.norms
    split = Splitting.create(
        problem, problem.difficulty(batch.signals), problem.thresholds() / norms
    )
    state = codes = batch.first_codes(problem) * norms
    if batch.init is not None:  # the state at which these codes, if optimal, would be fixed
        residuals = problem.residuals(batch.signals, codes / norms, batch.mask)
        state = codes + residuals @ problem.atoms.unit.T / split.rho
    aims, fitted = batch.signals @ basis, codes
    for step in range(1, stopping.max_iter + 1):
        if batch.mask is not None:
            # Filling the gaps from the last ridge solve adds only a convergent proximal term.
            aims = batch.signals.where(batch.mask, fitted @ factor @ basis.T) @ basis
        previous, state = state, admm_step(state, codes, aims, factor, split.gains)
        if batch.mask is not None:
            fitted = codes + (state - previous) / warm_start.RELAXATION
        codes = split.codes(state, problem.penalty)
        if is_checkpoint(step, stopping):
            keep = yield codes / norms
            batch, split = batch.select(keep), Splitting(*(part[keep] for part in split))
            state, codes, aims, fitted = state[keep], codes[keep], aims[keep], fitted[keep]
