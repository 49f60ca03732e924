"""The teacher: a compiled kernel where there is one, and otherwise its torch form."""

import torch
from torch import Tensor

from lista.kernels import backend
from lista.problem.certificate import certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Stopping
from lista.solvers.iteration import rounded_gaps
from lista.solvers.teacher_torch import teach_in_torch


def teach(problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype) -> Solved:
    if (solved := teach_compiled(problem, batch, stopping, dtype)) is None:
        return teach_in_torch(problem, batch, stopping, dtype)
    if solved.codes.dtype is dtype:
        return solved
    batch, rounded = batch.on(problem.device), solved.codes.to(dtype)
    exact = certify(problem, batch.signals, solved.codes, batch.mask)
    return Solved(rounded, rounded_gaps(problem, batch, rounded, exact)[1])


def teach_compiled(
    problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype, total: float = 0.0
) -> Solved | None:
    """In float32 or float64; None without a kernel. A `total` is h s in `fixed_sum`."""
    penalty, name = problem.penalty, "teach"
    if not backend.has(name, problem.device):
        return None
    alphas: float | Tensor = penalty.alpha
    weights = penalty.weights
    if penalty.row_factors is not None and penalty.frees:  # a kernel's alpha is never zero
        alphas, weights = 1.0, problem.thresholds().expand(-1, problem.operator.n_atoms)
    elif penalty.row_factors is not None:
        alphas = penalty.alpha * penalty.row_factors[:, 0]
    options = alphas, weights, penalty.positive, stopping, dtype is torch.float32, total
    found = backend.attempt(name, problem.atoms, batch, *options)
    return found and Solved(*found)
