"""Run the CPU teacher on all threads."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, to_numpy
from lista.kernels.cpu import few_atoms
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.layout import (
    NO_DOUBLES,
    NO_MASK,
    NO_SINGLES,
    NO_SPECTRUM,
    atom_arrays,
    rows_in_a_chunk,
    spectrum_arrays,
)
from lista.kernels.cpu.teacher import teach_rows
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

BLOCK_ROWS = 48  # stay in cache; three times as many share each pass over a large dictionary

_NO_RADII = np.empty(0)


Lines = tuple[Rows, Rows | None, Rows | None, Rows | None]  # signals, mask, first codes, radii
Found = tuple[Tensor, Tensor, Tensor | None]


def teach(
    atoms: UnitAtoms,
    batch: Lines,
    alphas: float | Tensor,
    weights: Tensor | None,
    positive: bool,
    stopping: tuple[float, int],
    single: bool,
    total: float = 0.0,
) -> Found:
    """Codes, in float32 if `single`, and each row's relative gap and the alpha for its radius.

    With a `total`, the atoms are lifted, and it is the feature that the signals lack.
    """
    (signals, mask, _, radii), n_atoms = batch, atoms.n_atoms
    levels = to_numpy(alphas, np.float64) if isinstance(alphas, Tensor) else np.array([alphas])
    factors = NO_DOUBLES if weights is None else to_numpy(weights.reshape(-1, n_atoms), np.float64)
    options = positive, stopping, single, total
    plain = mask is None and radii is None and not total and len(factors) <= 1
    if not (plain and atoms.are_few(positive) and stopping[1] > n_atoms):
        return _run(atoms, batch, levels, factors, *options)
    prices = factors[0] if len(factors) else np.ones(n_atoms)
    codes, gaps = few_atoms.solve(atoms, signals, levels, prices, positive, single)
    if len(rows := np.flatnonzero(~(gaps <= stopping[0]))):
        levels = levels[rows] if len(levels) > 1 else levels
        redone = _run(atoms, (signals[rows], None, None, None), levels, factors, *options)
        codes[rows], gaps[rows] = redone[0].numpy(), redone[1].numpy()
    return torch.from_numpy(codes), torch.from_numpy(gaps), None


def _run(
    atoms: UnitAtoms,
    batch: Lines,
    levels: Array,
    factors: Array,
    positive: bool,
    stopping: tuple[float, int],
    single: bool,
    total: float,
) -> Found:
    signals, mask, init, radii = batch
    n_rows, n_atoms, arrays = len(signals), atoms.n_atoms, atom_arrays(atoms)
    descends = len(arrays[-1]) > 0 and not atoms.points_one_way(positive)
    guesses = atoms.split_from(positive), descends
    settings = 0.0 if positive else -np.inf, *stopping, *guesses, total > 0, total, single
    codes = np.zeros((n_rows, n_atoms), np.float32 if single else np.float64)
    results, interrupted, lacks_spectrum = np.empty((n_rows, 2)), np.zeros(1, bool), False
    height = BLOCK_ROWS * (1 if atoms.has_gram else 3)

    def work(rows: slice) -> None:
        nonlocal lacks_spectrum
        if not lacks_spectrum and not teach_rows(
            arrays,
            spectrum,
            settings,
            height,
            to_numpy(signals[rows], np.float64),
            NO_MASK if mask is None else to_numpy(mask[rows], bool),
            NO_DOUBLES if init is None else to_numpy(init[rows], np.float64),
            levels[rows] if len(levels) > 1 else levels,
            factors[rows] if len(factors) > 1 else factors,
            _NO_RADII if radii is None else to_numpy(radii[rows], np.float64),
            codes[rows] if single else NO_SINGLES,
            NO_DOUBLES if single else codes[rows],
            results[rows],
            interrupted,
        ):
            lacks_spectrum = True

    chunk, brief = rows_in_a_chunk(atoms, n_rows, height)
    while True:
        spectrum, lacks_spectrum = atoms.layouts.get("cpu_spectrum", NO_SPECTRUM), False
        run_chunks(work, n_rows, chunk, None if brief else lambda: interrupted.fill(True))
        if not lacks_spectrum:
            found = None if radii is None else torch.from_numpy(results[:, 1])
            return torch.from_numpy(codes), torch.from_numpy(results[:, 0].copy()), found
        # Most of the set-up is the spectrum, so it waits until a row needs it.
        atoms.layouts["cpu_spectrum"] = spectrum_arrays(atoms)
