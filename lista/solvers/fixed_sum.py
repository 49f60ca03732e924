"""The lasso with sum(z) = s, by a short series of lassos on lifted atoms.

Every atom gets one more feature h, and the signal a number b there. On codes with the right sum,
that adds the constant (b - h s)^2 / 2, so the lifted lasso's dual bound is one here too. The sum of
its solution rises with b, in linear pieces, and a secant search finds the b at which it is s.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from lista._core.chunks import slabs
from lista.problem.certificate import gap_unit
from lista.problem.dictionary import Dictionary
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Solver, Stopping

MAX_ROUNDS = 60

# A solver of the lifted lasso that is given h s and finds b itself, or else returns None.
Shortcut = Callable[[Problem, Batch, Stopping, torch.dtype, float], Solved | None]


def lift(problem: Problem) -> tuple[Problem, float]:
    """The lifted lasso, and h."""
    assert isinstance(problem.operator, Dictionary)
    lifted = problem.operator.lifted
    return Problem(lifted, problem.penalty._replace(sum_to=None)), float(lifted.matrix[0, -1])


def solve_with_sum(
    solver: Solver,
    shortcut: Shortcut | None,
    problem: Problem,
    batch: Batch,
    stopping: Stopping,
    dtype: torch.dtype,
) -> Solved:
    wanted = problem.penalty.sum_to
    assert wanted is not None
    (lifted, height), solved, device = lift(problem), None, problem.device
    if shortcut and dtype.itemsize >= 4:
        solved = shortcut(lifted, batch, stopping, dtype, height * wanted)
    if solved is None:
        codes = torch.zeros(
            len(batch.signals), problem.operator.n_atoms, dtype=dtype, device=device
        )
        solved = Solved(codes, torch.full_like(codes[:, 0], torch.nan, dtype=torch.float64))
    if (done := solved.gaps <= stopping.tol).all():
        return solved
    for rows in slabs(len(done), problem.width, device):
        if len(pending := (~done[rows]).nonzero()[:, 0]):
            signals, mask, init, _ = batch.select(rows).on(device).select(pending)
            mask = None if mask is None else pad(mask, (0, 1), value=True)
            part = Batch(pad(signals, (0, 1), value=height * wanted), mask, init)
            pending = pending + rows.start
            posed, gaps = lifted.select(pending), solved.gaps[pending]
            # Only a row with no atom to use is infeasible. One that stops short has no known gap.
            barred = posed.thresholds().isinf().all(-1)
            solved.gaps[pending] = gaps.where(gaps.isfinite(), torch.nan).where(~barred, torch.inf)
            _search(solved, pending, solver, posed, part, stopping, wanted, height)
    return solved


def _search(
    out: Solved,
    pending: Tensor,
    solver: Solver,
    lifted: Problem,
    batch: Batch[Tensor],
    stopping: Stopping,
    wanted: float,
    height: float,
) -> None:
    """Improve the `pending` rows of `out`. Below, b is measured from h s."""
    b, inner = torch.zeros_like(batch.signals[:, 0]), stopping._replace(tol=stopping.tol / 100)
    low, high, last_b, last_missing = b - torch.inf, b + torch.inf, b, b
    for _ in range(MAX_ROUNDS):
        signals = batch.signals + pad(b[:, None], (batch.signals.shape[1] - 1, 0))
        found, lasso_gaps, _ = solver(lifted, batch._replace(signals=signals), inner, torch.float64)
        value, missing = lifted.objective(signals, found, batch.mask), wanted - found.sum(-1)
        bound = (value - lasso_gaps * gap_unit(lifted, signals, value) - b.square() / 2).clamp(
            min=0
        )
        # The largest entry makes up the sum.
        codes = found.scatter_add(1, found.abs().argmax(1, keepdim=True), missing[:, None])
        codes = codes.to(out.codes.dtype)
        objective = lifted.objective(batch.signals, codes.double(), batch.mask)
        gaps = (objective - bound).abs() / gap_unit(lifted, batch.signals, objective)
        gaps = gaps.where(~lifted.penalty.forbids(codes), torch.nan)
        better = gaps < out.gaps[pending].nan_to_num(torch.inf, torch.inf)
        out.codes[pending[better]], out.gaps[pending[better]] = codes[better], gaps[better]

        missing = height * missing
        low, high = b.where(missing > 0, low), b.where(missing < 0, high)
        slope = ((last_missing - missing) / (b - last_b)).nan_to_num(1, 1, 1).clamp(max=1)
        reach = 4 * (b.abs() + missing.abs())  # on a flat piece
        guess = b + (missing / slope.clamp(min=1e-12)).clamp(-reach, reach)
        guess = guess.where((guess > low) & (guess < high), (low + high) / 2)
        stuck = (missing.abs() <= 1e-14 * height * wanted) | ~guess.isfinite()
        if not len(keep := (~(gaps <= stopping.tol) & ~stuck).nonzero()[:, 0]):
            return
        lifted, batch = lifted.select(keep), batch._replace(init=found).select(keep)
        state = guess, low, high, b, missing, pending
        b, low, high, last_b, last_missing, pending = (part[keep] for part in state)
