"""Orthogonal matching pursuit, as `solvers.omp` defines it.

With a Gram matrix and no mask, a row runs to its end on looked-up correlations. Otherwise a block
of rows takes each step together, and their residuals share one product.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import Rows, to_numpy
from lista.kernels.cpu import inverse as inv
from lista.kernels.cpu import quick_pursuit, scores, simd, state
from lista.kernels.cpu.arrays import (
    Array,
    copy,
    dot,
    first_of_largest,
    lean,
    scratch,
    subtract_rows,
    whole_vectors,
)
from lista.kernels.cpu.inverse import Inverse
from lista.kernels.cpu.jit import allocating, inlined, kernel, routine
from lista.kernels.cpu.layout import NO_DOUBLES, NO_MASK, NO_SINGLES, atom_arrays, rows_in_a_chunk
from lista.kernels.cpu.matmul import multiply, pack
from lista.kernels.cpu.rows import load_signals
from lista.kernels.cpu.scores import Correlations
from lista.kernels.cpu.simd import LANES32, LANES64, fma, load, store
from lista.kernels.cpu.state import AtomArrays, Block
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.gap import EXACT_FIT, FREE_SLACK
from lista.kernels.unit_atoms import UnitAtoms

BLOCK_ROWS = 48
DEPENDENT = 1e-13  # the share of an atom's squared norm that others leave, under which it is theirs
PROGRESS = np.dtype([("loss", float), *[(name, np.int64) for name in ("terms", "length", "used")]])


class Paths(NamedTuple):
    """For each row in flight, the atoms in the order that it took them, and their `Inverse`."""

    atoms: Array
    codes: Array
    signs: Array
    terms: Array
    weights: Array
    lengths: Array
    progress: Array
    spare: Array  # three vectors, shared by all


@allocating
def _allocate(rows: int, capacity: int) -> Paths:
    width, n_terms = whole_vectors(capacity) + LANES32 + LANES64, 2 * capacity
    vectors, terms = (
        scratch(2 * rows + 3, width, np.float64),
        scratch(rows * n_terms, width, np.float64),
    )
    return Paths(
        np.empty((rows, capacity), np.int64),
        vectors[:rows],
        vectors[rows : 2 * rows],
        terms.reshape(rows, n_terms, width),
        np.empty((rows, n_terms + 4)),
        np.empty((rows, n_terms), np.int64),
        np.empty(rows, PROGRESS),
        vectors[2 * rows :],
    )


@inlined
def _best(line: Array, boosts: Array, floor: float) -> int:
    """The atom that leans most; `boosts`, if any, are the inverse norms under a mask."""
    largest, positions, here = (
        simd.splat(boosts, 0),
        simd.splat(boosts, 0),
        simd.lane_numbers(boosts),
    )
    for j in range(0, len(line), LANES64):
        value = lean(simd.load_doubles(line, j), floor)
        if len(boosts):
            value = value * load(boosts, j)
        positions = simd.where_greater(value, largest, here, positions)
        largest, here = simd.maximum(value, largest), here + LANES64
    return first_of_largest(largest, positions)[0]


@routine
def _take(paths: Paths, slot: int, atom: int, correlation: float, own: float, floor: float) -> bool:
    """Refit with one more atom, whose Gram entries are in spare[0], and `own`, if it can."""
    now, codes, (column, fit, spare) = (
        paths.progress[slot],
        paths.codes[slot],
        (paths.spare[0], paths.spare[1], paths.spare[2]),
    )
    inverse = Inverse(
        paths.terms[slot], paths.weights[slot], paths.lengths[slot], paths.signs[slot]
    )
    place, length = now.length, now.length + 1
    for i in range(place, place + 1 + (-length) % LANES64):
        codes[i] = inverse.signs[i] = column[i] = 0.0
    inv.apply(inverse, now.terms, length, column, fit)
    curvature = own - dot(fit, column, length)
    if not curvature > DEPENDENT * own:
        return False
    paths.atoms[slot, place], now.length = atom, length
    while True:
        step, blocker = correlation / curvature, -1
        for i in range(place if floor == 0 else 0):
            if fit[i] > 0 and codes[i] < step * fit[i]:
                step, blocker = codes[i] / fit[i], i
        for i in range(0, length, LANES64):
            store(codes, i, simd.maximum(fma(load(fit, i), -step, load(codes, i)), floor))
        codes[place] += step
        now.loss -= step * (2 * correlation - step * curvature)
        if blocker < 0:
            inv.admit(inverse, now.terms, length, place, fit, curvature)
            inverse.signs[place], now.terms, now.used = 1.0, now.terms + 1, now.used + 1
            return True
        correlation -= step * curvature
        curvature += inv.release(inverse, now.terms, length, np.int64(blocker), fit, spare)
        codes[blocker], now.terms, now.used = 0.0, now.terms + 1, now.used - 1


@inlined
def _goes_on(paths: Paths, slot: int, bound: float, most: int) -> bool:
    now = paths.progress[slot]
    return now.loss > bound and now.used < most and now.length < paths.atoms.shape[1]


@inlined
def _start(paths: Paths, slot: int, block: Block, row: int) -> None:
    now, facts = paths.progress[slot], block.facts[row]
    now.loss, now.terms, now.length, now.used = facts.norm * facts.norm, 0, 0, 0
    facts.lowest = max(facts.radius, EXACT_FIT * facts.norm) ** 2


@routine
def _end(
    atoms: AtomArrays,
    paths: Paths,
    slot: int,
    block: Block,
    row: int,
    singles: Array,
    doubles: Array,
) -> bool:
    """Write the row's code; say whether its residual is within its radius."""
    for i in range(paths.progress[slot].length):
        atom = paths.atoms[slot, i]
        value = paths.codes[slot, i] * (block.facts[row].scale * atoms.units[atom])
        if len(singles):
            singles[row, atom] = value
        else:
            doubles[row, atom] = value
    return paths.progress[slot].loss <= block.facts[row].lowest


