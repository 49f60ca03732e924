"""Run an iteration in torch, dropping each row as soon as it is certified."""

import torch
from torch import Tensor

from lista._core.chunks import CACHED, slabs
from lista._core.memory import require_room
from lista.kernels.gap import borrowed_gap, is_settled
from lista.problem.certificate import Certificate, certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iteration, Solved, Stopping

COPIES = 10  # of a code, in float64, that an iteration and its certificate hold at once


def rounded_gaps(
    problem: Problem, batch: Batch[Tensor], rounded: Tensor, exact: Certificate
) -> tuple[Tensor, Tensor]:
    """The gaps of rounded codes: by their own residuals, and by the better of two dual points."""
    own = certify(problem, batch.signals, rounded, batch.mask)
    return own.gap, own.gap.fmin(borrowed_gap(own.objective, own.unit, *exact))


def iterate(
    iteration: Iteration, problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype
) -> Solved:
    n_rows, device = len(batch.signals), problem.device
    size, job = 8 * COPIES * problem.width, "this method, for each signal,"
    require_room(size, job, 'use method="cd", with numba, or smaller signals', device)
    codes = torch.empty((n_rows, problem.operator.n_atoms), dtype=dtype, device=device)
    gaps = codes.new_empty(n_rows, dtype=torch.float64)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for rows in slabs(n_rows, problem.width, device, CACHED, least=problem.operator.least_rows):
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
        done = is_settled(own, exact.gap, stopping.tol)
        if not len(keep := (~done).nonzero()[:, 0]):
            return
        problem, batch, pending = problem.select(keep), batch.select(keep), pending[keep]
        try:
            current = iterates.send(keep)
        except StopIteration:
            return
