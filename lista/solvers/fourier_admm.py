"""Over-relaxed ADMM for a circular convolution, whose ridge solve is diagonal in frequency."""

import torch
from torch import Tensor

from lista._core.errors import InputError
from lista.kernels import warm_start
from lista.kernels.reference import shrink
from lista.problem.convolution import Shifts
from lista.problem.filtering import frequency_response
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping, is_checkpoint

CROWDING = 4.0  # on a dictionary's rho, since shifts of a filter are so alike


class _Ridge:
    """Applies the inverse of D.T @ D + rho to signals."""

    def __init__(self, operator: Shifts) -> None:
        response = frequency_response(operator.filters.cpu(), operator.stride, operator.grid)
        eigenvalues, basis = torch.linalg.eigh(response.mH @ response)
        self.eigenvalues, self.basis = eigenvalues.to(operator.device), basis.to(operator.device)
        self.operator, self.shifts = operator, [before for before, _ in operator.overhangs]

    def __call__(self, signals: Tensor, rho: Tensor) -> Tensor:
        (rows, columns), (down, across) = grid, _ = self.operator.grid, self.operator.stride
        images = signals.reshape(len(signals), -1, *self.operator.size).roll(self.shifts, (2, 3))
        phases = images.reshape(len(signals), -1, rows, down, columns, across)
        phases = phases.permute(2, 4, 0, 1, 3, 5)
        spectra = torch.fft.rfft2(phases.flatten(3), dim=(0, 1)) @ self.basis
        spectra = spectra / (self.eigenvalues[:, :, None] + rho) @ self.basis.mH
        phases = torch.fft.irfft2(spectra, grid, (0, 1)).reshape(phases.shape)
        images = phases.permute(2, 3, 0, 4, 1, 5).reshape(images.shape)
        return images.roll([-shift for shift in self.shifts], (2, 3)).flatten(1)


def fourier_admm(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    assert isinstance(operator := problem.operator, Shifts)
    if not operator.circular or operator.seams:
        raise InputError(
            'method="admm" needs padding="circular" and sizes that are multiples of the stride; '
            '"cd", "ista" and "fista" do not'
        )
    ridge, penalty = _Ridge(operator), problem.penalty
    energy = float(operator.filters.square().sum()) / operator.n_kinds or 1.0
    rho = CROWDING * energy * warm_start.rho(problem.difficulty(batch.signals).clamp(1, 1e30))
    state = codes = fitted = batch.first_codes(problem)
    if batch.init is not None:  # the state at which these codes, if optimal, would be fixed
        state = codes + operator.adjoint(problem.residuals(batch.signals, codes, batch.mask)) / rho
    for step in range(1, stopping.max_iter + 1):
        aims, point = batch.signals, 2 * codes - state
        if batch.mask is not None:  # as in `admm`
            aims = aims.where(batch.mask, operator.product(fitted))
        fitted = point + operator.adjoint(ridge(problem.residuals(aims, point), rho))
        state = state + warm_start.RELAXATION * (fitted - codes)
        codes = shrink(state, problem.thresholds() / rho, penalty.positive)
        codes = codes * (rho / (rho + penalty.l2)) if penalty.l2 else codes
        if is_checkpoint(step, stopping):
            keep = yield codes
            problem, batch = problem.select(keep), batch.select(keep)
            state, codes, fitted, rho = state[keep], codes[keep], fitted[keep], rho[keep]
