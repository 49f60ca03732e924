"""Run the CPU teacher on all threads."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, to_numpy
from lista.kernels.cpu.layout import (
    NO_DOUBLES,
    NO_MASK,
    NO_SINGLES,
    NO_SPECTRUM,
    atom_arrays,
    spectrum_arrays,
)
from lista.kernels.cpu.teacher import teach_rows
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

BLOCK_ROWS = 48  # stay in cache; three times as many share each pass over a large dictionary
CHUNK_ENTRIES = 2**17  # of the signals that one call of the kernel takes
BRIEF_PRODUCTS = 2**21  # rows * atoms * rank under which no call can keep Ctrl-C waiting

_NO_RADII = np.empty(0)


def teach(
    atoms: UnitAtoms,
    batch: tuple[Rows, Rows | None, Rows | None, Rows | None],
    alphas: float | Tensor,
    weights: Tensor | None,
    positive: bool,
    stopping: tuple[float, int],
    single: bool,
    lifted: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Codes, in float32 if `single`, and each row's relative gap and the alpha for its radius."""
    signals, mask, init, radii = batch
    n_rows, n_atoms, arrays = len(signals), atoms.n_atoms, atom_arrays(atoms)
    descends = len(arrays[-1]) > 0 and not atoms.stays_sparse(positive)
    guesses = atoms.split_from(positive), descends
    settings = 0.0 if positive else -np.inf, *stopping, *guesses, lifted, single
    levels = to_numpy(alphas, np.float64) if isinstance(alphas, Tensor) else np.array([alphas])
    factors = NO_DOUBLES if weights is None else to_numpy(weights.reshape(-1, n_atoms), np.float64)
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

    size, share = n_atoms * atoms.n_features, -(-n_rows // torch.get_num_threads())
    chunk = min(CHUNK_ENTRIES // atoms.n_features, share // 4, 4096)
    chunk = min(height * max(1, chunk // height), max(share, 2**17 // size))
    brief = atoms.rank <= 128 and size <= 2**17 or chunk * n_atoms * atoms.rank <= BRIEF_PRODUCTS
    while True:
        spectrum, lacks_spectrum = atoms.layouts.get("cpu_spectrum", NO_SPECTRUM), False
        run_chunks(work, n_rows, chunk, None if brief else lambda: interrupted.fill(True))
        if not lacks_spectrum:
            found = None if radii is None else torch.from_numpy(results[:, 1])
            return torch.from_numpy(codes), torch.from_numpy(results[:, 0]), found
        # Most of the set-up is the spectrum, so it waits until a row needs it.
        atoms.layouts["cpu_spectrum"] = spectrum_arrays(atoms)
