"""The duality gap of any codes, from the problem, the signals and those codes alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core.norms import row_scales
from lista.kernels.gap import FREE_SLACK, LEAST_OBJECTIVE, objective_and_gap
from lista.problem.problem import Problem


class Certificate(NamedTuple):
    objective: Tensor  # over the row's scale squared, so that it cannot overflow
    gap: Tensor  # over `unit`
    unit: Tensor  # the objective, or with a free atom at least LEAST_OBJECTIVE


def gap_unit(problem: Problem, signals: Tensor, objective: Tensor) -> Tensor:
    """What each row's gap is a share of."""
    if not problem.penalty.frees:
        return objective
    free = (problem.thresholds() == 0).any(-1)
    return objective.maximum(free * LEAST_OBJECTIVE * signals.square().sum(-1) / 2)


def certify(
    problem: Problem, signals: Tensor, codes: Tensor, mask: Tensor | None = None
) -> Certificate:
    """Bound how far the codes are from optimal, in float64."""
    signals = signals.double() if mask is None else torch.where(mask, signals.double(), 0)
    scales, penalty = row_scales(signals), problem.penalty
    signals, codes = signals / scales, codes.double() / scales
    thresholds = problem.thresholds() / scales
    residuals = problem.residuals(signals, codes, mask)
    correlations, loss = problem.operator.adjoint(residuals), residuals.square().sum(-1)
    if penalty.l2:
        correlations -= penalty.l2 * codes
        loss += penalty.l2 * codes.square().sum(-1)
    bars = thresholds
    if penalty.frees:
        norms = torch.linalg.vector_norm(signals, dim=-1, keepdim=True)
        bars = thresholds.where(thresholds > 0, FREE_SLACK * norms * problem.atoms.norms + 1e-300)
    objective, gap = objective_and_gap(
        loss,
        penalty.cost(thresholds, codes),
        (codes * correlations).sum(-1),
        1 / (penalty.pull(correlations) / bars).amax(-1).clamp(min=1),
    )
    gap, unit = gap.abs(), gap_unit(problem, signals, objective)
    if penalty.frees:
        gap = gap.minimum(objective).where((thresholds == 0).any(-1), gap)
    gap = torch.where(unit == 0, 0, gap / unit)
    if penalty.positive:
        gap = torch.where(penalty.forbids(codes), torch.inf, gap)
    return Certificate(objective, gap, unit)
