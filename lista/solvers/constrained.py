"""min weights @ |z| subject to |x - z @ D| <= epsilon, by a short series of lassos.

With epsilon > 0, a secant search finds the alpha whose residual has that norm. With epsilon = 0,
the method of multipliers adds each residual back to the signal. Any vector u bounds the optimum
from below by (x @ u - epsilon * |u|) / max(|u @ D.T| / weights): that is the certificate.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core.norms import row_norms
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Solver, Stopping

MAX_ROUNDS, MAX_SPOILED = 60, 8
SMALLEST_ALPHA = 1e-11  # of the largest useful one; correlations under it are rounding
FREE_PRICE = 1e-8  # of the row's lowest weight above zero
OUT_OF_SPAN = 1e-4 / SMALLEST_ALPHA  # a residual that correlates 1e-4 as much as its signal does


class _Search(NamedTuple):
    """One row's search, for a signal of unit norm."""

    epsilon: Tensor
    alpha: Tensor
    floor: Tensor
    low: Tensor  # alphas known to leave too little residual, and too much
    high: Tensor
    last_alpha: Tensor
    last_norm: Tensor
    bound: Tensor
    lowest: Tensor  # the alpha at which every threshold is under the floor
    spoiled: Tensor  # rounds in which only the rounding of the code kept it from passing


def _next_alpha(search: _Search, norm: Tensor, aim: Tensor) -> _Search:
    alpha, last_alpha, last_norm = search.alpha, search.last_alpha, search.last_norm
    low, high = alpha.where(norm < aim, search.low), alpha.where(norm >= aim, search.high)
    low = low.where(search.spoiled == 0, low.where(norm < aim, 0))  # rounding has moved the aim
    # On one support the squared residual is linear in alpha squared; across many, about a power.
    slope = (alpha.square() - last_alpha.square()) / (norm.square() - last_norm.square())
    near = (alpha.square() + slope * (aim.square() - norm.square())).sqrt()
    far = alpha * (aim / norm) ** ((alpha / last_alpha).log() / (norm / last_norm).log())
    guess = near.where((alpha / last_alpha).log().abs() < 0.1, far)
    fallback = (low * high).sqrt().where(low > 0, alpha / 30)
    guess = guess.where((guess > low.maximum(alpha / 30)) & (guess < high), fallback)
    return search._replace(alpha=guess, low=low, high=high)


