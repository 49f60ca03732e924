"""The teacher on a CPU: lay the dictionary out for the numba kernel, and run it on all threads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import to_numpy
from lista.kernels import warm_start
from lista.kernels.cpu.arrays import Array, pad
from lista.kernels.cpu.matmul import pack
from lista.kernels.cpu.teacher import BLOCK_ROWS, teach
from lista.kernels.cpu.threads import run_chunks
from lista.problem.dictionary import Atoms
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Stopping

CHUNK_PRODUCTS = 2**24  # rows * atoms * features in one call of the kernel
BRIEF_PRODUCTS = 2**21  # rows * atoms * rank under which no call can keep Ctrl-C waiting

_NO_DOUBLES, _NO_SINGLES = np.empty((0, 0)), np.empty((0, 0), np.float32)
_NO_MASK = np.empty((0, 0), bool)
_NO_SPECTRUM = (*[np.empty((0, 0, 0), np.float32)] * 4, np.empty(0, np.float32))


def _atom_arrays(atoms: Atoms) -> tuple[Array, ...]:
    if "cpu" not in atoms.derived:
        unit = atoms.unit.numpy()
        # Pivots alone solve a tiny problem sooner than any guess would help.
        descends = atoms.has_gram and min(unit.shape) > warm_start.TINY
        atoms.derived["cpu"] = (
            pad(unit, np.float64),
            pack(unit.T, np.float64),
            pad(1 / atoms.norms.numpy(), np.float64, 1),
            pad(atoms.ridge.numpy(), np.float64),
            _whole_rows(atoms.gram) if atoms.has_gram else _NO_DOUBLES,
            pad(atoms.coupling.numpy(), np.float32) if descends else _NO_SINGLES,
        )
    return atoms.derived["cpu"]


def _whole_rows(matrix: Tensor) -> Array:
    """The padded matrix behind a result of `atoms.matmul`."""
    width = matrix.stride(0)
    return matrix.as_strided((len(matrix), width), (width, 1)).numpy()


def _spectrum_arrays(atoms: Atoms) -> tuple[Array, ...]:
    basis, factor, eigenvalues = (part.numpy() for part in atoms.spectrum)
    basis, factor = pad(basis, np.float32), pad(factor, np.float32)
    panels = (pack(matrix, np.float32) for matrix in (basis, basis.T, factor, factor.T))
    return *panels, pad(eigenvalues, np.float32, 1)


def _relative_weights(problem: Problem) -> tuple[Array, float]:
    """The thresholds of the unit atoms at alpha = 1, as ratios to their median, and the median."""
    atoms = problem.atoms
    if problem.weights is None and "cpu_weights" in atoms.derived:
        return atoms.derived["cpu_weights"]
    weights = (
        1 / atoms.norms if problem.weights is None else problem.weights / atoms.norms
    ).numpy()
    median = float(np.median(weights))
    result = pad(weights / median, np.float64, 1), median
    if problem.weights is None:
        atoms.derived["cpu_weights"] = result
    return result


def teach_on_cpu(problem: Problem, batch: Batch, stopping: Stopping, codes: Array) -> Array:
    """Fill `codes` (zeros, float32 or float64) and return each row's relative gap."""
    atoms, (n_rows, n_atoms) = problem.atoms, codes.shape
    weights, median = _relative_weights(problem)
    # Plain tuples for `state.Atoms` and `state.Settings`: numba unpacks them faster.
    arrays, single = (*_atom_arrays(atoms), weights), codes.itemsize == 4
    floor = 0.0 if problem.positive else -np.inf
    settings = floor, stopping.tol, stopping.max_iter, problem.suits_admm, single
    gaps, stop, targets = np.empty(n_rows), np.zeros(1, bool), np.zeros((n_rows, 2))
    alphas: Any = problem.alpha if batch.alpha is None else batch.alpha[:, 0].numpy()
    if batch.radius is not None:
        targets[:, 1] = batch.radius.numpy()

    def work(rows: slice) -> None:
        finished = teach(
            arrays,
            spectrum,
            settings,
            to_numpy(batch.signals[rows], np.float64),
            _NO_MASK if batch.mask is None else to_numpy(batch.mask[rows], bool),
            _NO_DOUBLES if batch.init is None else to_numpy(batch.init[rows], np.float64),
            targets[rows],
            codes[rows] if single else _NO_SINGLES,
            _NO_DOUBLES if single else codes[rows],
            gaps[rows],
            stop,
        )
        if not finished:
            stop[0] = True

    size = n_atoms * atoms.n_features
    share = -(-n_rows // torch.get_num_threads())
    chunk = BLOCK_ROWS * max(1, min(CHUNK_PRODUCTS // size, share // 4, 4096) // BLOCK_ROWS)
    chunk = min(chunk, max(share, 2**17 // size))
    rank = n_atoms if atoms.l2 else min(n_atoms, atoms.n_features)
    brief = rank <= 128 and size <= 2**17 or chunk * n_atoms * rank <= BRIEF_PRODUCTS
    while True:
        spectrum = atoms.derived.get("cpu_spectrum", _NO_SPECTRUM)
        targets[:, 0] = alphas * median
        run_chunks(work, n_rows, chunk, None if brief else lambda: stop.fill(True))
        if not stop[0]:
            if batch.radius is not None:
                alphas[:] = targets[:, 0] / median
            return gaps
        # Most of the set-up is the spectrum, so it waits until a row needs it.
        atoms.derived["cpu_spectrum"], stop[0] = _spectrum_arrays(atoms), False