@routine
def _by_gram(
    atoms: AtomArrays, block: Block, row: int, paths: Paths, line: Array, floor: float, most: int
) -> None:
    slot, facts, chosen = np.int64(0), block.facts[row], paths.atoms[0]
    while _goes_on(paths, slot, facts.lowest, most):
        length = paths.progress[0].length
        copy(line, block.targets[row], len(line))
        subtract_rows(line, len(line), atoms.gram, chosen, paths.codes[0], length)
        atom = _best(line, line[:0], floor)
        if not abs(max(line[atom], floor)) > FREE_SLACK * facts.norm:
            return
        for i in range(length):
            paths.spare[0, i] = atoms.gram[atom, chosen[i]]
        if not _take(paths, slot, atom, line[atom], atoms.gram[atom, atom], floor):
            return


@routine
def _by_products(
    atoms: AtomArrays,
    block: Block,
    rows: Array,
    paths: Paths,
    room: Correlations,
    boosts: Array,
    floor: float,
    most: int,
) -> int:
    """One step of the `rows`; those that may go on move to the front, and are counted."""
    width, masked, n_pending = atoms.unit.shape[1], len(block.observed) > 0, 0
    for i in range(len(rows)):
        row, residual = rows[i], room.vectors[i]
        copy(residual, block.signals[row], width)
        subtract_rows(
            residual,
            width,
            atoms.unit,
            paths.atoms[row],
            paths.codes[row],
            paths.progress[row].length,
        )
        for f in range(0, width if masked else 0, LANES64):
            store(residual, f, load(residual, f) * load(block.observed, (row, f)))
    scores.correlate(atoms, room, len(rows))
    for i in range(len(rows)):
        row, visible = rows[i], room.vectors[i]
        boost = boosts[row] if masked else visible[:0]
        atom = (
            _best(room.exact[i], boost, floor)
            if len(room.exact)
            else _best(room.rough[i], boost, floor)
        )
        correlation = scores.exactly(atoms, room, i, atom)
        copy(visible, atoms.unit[atom], width)
        for f in range(0, width if masked else 0, LANES64):
            store(visible, f, load(visible, f) * load(block.observed, (row, f)))
        for k in range(paths.progress[row].length):
            paths.spare[0, k] = dot(atoms.unit[paths.atoms[row, k]], visible, width)
        own, facts = dot(visible, visible, width), block.facts[row]
        useful = abs(max(correlation, floor)) > FREE_SLACK * facts.norm * np.sqrt(own)
        if useful and _take(paths, row, atom, correlation, own, floor):
            rows[n_pending], n_pending = row, n_pending + _goes_on(paths, row, facts.lowest, most)
    return n_pending


