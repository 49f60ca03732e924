"""The lasso on a few atoms: try every pattern of signs, on a vector of rows at a time.

A signal is read once, for its norm and its correlations. The certificate is then taken from those,
the atoms' Gram matrix and the code. A row that it does not pass is left to the teacher.
"""

import itertools
from typing import Any

import numpy as np

from lista._core.conversion import Rows, to_numpy
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, fill, pad, pull, scratch
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.simd import LANES64, fma, load, load_doubles, store
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.gap import FREE_SLACK, LEAST_OBJECTIVE, objective_and_gap
from lista.kernels.unit_atoms import UnitAtoms

BLOCK_ROWS = 256
CHUNK_ENTRIES = 2**18
DEPENDENT = 1e-10  # an eigenvalue of some unit atoms' Gram matrix under which they are not tried

_objective_and_gap = inlined(objective_and_gap)


def _tables(atoms: UnitAtoms, positive: bool) -> tuple[Array, ...]:
    """Unit atoms, 1 / norms, the Gram matrix, and each pattern's signs and inverse Gram matrix."""
    if (key := f"cpu_patterns_{positive}") not in atoms.layouts:
        unit, choices = atoms.unit.numpy(), (0.0, 1.0) if positive else (0.0, 1.0, -1.0)
        gram = (unit[:, None] * unit).sum(-1) + np.diag(atoms.ridge.numpy())
        signs = np.array(list(itertools.product(choices, repeat=len(unit))))
        inside = (signs != 0)[:, None] & (signs != 0)[:, :, None]
        blocks = np.where(inside, gram, np.eye(len(unit)))
        usable = np.linalg.eigvalsh(blocks)[:, 0] > DEPENDENT
        inverses, units = np.linalg.inv(blocks[usable]) * inside[usable], 1 / atoms.norms.numpy()
        atoms.layouts[key] = pad(unit, np.float64), units, gram, signs[usable], inverses
    return atoms.layouts[key]


@routine
def _correlate(unit: Array, signals: Array, targets: Array) -> None:
    """targets[atom, row], and in the last line each row's squared norm."""
    n_features, n_atoms = signals.shape[1], len(unit)
    whole = n_features - n_features % LANES64
    for row in range(len(signals)):
        for atom in range(n_atoms + 1):
            total = 0.0
            if whole:
                a = b = simd.splat(unit, 0)
                for f in range(0, whole, LANES64):
                    x = load_doubles(signals, (row, f))
                    a, b = b, fma(load(unit, (atom, f)) if atom < n_atoms else x, x, a)
                total = simd.lane_sum(a + b)
            for f in range(whole, n_features):
                value = np.float64(signals[row, f])
                total += (unit[atom, f] if atom < n_atoms else value) * value
            targets[atom, row] = total


@routine
def _search(tables: tuple[Array, ...], lines: tuple[Array, ...], count: int) -> None:
    """Write the codes of the pattern that keeps its signs and lowers the objective most."""
    (_, _, _, signs, inverses), (targets, bars, codes, trial) = tables, lines
    n_atoms = signs.shape[1]
    for j in range(0, count, LANES64):
        best = simd.splat(codes, 0)
        for atom in range(n_atoms):
            store(codes, (atom, j), best)
        for p in range(1, len(signs)):
            gain = worst = simd.splat(codes, 0)
            for atom in range(n_atoms):
                z = simd.splat(codes, 0)
                if signs[p, atom]:
                    for other in range(n_atoms):
                        drive = fma(
                            load(bars, (other, j)), -signs[p, other], load(targets, (other, j))
                        )
                        z = fma(drive, inverses[p, atom, other], z)
                    drive = fma(load(bars, (atom, j)), -signs[p, atom], load(targets, (atom, j)))
                    gain, worst = fma(z, drive, gain), simd.minimum(z * signs[p, atom], worst)
                store(trial, (atom, 0), z)
            gain = simd.where_greater(0, worst, 0, gain)
            for atom in range(n_atoms):
                kept = simd.where_greater(
                    gain, best, load(trial, (atom, 0)), load(codes, (atom, j))
                )
                store(codes, (atom, j), kept)
            best = simd.maximum(gain, best)


