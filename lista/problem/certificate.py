"""The duality gap of any codes, from the problem, the signals and those codes alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from lista._core.norms import row_scales
from lista.kernels.gap import objective_and_gap
from lista.problem.problem import Problem


class Certificate(NamedTuple):
    objective: Tensor  # over the row's scale squared, so that it cannot overflow
    gap: Tensor  # over the objective


def certify(
    problem: Problem, signals: Tensor, codes: Tensor, mask: Tensor | None = None
) -> Certificate:
    """Bound how far the codes are from optimal, in float64."""
    signals = signals.double() if mask is None else torch.where(mask, signals.double(), 0)
    scales, penalty = row_scales(signals), problem.penalty
    codes, thresholds = codes.double() / scales, problem.thresholds() / scales
    residuals = problem.residuals(signals / scales, codes, mask)
    correlations, loss = problem.operator.adjoint(residuals), residuals.square().sum(-1)
    if penalty.l2:
        correlations -= penalty.l2 * codes
        loss += penalty.l2 * codes.square().sum(-1)
    objective, gap = objective_and_gap(
        loss,
        (thresholds * codes.abs()).sum(-1),
        (codes * correlations).sum(-1),
        1 / (penalty.pull(correlations) / thresholds).amax(-1).clamp(min=1),
    )
    gap = torch.where(objective == 0, 0, gap.abs() / objective)
    if penalty.positive:
        gap = torch.where((codes < 0).any(-1), torch.inf, gap)
    return Certificate(objective, gap)