def solve_constrained(
    solver: Solver,
    epsilon: float | Tensor,
    problem: Problem,
    batch: Batch,
    stopping: Stopping,
    dtype: torch.dtype,
) -> Solved:
    """Codes of the type `dtype`, and their gaps; infinite where no code meets the constraint."""
    batch, tol = batch.on(problem.device), stopping.tol
    slack = max(1e-9, tol / 100)  # a smaller radius is reached by the method of multipliers
    scales, penalty, norms = row_norms(batch.signals)[:, None], problem.penalty, problem.atoms.norms
    bounds = (torch.as_tensor(epsilon, dtype=torch.float64).to(scales.device)).expand_as(scales)[
        :, 0
    ]
    codes = batch.signals.new_zeros(len(scales), problem.operator.n_atoms, dtype=dtype)
    # How much of a unit atom each unit of penalty buys; 0 for one that is free or barred.
    yields = (norms / problem.thresholds()).nan_to_num(0, 0).expand_as(codes)
    reach = problem.largest_useful_alpha(batch.signals / scales)
    if penalty.frees:  # what the free atoms leave may pull harder than the signal does
        reach = yields.amax(-1).where(yields.any(-1), 1)
    gaps = scales.new_full((len(codes),), torch.inf).where(scales[:, 0] > bounds, 0)
    pending = ((scales[:, 0] > bounds) & (reach > 0)).nonzero()[:, 0]
    problem, batch = problem.select(pending), batch.select(pending)
    reach, units, yields = reach[pending], scales[pending], yields[pending]
    init = None if batch.init is None else batch.init / units
    batch, radius = Batch(batch.signals / units, batch.mask, init), bounds[pending] / units[:, 0]
    first = reach * radius.pow(2.2).clamp(min=1e-5)
    zeros = torch.zeros_like(reach)
    floor = SMALLEST_ALPHA * _as_unit_atoms(problem).largest_useful_alpha(batch.signals)
    lowest = floor * yields.where(yields > 0, reach[:, None]).amin(-1)
    search = _Search(radius, first, floor, zeros, reach, reach, zeros + 1, zeros, lowest, zeros)
    shift = torch.zeros_like(batch.signals)

    for attempt in range(MAX_ROUNDS):
        if not len(pending):
            break
        lasso = batch._replace(signals=batch.signals + shift)
        if not attempt and batch.init is None:  # the CPU teacher can move alpha as it pivots
            lasso = lasso._replace(
                radii=(radius * (1 - tol / 1e3 * (1 - radius))).where(radius > slack, 0)
            )
        # Just outside the ball, a code lowers the lasso's objective by only the distance squared.
        nearness = min(1, 100 * (1 - float(search.epsilon.max()))) if attempt else 1
        inner = stopping._replace(tol=tol / 1e4 * nearness**2)
        posed = problem.with_penalty(row_factors=search.alpha[:, None])
        found, lasso_gaps, moved = solver(posed, lasso, inner, torch.float64)
        search = search if moved is None else search._replace(alpha=moved)
        residuals = problem.residuals(batch.signals, found, batch.mask)
        norm, dual = residuals.norm(dim=-1), residuals + shift
        value = (batch.signals * dual).sum(-1) - search.epsilon * dual.norm(dim=-1)
        bound = search.bound.fmax(
            (value / _priced(problem).largest_useful_alpha(dual)).nan_to_num(0, 0, 0)
        )
        equality, exact = search.epsilon <= slack, search.epsilon == 0
        pull = _as_unit_atoms(problem).largest_useful_alpha(residuals)
        # With epsilon = 0, a residual under this share of the signal's norm counts as zero.
        zero = exact.double() * max(slack, 8 * torch.finfo(dtype).eps)
        # Rounding takes a signal a little out of the atoms' span, as when both were centred.
        outside = exact & (norm <= tol) & (pull <= OUT_OF_SPAN * norm * search.floor)
        allowed = search.epsilon.clamp(min=zero).maximum((norm + zero) * outside)
        feasible, size = norm <= allowed, _size(problem, found)
        exact_gap = gap = (
            (1 - bound / size).where(size > 0, 0).clamp(min=0).where(feasible, torch.nan)
        )
        returned, drift = (found * scales[pending]).to(dtype), torch.zeros_like(norm)
        if dtype is not torch.float64:
            rounded = returned / scales[pending]
            drift = problem.residuals(batch.signals, rounded, batch.mask).norm(dim=-1) - norm
            gap = (1 - bound / _size(problem, rounded)).where(size > 0, 0).clamp(min=0)
            gap = gap.where(norm + drift <= allowed, torch.nan)
        # The lasso could not lower its residual however small alpha became.
        lowest = search.lowest
        settled = (norm > (1 - 1e-6) * search.last_norm) & (search.alpha <= lowest)
        infeasible = ~feasible & settled & (pull <= 100 * search.floor)
        better = ~(gaps[pending] <= gap.nan_to_num(torch.inf)) | gaps[pending].isinf()
        codes[pending[better]] = returned[better]
        gaps[pending[better]] = gap.where(~infeasible, torch.inf)[better]
        spoiled = search.spoiled + (feasible & (exact_gap <= tol) | ~drift.isfinite())

        # Aim inside the constraint, by what costs a third of the tolerance or what rounding adds.
        margin = (tol / 3 * search.alpha * size / search.epsilon).fmax((1 + spoiled) * drift)
        aim = search.epsilon - margin.clamp(search.epsilon * 1e-15, search.epsilon / 2)
        following = _next_alpha(search, norm, aim)
        lower = torch.where(feasible, search.alpha, search.alpha / 10)
        alpha = lower.where(equality, following.alpha).maximum(lowest)
        shift = (dual * (alpha / search.alpha)[:, None]).where(equality[:, None], 0)
        search = following._replace(
            alpha=alpha, last_alpha=search.alpha, last_norm=norm, bound=bound, spoiled=spoiled
        )
        hopeless = infeasible | ~lasso_gaps.isfinite() | (spoiled >= MAX_SPOILED)
        keep = (~(gap <= tol) & ~hopeless).nonzero()[:, 0]
        batch, shift, pending = batch._replace(init=found).select(keep), shift[keep], pending[keep]
        problem, search = problem.select(keep), _Search(*(part[keep] for part in search))
    return Solved(codes, gaps)


def _size(problem: Problem, codes: Tensor) -> Tensor:
    return problem.penalty.cost(problem.thresholds(), codes)


def _as_unit_atoms(problem: Problem) -> Problem:
    """So that a short or costly atom is not taken for rounding."""
    norms = problem.atoms.norms
    if problem.penalty.bars:
        norms = norms.where(problem.thresholds().isfinite(), torch.inf)
    return problem.with_penalty(weights=norms, frees=False)


def _priced(problem: Problem) -> Problem:
    """For the bound, a free atom costs a little, since no computed correlation is exactly zero."""
    if not problem.penalty.frees:
        return problem
    weights = problem.thresholds()
    least = weights.where(weights > 0, torch.inf).amin(-1, keepdim=True)
    return problem.with_penalty(weights=weights.where(weights > 0, FREE_PRICE * least), frees=False)
