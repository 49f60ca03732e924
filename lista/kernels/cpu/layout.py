"""Lay a dictionary out for the CPU kernels, once, and share its rows among their calls."""

import numpy as np
import torch
from torch import Tensor

from lista.kernels import warm_start
from lista.kernels.cpu.arrays import Array, pad
from lista.kernels.cpu.matmul import pack, pack_roughly
from lista.kernels.unit_atoms import UnitAtoms

CHUNK_ENTRIES = 2**17  # of the signals that one call of a kernel takes
BRIEF_PRODUCTS = 2**21  # rows * atoms * rank under which no call can keep Ctrl-C waiting

NO_DOUBLES, NO_SINGLES = np.empty((0, 0)), np.empty((0, 0), np.float32)
NO_MASK = np.empty((0, 0), bool)
_NO_PANELS = pack(NO_SINGLES, np.float32), pack_roughly(NO_SINGLES)
NO_SPECTRUM = *[_NO_PANELS[0]] * 2, *[_NO_PANELS[1]] * 2, np.empty(0, np.float32)


def atom_arrays(atoms: UnitAtoms) -> tuple[Array, ...]:
    """`state.AtomArrays`, as a plain tuple, which numba unpacks faster."""
    if "cpu" not in atoms.layouts:
        unit = atoms.unit.numpy()
        # Pivots alone solve a tiny problem sooner than any guess would help.
        descends = atoms.has_gram and min(unit.shape) > warm_start.TINY
        atoms.layouts["cpu"] = (
            pad(unit, np.float64),
            pack(unit[: len(unit) * atoms.has_gram].T, np.float64),
            pack(unit[: len(unit) * (not atoms.has_gram)].T, np.float32),
            pad(1 / atoms.norms.numpy(), np.float64, 1),
            pad(atoms.ridge.numpy(), np.float64),
            _whole_rows(atoms.gram) if atoms.has_gram else NO_DOUBLES,
            pad(atoms.coupling.numpy(), np.float32) if descends else NO_SINGLES,
        )
    return atoms.layouts["cpu"]


def _whole_rows(matrix: Tensor) -> Array:
    """The padded matrix behind a result of `matmul`."""
    width = matrix.stride(0)
    return matrix.as_strided((len(matrix), width), (width, 1)).numpy()


def spectrum_arrays(atoms: UnitAtoms) -> tuple[Array, ...]:
    basis, factor, eigenvalues = (part.numpy() for part in atoms.spectrum)
    basis, factor = pad(basis, np.float32), pad(factor, np.float32)
    panels = pack(basis, np.float32), pack(basis.T, np.float32)
    return *panels, pack_roughly(factor), pack_roughly(factor.T), pad(eigenvalues, np.float32, 1)


def rows_in_a_chunk(atoms: UnitAtoms, n_rows: int, height: int) -> tuple[int, bool]:
    """A number of blocks of `height` rows, and whether a call on so many is sure to be brief."""
    size, share = atoms.n_atoms * atoms.n_features, -(-n_rows // torch.get_num_threads())
    chunk = min(CHUNK_ENTRIES // atoms.n_features, share // 4, 4096)
    chunk = min(height * max(1, chunk // height), max(share, 2**17 // size))
    small = atoms.rank <= 128 and size <= 2**17
    return chunk, small or chunk * atoms.n_atoms * atoms.rank <= BRIEF_PRODUCTS