@inlined
def _certify(
    gram: Array, targets: Array, bars: Array, codes: Array, j: int, floor: float, slack: Any
) -> tuple[Any, Any]:
    """The objectives and gaps of a vector of rows."""
    loss, ratio = load(targets, (len(gram), j)), simd.splat(codes, 1)
    penalty = alignment = simd.splat(codes, 0)
    for atom in range(len(gram)):
        target, z, bar = load(targets, (atom, j)), load(codes, (atom, j)), load(bars, (atom, j))
        found = target
        for other in range(len(gram)):
            found = fma(load(codes, (other, j)), -gram[atom, other], found)
        loss, alignment = loss - z * (target + found), fma(z, found, alignment)
        penalty = fma(simd.absolute(z), bar, penalty)
        ratio = simd.maximum(pull(found, floor) / simd.where_greater(bar, 0, bar, slack), ratio)
    return _objective_and_gap(loss, penalty, alignment, 1 / ratio)


@kernel
def solve_few(
    tables: tuple[Array, ...],
    floor: float,
    signals: Array,
    alphas: Array,
    weights: Array,
    out: Array,
    gaps: Array,
) -> None:
    """`out` has the signals' type; `alphas` may have one entry for all rows."""
    (unit, units, gram, _, _), n, free = tables, len(tables[0]), False
    room = scratch(5 * n + 3, np.int64(BLOCK_ROWS), np.float64)
    fill(room.reshape(-1), room.size, 0.0)
    bars, codes, rounded, trial = (
        room[:n],
        room[n : 2 * n],
        room[2 * n : 3 * n],
        room[3 * n : 4 * n],
    )
    norms, found, targets = room[4 * n], room[4 * n + 1], room[4 * n + 2 :]
    for weight in weights:
        free |= weight == 0
    for first in range(0, len(signals), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(signals) - first)
        _correlate(unit, signals[first : first + count], targets)
        for atom in range(n):
            for row in range(count):
                bars[atom, row] = (
                    alphas[min(first + row, len(alphas) - 1)] * weights[atom] * units[atom]
                )
        _search(tables, (targets, bars, codes, trial), count)
        for atom in range(n):
            for row in range(count):
                out[first + row, atom] = codes[atom, row] * units[atom]
                rounded[atom, row] = out[first + row, atom] * (1 / units[atom])
        for row in range(count):
            norms[row] = np.sqrt(targets[n, row])
        for j in range(0, count, LANES64):
            square, slack = load(targets, (n, j)), load(norms, j) * FREE_SLACK
            objective, gap = _certify(gram, targets, bars, rounded, j, floor, slack)
            if free:  # the dual point is that of the code before rounding
                exact, gap = _certify(gram, targets, bars, codes, j, floor, slack)
                gap = simd.minimum(
                    simd.absolute(simd.absolute(gap) + objective - exact), simd.absolute(objective)
                )
                objective = simd.maximum(square * (LEAST_OBJECTIVE / 2), objective)
            # Under this, the squares that made the objective may have lost its digits.
            doubt = simd.maximum(square * (LEAST_OBJECTIVE / 4), 1e-250)
            for atom in range(n):
                code = load(codes, (atom, j))
                doubt = simd.maximum(code * code * (LEAST_OBJECTIVE / 100), doubt)
            store(
                found,
                j,
                simd.where_greater(objective, doubt, simd.absolute(gap) / objective, np.nan),
            )
        for row in range(count):
            gaps[first + row] = found[row]


def solve(
    atoms: UnitAtoms, signals: Rows, alphas: Array, weights: Array, positive: bool, single: bool
) -> tuple[Array, Array]:
    """Codes, and relative gaps that are NaN where it cannot tell."""
    tables, floor = _tables(atoms, positive), 0.0 if positive else -np.inf
    codes = np.empty((len(signals), atoms.n_atoms), np.float32 if single else np.float64)
    gaps = np.empty(len(signals))

    def work(rows: slice) -> None:
        x, levels = (
            to_numpy(signals[rows], codes.dtype),
            alphas[rows] if len(alphas) > 1 else alphas,
        )
        solve_few(tables, floor, x, levels, weights, codes[rows], gaps[rows])

    run_chunks(work, len(signals), max(16, CHUNK_ENTRIES // max(8, atoms.n_features)))
    return codes, gaps