@kernel
def pursue_rows(
    atom_arrays: tuple[Array, ...],
    squares: Array,
    options: tuple[float, int, int],
    signals: Array,
    mask: Array,
    radii: Array,
    singles: Array,
    doubles: Array,
    within: Array,
    stop: Array,
) -> None:
    """`squares` is pack(unit.T ** 2), for a mask. The codes must come zeroed."""
    atoms, (floor, most, capacity), masked = AtomArrays(*atom_arrays), options, len(mask) > 0
    height, alone = min(BLOCK_ROWS, len(signals)), len(atoms.gram) > 0 and not masked
    block, room = state.allocate(atoms, height, masked, np.int64(0)), scores.allocate(atoms, height)
    paths, pending, n = (
        _allocate(1 if alone else height, capacity),
        np.empty(height, np.int64),
        len(atoms.units),
    )
    boosts = scratch(height * masked, n, np.float64)
    for first in range(0, len(signals), height):
        part = slice(first, first + height)
        count, n_pending = len(signals[part]), 0
        load_signals(block, signals[part], mask[part], radii[part], np.float64(0))
        if alone:
            multiply(block.targets, block.signals, atoms.panels, count, n, np.bool_(False))
        elif masked:
            multiply(boosts, block.observed, squares, count, n, np.bool_(False))
            for row in range(count):
                for atom in range(n):
                    boosts[row, atom] = 1 / np.sqrt(boosts[row, atom] + 1e-300)
        for row in range(0 if alone else count):
            _start(paths, row, block, row)
            pending[n_pending], n_pending = (
                row,
                n_pending + _goes_on(paths, row, block.facts[row].lowest, most),
            )
        while n_pending and not stop[0]:
            n_pending = _by_products(
                atoms, block, pending[:n_pending], paths, room, boosts, floor, most
            )
        for row in range(count):
            if stop[0]:
                return
            if alone:
                _start(paths, np.int64(0), block, row)
                _by_gram(atoms, block, row, paths, room.exact[0], floor, most)
            within[first + row] = _end(
                atoms, paths, 0 if alone else row, block, row, singles[part], doubles[part]
            )


def pursue(
    atoms: UnitAtoms,
    signals: Rows,
    mask: Rows | None,
    radii: Tensor,
    most: int,
    steps: int,
    positive: bool,
    single: bool,
) -> tuple[Tensor, Tensor]:
    arrays, n_rows, bounds = atom_arrays(atoms), len(signals), radii.numpy()
    if mask is not None and "cpu_squares" not in atoms.layouts:
        atoms.layouts["cpu_squares"] = pack(atoms.unit.square().numpy().T, np.float64)
    fixed = (
        arrays,
        atoms.layouts.get("cpu_squares", arrays[1]),
        (0.0 if positive else -np.inf, most, steps),
    )
    codes = np.zeros((n_rows, atoms.n_atoms), np.float32 if single else np.float64)
    within, interrupted, left = np.empty(n_rows, bool), np.zeros(1, bool), np.arange(n_rows)
    if atoms.has_gram and mask is None and not positive:
        verdicts = quick_pursuit.pursue(atoms, signals, bounds, most, codes)
        within, left = (
            verdicts == quick_pursuit.WITHIN,
            np.flatnonzero(verdicts == quick_pursuit.UNSURE),
        )

    def work(part: slice) -> None:
        rows = part if len(left) == n_rows else left[part]
        x = to_numpy(signals[rows], np.float64)
        seen = NO_MASK if mask is None else to_numpy(mask[rows], bool)
        found, met = codes[rows], within[rows]
        outputs = (found, NO_DOUBLES) if single else (NO_SINGLES, found)
        pursue_rows(*fixed, x, seen, to_numpy(bounds[rows], np.float64), *outputs, met, interrupted)
        codes[rows], within[rows] = found, met

    if len(left):
        chunk, brief = rows_in_a_chunk(atoms, len(left), BLOCK_ROWS)
        run_chunks(work, len(left), chunk, None if brief else lambda: interrupted.fill(True))
    return torch.from_numpy(codes), torch.from_numpy(within)
