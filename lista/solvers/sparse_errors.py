"""Robust coding: x = z @ D + e, with a sparse code z and a sparse error e.

ADMM alternates a projection onto that constraint, two thin products that never form [D; I], with
shrinkage of z and e. Reweighting lowers the price of an error where the residual is already large,
at that pixel or around it, so gross damage stops pulling on the code.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lista.kernels.reference import shrink

CELL = 4  # the side, in pixels, of the cells over which residuals are pooled
REWEIGHTED_STEPS, MAX_STEPS, TOLERANCE = 100, 5000, 1e-2


class Step(NamedTuple):
    """The positive numbers that define a step, for signals with a root mean square of 1."""

    code_threshold: Tensor | float = 0.02
    error_threshold: Tensor | float = 0.4
    stiffness: Tensor | float = 0.01  # how the projection weighs moving z against moving e
    relaxation: Tensor | float = 1.3
    outlier: Tensor | float = 0.12  # the residual that halves a pixel's threshold
    contagion: Tensor | float = 3.0  # how much a damaged neighbourhood lowers it


class _State(NamedTuple):
    signals: Tensor
    codes: Tensor
    code_state: Tensor
    errors: Tensor
    error_state: Tensor
    thresholds: Tensor


class SparseErrors(NamedTuple):
    basis: Tensor  # the atoms' leading directions, with D = factor @ basis.T
    factor: Tensor
    image_shape: Sequence[int] | None  # lets neighbouring pixels vouch for each other
    reweight: bool  # False solves the paper's program, min |z|_1 + |e|_1

    def _thresholds(self, residuals: Tensor, step: Step) -> Tensor:
        if not self.reweight:
            return residuals.new_ones(len(residuals), 1) * step.error_threshold
        sizes, level = residuals.abs(), step.error_threshold * step.outlier
        if self.image_shape is None:
            return level / (sizes + step.outlier)
        pool, images = nn.functional.avg_pool2d, sizes.view(-1, 1, *self.image_shape)
        cells = pool(images, CELL, ceil_mode=True)
        padded = nn.functional.pad(cells, (1, 1, 1, 1), mode="replicate")
        cells = pool(padded, 3, 1)
        relative = cells / (cells.mean((2, 3), keepdim=True) + 1e-12)
        trust = level * (step.contagion * (1 - relative)).clamp(-30, 0.4).exp()
        return nn.functional.interpolate(trust, images.shape[2:]).flatten(1) / (
            sizes + step.outlier
        )

    def _advance(self, state: _State, step: Step, reweigh: bool) -> _State:
        signals, codes, code_state, errors, error_state, thresholds = state
        root, eigenvalues = math.sqrt(signals.shape[1]), self.factor.square().sum(0)
        reflected, cleaned = 2 * codes - code_state, (signals + error_state).sub(errors, alpha=2)
        misfit = cleaned @ self.basis / root - reflected @ self.factor
        fitted = reflected.addmm(misfit / (eigenvalues + step.stiffness), self.factor.T)
        residuals = signals.addmm(fitted @ self.factor, self.basis.T, alpha=-root)
        code_state = code_state + step.relaxation * (fitted - codes)
        error_state = error_state + step.relaxation * (residuals - errors)
        thresholds = self._thresholds(residuals, step) if reweigh else thresholds
        codes = shrink(code_state, torch.as_tensor(step.code_threshold, device=signals.device))
        return _State(
            signals, codes, code_state, shrink(error_state, thresholds), error_state, thresholds
        )

    def _begin(self, signals: Tensor) -> _State:
        codes, errors = signals.new_zeros(len(signals), len(self.factor)), torch.zeros_like(signals)
        return _State(signals * math.sqrt(signals.shape[1]), codes, codes, errors, errors, errors)

    def unrolled(self, signals: Tensor, steps: Sequence[Step]) -> Tensor:
        state = self._begin(signals)
        for step in steps:
            state = self._advance(state, step, True)
        return state.codes

    def converged(self, signals: Tensor) -> tuple[Tensor, int]:
        """Reweight for a while, then solve the weighted program; also counts unfinished rows."""
        state, step = self._begin(signals), first_step(signals.shape[1], self.reweight)
        codes, pending = state.codes.clone(), torch.arange(len(signals), device=signals.device)
        for number in range(1, MAX_STEPS + 1):
            previous, state = state, self._advance(state, step, number <= REWEIGHTED_STEPS)
            if number > REWEIGHTED_STEPS and number % 20 == 0:
                moved = (state.error_state - previous.error_state).square().mean(1)
                moved += step.stiffness * (state.code_state - previous.code_state).square().sum(1)
                codes[pending], going = state.codes, moved.sqrt() > TOLERANCE * step.error_threshold
                state, pending = _State(*(part[going] for part in state)), pending[going]
                if not len(pending):
                    break
        return codes, len(pending)


def first_step(n_pixels: int, reweight: bool) -> Step:
    if reweight:
        return Step()
    # The thresholds' ratio that prices a unit of code and a unit of error alike.
    step = Step(error_threshold=0.1, stiffness=0.03, relaxation=1.6)
    return step._replace(code_threshold=step.error_threshold / step.stiffness / n_pixels**0.5)
