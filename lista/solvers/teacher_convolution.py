"""The teacher for a `Convolution`: a CPU kernel wherever the signals are, and without it FISTA."""

from math import prod
from typing import Any

import numpy as np
import torch

from lista._core.conversion import to_numpy
from lista._core.devices import CPU
from lista._core.norms import row_scales
from lista._core.sparse_rows import coo_tensor
from lista.kernels import backend
from lista.kernels.unit_filters import Code, Picture, UnitFilters
from lista.problem.convolution import Shifts
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Stopping
from lista.solvers.fista import fista
from lista.solvers.iteration import iterate


def teach_convolution(
    problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype
) -> Solved:
    pictures = _Pictures(problem, batch, dtype)
    found = backend.attempt("teach_tiles", pictures.filters, pictures, len(batch.signals), stopping)
    if found is None:
        return iterate(fista, problem, batch, stopping, dtype)
    codes, gaps = zip(*found, strict=True)
    rows = np.arange(len(codes)).repeat([len(code.atoms) for code in codes])
    atoms, values = map(np.concatenate, zip(*codes, strict=True))
    shape = len(codes), problem.operator.n_atoms
    entries = torch.from_numpy(rows * shape[1] + atoms), torch.from_numpy(values).to(dtype)
    return Solved(coo_tensor(*entries, shape), torch.from_numpy(np.array(gaps, np.float64)))


class _Pictures:
    """Each row of a batch, as the kernel takes it."""

    def __init__(self, problem: Problem, batch: Batch, dtype: torch.dtype) -> None:
        assert isinstance(operator := problem.operator, Shifts)
        self.operator, self.penalty, self.dtype = operator, problem.penalty, dtype
        weights, levels = self.penalty.weights, self.penalty.levels(CPU)
        self.levels = np.broadcast_to(to_numpy(levels, None).ravel(), len(batch.signals))
        self.weights = None if weights is None else np.atleast_2d(to_numpy(weights, None))
        # The kernel's threads leave the card alone.
        parts: list[Any] = [p.cpu() if isinstance(p, torch.Tensor) else p for p in batch]
        self.batch: Batch = Batch(*parts)
        bank = operator.convolution.bank.detach()
        self.scales = row_scales(bank.flatten(1))[:, 0].numpy()
        rows = to_numpy(bank.permute(0, 2, 3, 1).flatten(2), None) / self.scales[:, None, None]
        sides = bank.shape[2], bank.shape[3]
        self.filters = UnitFilters(rows, sides, operator.stride, operator.grid)
        self.overhangs = operator.overhangs

    def _on_canvas(self, row: np.ndarray) -> np.ndarray:
        """A copy. Padding with zeros is wrapping around a larger canvas whose rim is not seen."""
        image = row.reshape(-1, *self.operator.size).transpose(1, 2, 0)
        if self.operator.circular:
            image = np.roll(image, [before for before, _ in self.overhangs], (0, 1))
        else:
            image = np.pad(image, [*self.overhangs, (0, 0)])
        return np.ascontiguousarray(image)

    def __call__(self, row: int) -> Picture:
        signal, mask, init, _ = self.batch.select(slice(row, row + 1))
        canvas, seen = self._on_canvas(to_numpy(signal, np.float64)), None
        if mask is not None or not self.operator.circular:
            seen = self._on_canvas(
                np.ones(signal.shape, bool) if mask is None else to_numpy(mask, bool)
            )
            canvas[~seen] = 0
        scale = np.ldexp(0.5, np.frexp(abs(canvas).max())[1])
        canvas /= scale
        prices, weights = self.levels[row] / scale / self.scales, None
        if self.weights is not None:
            weights = self.weights[row % len(self.weights)].reshape(len(prices), -1)
            if weights.shape[1] == 1:
                prices, weights = prices * weights[:, 0], None
        ridges, units = self.penalty.l2 / self.scales / self.scales, scale / self.scales
        n_places, start = prod(self.operator.grid), Code(np.empty(0, np.int64), np.empty(0))
        options = prices, weights, ridges, self.penalty.positive
        picture = Picture(n_places, canvas, seen, *options, start, units, self.dtype)
        if init is None:
            return picture
        given = to_numpy(init, None)[0]
        atoms = np.flatnonzero(given > 0 if self.penalty.positive else given)
        atoms = atoms[np.isfinite(picture.costs(atoms)[0])]
        return picture._replace(start=Code(atoms, given[atoms] / units[atoms // n_places]))
