"""Run an iteration in torch, dropping each row as soon as it is certified."""

import torch
from torch import Tensor

from lista._core.chunks import CACHED, slabs
from lista.problem.certificate import Certificate, certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iteration, Solved, Stopping


def rounded_gaps(
    problem: Problem, batch: Batch[Tensor], rounded: Tensor, exact: Certificate
) -> tuple[Tensor, Tensor]:
    """The gaps of rounded codes: by their own residuals, and by the better of two dual points."""
    own = certify(problem, batch.signals, rounded, batch.mask)
    borrowed = (own.objective - exact.objective + exact.gap * exact.unit) / own.unit
    return own.gap, torch.fmin(own.gap, borrowed.abs())


def iterate(
    iteration: Iteration, problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype
) -> Solved:
    n_rows, device = len(batch.signals), problem.device
    codes = torch.empty((n_rows, problem.operator.n_atoms), dtype=dtype, device=device)
    gaps = codes.new_empty(n_rows, dtype=torch.float64)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for rows in slabs(n_rows, problem.width, device, CACHED):
            part = problem.select(rows), batch.select(rows).on(device)
            _fill(Solved(codes[rows], gaps[rows]), iteration, *part, stopping)
    return Solved(codes, gaps)


def _fill(
    out: Solved, iteration: Iteration, problem: Problem, batch: Batch[Tensor], stopping: Stopping
) -> None:
    pending = torch.arange(len(batch.signals), device=problem.device)
    iterates = iteration(problem, batch, stopping)
    current = next(iterates)
    while True:
        exact = certify(problem, batch.signals, current, batch.mask)
        own = best = exact.gap
        rounded = current.to(out.codes.dtype)
        if rounded.dtype is not torch.float64:
            own, best = rounded_gaps(problem, batch, rounded, exact)
        out.codes[pending], out.gaps[pending] = rounded, best
        done = (own <= stopping.tol) | (exact.gap <= stopping.tol / 100)
        if not len(keep := (~done).nonzero()[:, 0]):
            return
        problem, batch, pending = problem.select(keep), batch.select(keep), pending[keep]
        try:
            current = iterates.send(keep)
        except StopIteration:
            return
