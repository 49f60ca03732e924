"""Lay a dictionary out for the CPU kernels, once, and share its rows among their calls."""

import math

import numpy as np
import torch

from lista.kernels import warm_start
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, aligned_zeros, dot, pad, padded
from lista.kernels.cpu.gram import padded_gram
from lista.kernels.cpu.jit import kernel
from lista.kernels.cpu.matmul import pack
from lista.kernels.cpu.rough import pack_roughly
from lista.kernels.cpu.simd import LANES64, load, store
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

CHUNK_ENTRIES = 2**17  # of the signals that one call of a kernel takes
BRIEF_PRODUCTS = 2**21  # rows * atoms * rank under which no call can keep Ctrl-C waiting

NO_DOUBLES, NO_SINGLES = np.empty((0, 0)), np.empty((0, 0), np.float32)
NO_MASK = np.empty((0, 0), bool)
_NO_PANELS = pack(NO_SINGLES, np.float32), pack_roughly(NO_SINGLES)
NO_SPECTRUM = *[_NO_PANELS[0]] * 2, *[_NO_PANELS[1]] * 2, np.empty(0, np.float32)


@kernel
def _normalise(matrix: Array, l2: float, unit: Array, units: Array, ridge: Array) -> None:
    """As `UnitAtoms` defines them, in zeroed arrays; `units` gets 1 / norms."""
    largest, root, width = 0.0, np.sqrt(l2), unit.shape[1]
    for atom in range(len(matrix)):
        row, top = unit[atom], simd.splat(unit, 1e-300)
        for f in range(matrix.shape[1]):
            row[f] = matrix[atom, f]
        for f in range(0, width, LANES64):
            top = simd.maximum(simd.absolute(load(row, f)), top)
        scale = math.ldexp(1.0, math.frexp(simd.lane_max(top))[1] - 1)
        for f in range(0, width, LANES64):
            store(row, f, load(row, f) * (1 / scale))
        norm = units[atom] = math.hypot(np.sqrt(dot(row, row, width)) * scale, root)
        for f in range(0, width if norm else 0, LANES64):
            store(row, f, load(row, f) / (norm / scale))
        largest = max(largest, norm)
    for atom in range(len(units)):
        norm = units[atom] if units[atom] or atom >= len(matrix) else largest
        units[atom], ridge[atom] = (1 / norm, (root / norm) ** 2) if norm else (1.0, 0.0)


def atom_arrays(atoms: UnitAtoms) -> tuple[Array, ...]:
    """`state.AtomArrays`, as a plain tuple, which numba unpacks faster."""
    if "cpu" not in atoms.layouts:
        n_atoms, n_features = atoms.n_atoms, atoms.n_features
        unit = aligned_zeros((n_atoms, padded(n_features)), np.float64)
        units, ridge = aligned_zeros((2, padded(n_atoms)), np.float64)
        _normalise(atoms.matrix.numpy(), atoms.l2, unit, units, ridge)
        columns, gram, coupling = unit[:, :n_features].T, NO_DOUBLES, NO_SINGLES
        if atoms.has_gram:
            panels = pack(columns, np.float64), _NO_PANELS[0]
            gram = padded_gram(unit, panels[0])
        else:
            panels = pack(columns[:, :0], np.float64), pack(columns, np.float32)
        # Pivots alone solve a tiny problem sooner than any guess would help.
        if atoms.has_gram and min(n_atoms, n_features) > warm_start.TINY:
            coupling = aligned_zeros(gram.shape, np.float32)
            run_chunks(lambda rows: np.negative(gram[rows], coupling[rows]), n_atoms, 256)
            coupling.ravel()[:: gram.shape[1] + 1] = 0
        atoms.layouts["cpu"] = unit, *panels, units, ridge, gram, coupling
    return atoms.layouts["cpu"]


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
