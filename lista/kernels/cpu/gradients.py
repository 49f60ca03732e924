"""`solvers.gradients.support_gradients`, touching only the atoms that a code uses."""

import functools
import operator

import numpy as np
import torch
from torch import Tensor

from lista._core.chunks import chunks
from lista._core.conversion import on_host, to_numpy
from lista.kernels.cpu import active_set, inverse, simd, state, working_set
from lista.kernels.cpu.active_set import Subproblem
from lista.kernels.cpu.arrays import (
    Array,
    aligned_zeros,
    fill,
    scratch,
    subtract_rows,
    whole_vectors,
)
from lista.kernels.cpu.finish import SOLVED_PIVOT
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.layout import NO_MASK, atom_arrays
from lista.kernels.cpu.rows import load_signals
from lista.kernels.cpu.simd import LANES64, fma, load, store
from lista.kernels.cpu.state import AtomArrays, Block
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

CHUNK_ENTRIES = 2**16  # of codes or signals, converted to float64 at a time


@inlined
def _find_support(codes: Array, support: Array) -> int:
    count, whole = 0, len(codes) - len(codes) % LANES64
    for j in range(0, whole, LANES64):
        bits = simd.greater_bits(simd.absolute(load(codes, j)), 0)
        while bits:
            support[count], count, bits = j + simd.lowest_bit(bits), count + 1, bits & (bits - 1)
    for atom in range(whole, len(codes)):
        if codes[atom] != 0:
            support[count], count = atom, count + 1
    return count


@routine
def _differentiate(
    atoms: AtomArrays,
    block: Block,
    sub: Subproblem,
    codes: Array,
    gradient: Array,
    moved: Array,
    for_atoms: Array,
    stop: Array,
) -> None:
    """For the block's one row, leave v in `sub.direction` and -v @ D in `moved`."""
    count, residual, width, row = block.counts[0], block.signals[0], len(moved), np.int64(0)
    for i in range(count):
        sub.atoms[i] = block.support[0, i]
    working_set.fill_gram(atoms, block, row, sub, count, count)
    for vector in sub.codes, sub.spare, sub.inverse.signs:
        fill(vector, whole_vectors(count), 0.0)
    for i in range(count):
        unit = atoms.units[sub.atoms[i]]
        sub.target[i], sub.spare[i] = codes[sub.atoms[i]] / unit, gradient[sub.atoms[i]] * unit
    inverse.build(sub.inverse, sub.gram, sub.codes, count, SOLVED_PIVOT, stop)
    active_set.aim(sub, count, count)
    fill(moved, width, 0.0)
    subtract_rows(moved, width, atoms.unit, sub.atoms, sub.direction, count)
    if len(for_atoms):
        for f in range(0, width, LANES64):
            store(residual, f, load(residual, f) * block.facts[0].scale)
        subtract_rows(residual, width, atoms.unit, sub.atoms, sub.target, count)
    for f in range(0, width if len(block.observed) else 0, LANES64):
        store(moved, f, load(moved, f) * load(block.observed[0], f))
        store(residual, f, load(residual, f) * load(block.observed[0], f))
    for i in range(count):
        atom = sub.atoms[i]
        v = sub.direction[i] = sub.direction[i] * atoms.units[atom]
        for f in range(0, width if len(for_atoms) else 0, LANES64):
            total = fma(load(residual, f), v, load(for_atoms, (atom, f)))
            store(for_atoms, (atom, f), fma(load(moved, f), codes[atom], total))


@kernel
def differentiate_rows(
    atom_arrays: tuple[Array, ...],
    signals: Array,
    mask: Array,
    codes: Array,
    gradient: Array,
    for_signals: Array,
    for_atoms: Array,
    for_pulls: Array,
) -> None:
    """Write `for_signals`. Add to `for_atoms` and `for_pulls`, if they have rows."""
    atoms, one, masked = AtomArrays(*atom_arrays), np.int64(1), len(mask) > 0
    block, source = (
        state.allocate(atoms, one, masked, one),
        atoms.gram[: 0 if masked else len(atoms.gram)],
    )
    sub, moved = (
        active_set.allocate(np.int64(48), source, atoms.ridge),
        scratch(one, atoms.unit.shape[1], np.float64)[0],
    )
    stop = np.empty(1, np.bool_)
    stop[0] = False
    for row in range(len(signals)):
        count = _find_support(codes[row], block.support[0])
        if count > len(sub.gram):
            sub = active_set.allocate(whole_vectors(count + count // 4), source, atoms.ridge)
        load_signals(block, signals[row : row + 1], mask[row : row + 1], moved[:0], np.float64(0))
        block.counts[0] = count
        _differentiate(atoms, block, sub, codes[row], gradient[row], moved, for_atoms, stop)
        for f in range(signals.shape[1]):
            for_signals[row, f] = -moved[f]
        for i in range(count if len(for_pulls) else 0):
            for_pulls[row, sub.atoms[i]] = sub.direction[i]


def support_gradients(
    atoms: UnitAtoms,
    signals: Tensor,
    mask: Tensor | None,
    codes: Tensor,
    gradient: Tensor,
    wanted: tuple[bool, bool],
) -> tuple[Tensor, ...]:
    arrays, n_rows = atom_arrays(atoms), len(codes)
    inputs = [on_host(part) for part in (signals, codes, gradient)]
    seen = NO_MASK if mask is None else mask.numpy()
    for_signals = np.empty(signals.shape, inputs[1].dtype)
    for_pulls = np.zeros((n_rows * wanted[1], atoms.n_atoms), inputs[1].dtype)
    totals: dict[int, Array] = {}  # one for each thread, and summed in order

    def work(share: slice) -> None:
        total = aligned_zeros((atoms.n_atoms * wanted[0], arrays[0].shape[1]), np.float64)
        for part in chunks(share.stop - share.start, max(atoms.matrix.shape), CHUNK_ENTRIES, 8):
            rows = slice(share.start + part.start, share.start + part.stop)
            x, z, g = (to_numpy(array[rows], np.float64) for array in inputs)
            moved, pulls = np.empty_like(x), np.zeros(for_pulls[rows].shape)
            differentiate_rows(arrays, x, to_numpy(seen[rows], bool), z, g, moved, total, pulls)
            for_signals[rows], for_pulls[rows] = moved, pulls
        totals[share.start] = total

    run_chunks(work, n_rows, max(64, -(-n_rows // torch.get_num_threads())))
    for_atoms = functools.reduce(operator.iadd, (totals[start] for start in sorted(totals)))
    results = for_signals, for_atoms[:, : atoms.n_features], for_pulls
    return tuple(map(torch.from_numpy, results))
