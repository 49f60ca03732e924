"""Solve the lasso for one batch by any method, each row stopping on its own certificate."""

import numpy as np
import torch
from torch import Tensor

from lista.kernels.cpu import jit
from lista.problem.problem import Certificate, Problem
from lista.solvers.admm import admm
from lista.solvers.batch import Batch, Method, Stopping
from lista.solvers.fista import fista
from lista.solvers.ista import ista
from lista.solvers.teacher_cpu import teach_on_cpu
from lista.solvers.teacher_torch import teacher

METHODS: dict[str, Method] = {"cd": teacher, "ista": ista, "fista": fista, "admm": admm}
NUMPY_TYPES = {torch.float32: np.float32, torch.float64: np.float64}


def runs_in_numba(problem: Problem, method: str) -> bool:
    return method == "cd" and problem.atoms.device.type == "cpu" and jit.ENABLED


def _rounded_gaps(
    problem: Problem, batch: Batch, rounded: Tensor, exact: Certificate
) -> tuple[Tensor, Tensor]:
    """The gaps of rounded codes: by their own residuals, and by the better of two dual points."""
    own = problem.certify(batch.signals, rounded, batch.mask, batch.alpha)
    borrowed = 1 - exact.objective * (1 - exact.gap) / own.objective
    return own.gap, torch.fmin(own.gap, borrowed.abs())


def iterate(
    problem: Problem, batch: Batch, method: Method, stopping: Stopping, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Run a method in torch, dropping each row as soon as it is certified."""
    batch = batch.on(problem.atoms.device)
    pending = torch.arange(len(batch.signals), device=batch.signals.device)
    codes = batch.signals.new_empty(len(pending), problem.atoms.n_atoms, dtype=dtype)
    gaps = batch.signals.new_empty(len(pending))
    iterates = method(problem, batch, stopping)
    current = next(iterates)
    while True:
        exact = problem.certify(batch.signals, current, batch.mask, batch.alpha)
        own = best = exact.gap
        rounded = current.to(dtype)
        if dtype is not torch.float64:
            own, best = _rounded_gaps(problem, batch, rounded, exact)
        codes[pending], gaps[pending] = rounded, best
        done = (own <= stopping.tol) | (exact.gap <= stopping.tol / 100)
        keep = (~done).nonzero()[:, 0]
        if not len(keep):
            return codes, gaps
        batch, pending = batch.select(keep), pending[keep]
        try:
            current = iterates.send(keep)
        except StopIteration:
            return codes, gaps


def solve_batch(
    problem: Problem, batch: Batch, method: str, stopping: Stopping, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Codes of the type `dtype`, and their relative gaps in float64."""
    if not runs_in_numba(problem, method):
        return iterate(problem, batch, METHODS[method], stopping, dtype)
    shape = len(batch.signals), problem.atoms.n_atoms
    codes = np.zeros(shape, NUMPY_TYPES.get(dtype, np.float64))
    gaps = teach_on_cpu(problem, batch, stopping, codes)
    if dtype in NUMPY_TYPES:
        return torch.from_numpy(codes), torch.from_numpy(gaps)
    batch, exact = batch.on(problem.atoms.device), torch.from_numpy(codes)
    certificate = problem.certify(batch.signals, exact, batch.mask, batch.alpha)
    return exact.to(dtype), _rounded_gaps(problem, batch, exact.to(dtype), certificate)[1]
