"""ISTA: z <- shrink(z + (x - z @ D) @ D.T / L, alpha / L)."""

import torch
from torch import Tensor

from lista.kernels.reference import shrink
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping, is_checkpoint


def proximal_step(problem: Problem, batch: Batch, point: Tensor) -> Tensor:
    step = 1 / problem.atoms.lipschitz
    residuals = problem.residuals(batch.signals, point, batch.mask)
    decay = 1 - step * problem.atoms.l2
    moved = torch.addmm(point, residuals, problem.dictionary.T, beta=decay, alpha=step)
    return shrink(moved, step * problem.thresholds(batch.alpha), problem.positive)


def ista(problem: Problem, batch: Batch, stopping: Stopping) -> Iterates:
    codes = batch.first_codes(problem)
    for step in range(1, stopping.max_iter + 1):
        codes = proximal_step(problem, batch, codes)
        if is_checkpoint(step, stopping):
            keep = yield codes
            batch, codes = batch.select(keep), codes[keep]
