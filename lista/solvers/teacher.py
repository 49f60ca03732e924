"""The teacher: a compiled kernel where there is one, and otherwise its torch form."""

import torch

from lista.kernels import backend
from lista.problem.certificate import certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Stopping
from lista.solvers.iteration import rounded_gaps
from lista.solvers.teacher_torch import teach_in_torch


def teach(problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype) -> Solved:
    alpha, positive, weights, _, factors = problem.penalty
    alphas = alpha if factors is None else alpha * factors[:, 0]
    lasso = alphas, weights, positive
    found = backend.attempt("teach", problem.atoms, batch, *lasso, stopping, dtype is torch.float32)
    if found is None:
        return teach_in_torch(problem, batch, stopping, dtype)
    if (solved := Solved(*found)).codes.dtype is dtype:
        return solved
    batch, rounded = batch.on(problem.device), solved.codes.to(dtype)
    exact = certify(problem, batch.signals, solved.codes, batch.mask)
    return Solved(rounded, rounded_gaps(problem, batch, rounded, exact)[1])
