"""The teacher on a CPU: lay the dictionary out for the numba kernel, and run it on all threads."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, to_numpy
from lista.kernels import warm_start
from lista.kernels.cpu.arrays import Array, pad
from lista.kernels.cpu.matmul import pack
from lista.kernels.cpu.teacher import BLOCK_ROWS, teach_rows
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

CHUNK_PRODUCTS = 2**24  # rows * atoms * features in one call of the kernel
BRIEF_PRODUCTS = 2**21  # rows * atoms * rank under which no call can keep Ctrl-C waiting

_NO_DOUBLES, _NO_SINGLES = np.empty((0, 0)), np.empty((0, 0), np.float32)
_NO_MASK = np.empty((0, 0), bool)
_NO_SPECTRUM = (*[np.empty((0, 0, 0), np.float32)] * 4, np.empty(0, np.float32))


def _atom_arrays(atoms: UnitAtoms) -> tuple[Array, ...]:
    if "cpu" not in atoms.layouts:
        unit = atoms.unit.numpy()
        # Pivots alone solve a tiny problem sooner than any guess would help.
        descends = atoms.has_gram and min(unit.shape) > warm_start.TINY
        atoms.layouts["cpu"] = (
            pad(unit, np.float64),
            pack(unit.T, np.float64),
            pad(1 / atoms.norms.numpy(), np.float64, 1),
            pad(atoms.ridge.numpy(), np.float64),
            _whole_rows(atoms.gram) if atoms.has_gram else _NO_DOUBLES,
            pad(atoms.coupling.numpy(), np.float32) if descends else _NO_SINGLES,
        )
    return atoms.layouts["cpu"]


def _whole_rows(matrix: Tensor) -> Array:
    """The padded matrix behind a result of `matmul`."""
    width = matrix.stride(0)
    return matrix.as_strided((len(matrix), width), (width, 1)).numpy()


def _spectrum_arrays(atoms: UnitAtoms) -> tuple[Array, ...]:
    basis, factor, eigenvalues = (part.numpy() for part in atoms.spectrum)
    basis, factor = pad(basis, np.float32), pad(factor, np.float32)
    panels = (pack(matrix, np.float32) for matrix in (basis, basis.T, factor, factor.T))
    return *panels, pad(eigenvalues, np.float32, 1)


def _relative_weights(atoms: UnitAtoms, weights: Tensor | None) -> tuple[Array, float]:
    """The thresholds of the unit atoms at alpha = 1, as ratios to their median, and the median."""
    if weights is None and "cpu_weights" in atoms.layouts:
        return atoms.layouts["cpu_weights"]
    thresholds = ((1 if weights is None else weights) / atoms.norms).numpy()
    median = float(np.median(thresholds))
    result = pad(thresholds / median, np.float64, 1), median
    if weights is None:
        atoms.layouts["cpu_weights"] = result
    return result


def teach(
    atoms: UnitAtoms,
    batch: tuple[Rows, Rows | None, Rows | None, Rows | None],
    alphas: float | Tensor,
    weights: Tensor | None,
    positive: bool,
    stopping: tuple[float, int],
    single: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Codes, in float32 if `single`, and each row's relative gap and the alpha for its radius."""
    signals, mask, init, radii = batch
    n_rows, (n_atoms, n_features) = len(signals), atoms.matrix.shape
    relative, median = _relative_weights(atoms, weights)
    # Plain tuples for `AtomArrays` and `Settings`: numba unpacks them faster.
    arrays = *_atom_arrays(atoms), relative
    settings = 0.0 if positive else -np.inf, *stopping, atoms.suits_admm(positive), single
    codes = np.zeros((n_rows, n_atoms), np.float32 if single else np.float64)
    (aims, results), interrupted = np.zeros((2, n_rows, 2)), np.zeros(1, bool)
    aims[:, 0] = np.multiply(alphas.numpy() if isinstance(alphas, Tensor) else alphas, median)
    if radii is not None:
        aims[:, 1] = to_numpy(radii, np.float64)

    lacks_spectrum = False

    def work(rows: slice) -> None:
        nonlocal lacks_spectrum
        if not lacks_spectrum and not teach_rows(
            arrays,
            spectrum,
            settings,
            to_numpy(signals[rows], np.float64),
            _NO_MASK if mask is None else to_numpy(mask[rows], bool),
            _NO_DOUBLES if init is None else to_numpy(init[rows], np.float64),
            aims[rows],
            codes[rows] if single else _NO_SINGLES,
            _NO_DOUBLES if single else codes[rows],
            results[rows],
            interrupted,
        ):
            lacks_spectrum = True

    size = n_atoms * n_features
    share = -(-n_rows // torch.get_num_threads())
    chunk = BLOCK_ROWS * max(1, min(CHUNK_PRODUCTS // size, share // 4, 4096) // BLOCK_ROWS)
    chunk = min(chunk, max(share, 2**17 // size))
    brief = atoms.rank <= 128 and size <= 2**17 or chunk * n_atoms * atoms.rank <= BRIEF_PRODUCTS
    while True:
        spectrum, lacks_spectrum = atoms.layouts.get("cpu_spectrum", _NO_SPECTRUM), False
        run_chunks(work, n_rows, chunk, None if brief else lambda: interrupted.fill(True))
        if not lacks_spectrum:
            found = None if radii is None else torch.from_numpy(results[:, 1] / median)
            return torch.from_numpy(codes), torch.from_numpy(results[:, 0]), found
        # Most of the set-up is the spectrum, so it waits until a row needs it.
        atoms.layouts["cpu_spectrum"] = _spectrum_arrays(atoms)
