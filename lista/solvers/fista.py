"""FISTA (Beck & Teboulle 2009): the ISTA step, taken from an extrapolated point."""

import math
from collections.abc import Iterator

from torch import Tensor

from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping, is_checkpoint
from lista.solvers.ista import proximal_step


def momenta() -> Iterator[float]:
    """How far to extrapolate after each step: 0, 0.28, 0.43, ..."""
    t = 1.0
    while True:
        previous, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
        yield (previous - 1) / t


def fista(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    codes = point = batch.first_codes(problem)
    for step, momentum in zip(range(1, stopping.max_iter + 1), momenta(), strict=False):
        previous, codes = codes, proximal_step(problem, batch, point)
        point = previous.lerp(codes, 1 + momentum)
        if is_checkpoint(step, stopping):
            keep = yield codes
            problem, batch = problem.select(keep), batch.select(keep)
            codes, point = codes[keep], point[keep]
