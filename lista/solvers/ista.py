"""ISTA: z <- shrink(z + (x - z @ D) @ D.T / L, alpha / L)."""

from torch import Tensor

from lista.kernels.reference import shrink
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping, is_checkpoint


def proximal_step(problem: Problem, batch: Batch[Tensor], point: Tensor) -> Tensor:
    step = 1 / problem.lipschitz
    residuals = problem.residuals(batch.signals, point, batch.mask)
    decay = 1 - step * problem.penalty.l2
    moved = problem.operator.adjoint(residuals.mul_(step)).add_(point, alpha=decay)
    return shrink(moved, step * problem.thresholds(), problem.penalty.positive)


def ista(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    codes = batch.first_codes(problem)
    for step in range(1, stopping.max_iter + 1):
        codes = proximal_step(problem, batch, codes)
        if is_checkpoint(step, stopping):
            keep = yield codes
            problem, batch, codes = problem.select(keep), batch.select(keep), codes[keep]
