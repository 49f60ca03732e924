"""Signed matching pursuit in the signals' own precision, for a dictionary with a Gram matrix.

Each step adds one orthonormal direction, held as its correlations with all atoms, and takes it out
of the residual's correlations. A row on which that would lose digits is left to `pursuit`.
"""

from typing import Any

import numpy as np

from lista._core.conversion import Rows, to_numpy
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import (
    Array,
    aligned_zeros,
    fill,
    first_of_largest,
    lanes,
    scratch,
    whole_vectors,
)
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.layout import atom_arrays, rows_in_a_chunk
from lista.kernels.cpu.matmul import multiply, pack
from lista.kernels.cpu.simd import fma, load, load_part, store
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.unit_atoms import UnitAtoms

BLOCK_ROWS, STRIP = 48, 4  # a strip is in vectors
TOGETHER_BYTES = 2**15  # rows take turns, to fill each other's latencies, while they fit in this
SAFE = (
    2000  # times the rounding: smaller pivots, and shares of the signal's energy, are not trusted
)
OUTSIDE, WITHIN, UNSURE, GOING = range(4)
ROW = np.dtype(
    [
        *((name, float) for name in ("energy", "loss", "bound")),
        ("atom", np.int64),
        ("count", np.int64),
    ]
)


@inlined
def _update(
    line: Array, directions: Array, step: int, j: int, new: Any, share: float, best: Any
) -> Any:
    store(directions, (step, j), new)
    left = fma(new, -share, load(line, j))
    store(line, j, left)
    size, here = simd.absolute(left), simd.lane_numbers(line) + j
    return simd.maximum(size, best[0]), simd.where_greater(size, best[0], here, best[1])


@inlined
def _add_direction(
    gram: Array, line: Array, directions: Array, fit: Array, step: int, scale: float, share: float
) -> int:
    """`gram` is the new atom's row, `fit` its parts along the old directions. Gives the next."""
    one = two = simd.splat(line, 0), simd.splat(line, 0)
    v = lanes(line)
    for j in range(0, len(line), STRIP * v):
        a, b, c, d = load(gram, j), load(gram, j + v), load(gram, j + 2 * v), load(gram, j + 3 * v)
        for i in range(step):
            part = simd.splat(line, -fit[np.uint64(i)])
            a, b = (
                fma(load(directions, (i, j)), part, a),
                fma(load(directions, (i, j + v)), part, b),
            )
            c = fma(load(directions, (i, j + 2 * v)), part, c)
            d = fma(load(directions, (i, j + 3 * v)), part, d)
        one = _update(line, directions, step, j, a * scale, share, one)
        two = _update(line, directions, step, j + v, b * scale, share, two)
        one = _update(line, directions, step, j + 2 * v, c * scale, share, one)
        two = _update(line, directions, step, j + 3 * v, d * scale, share, two)
    places = simd.where_greater(two[0], one[0], two[1], one[1])
    return first_of_largest(simd.maximum(two[0], one[0]), places)[0]


@inlined
def _verdict(now: Any, most: int, safe: float) -> int:
    if abs(now.loss - now.bound) < safe / 100 * now.energy and now.bound:
        return UNSURE
    if now.loss <= now.bound and now.bound:
        return WITHIN
    if now.loss < safe * now.energy:  # an exact fit, perhaps
        return UNSURE if now.count < most or now.bound else OUTSIDE
    return GOING if now.count < most else OUTSIDE


@routine
def _pursue(
    gram: Array, lines: Array, state: tuple[Array, ...], most: int, safe: float, verdicts: Array
) -> None:
    """A row's factor is Cholesky's, with 1 / the diagonal, and the signal's shares last."""
    rows, directions, factors, chosen = state
    for step in range(most):
        going = False
        for row in range(len(lines)):
            if verdicts[row] != GOING:
                continue
            now, fit, pivot = rows[row], factors[row, step], np.float32(1)
            atom = chosen[row, step] = now.atom
            for i in range(np.uint64(step)):
                fit[i] = part = directions[row, i, np.uint64(atom)]
                pivot -= part * part
            scale = fit[step] = 1 / np.sqrt(pivot)
            share = factors[row, most, step] = lines[row, atom] * scale
            now.loss, now.count = now.loss - share * share, step + 1
            sure = pivot > safe and share * share > safe * safe * now.energy
            verdicts[row] = _verdict(now, most, safe) if sure else UNSURE
            if verdicts[row] == GOING:
                going = True
                now.atom = _add_direction(
                    gram[atom], lines[row], directions[row], fit, step, scale, share
                )
        if not going:
            return


@routine
def _begin(signal: Array, line: Array, now: Any, radius: float) -> None:
    energy, largest, places = simd.splat(line, 0), simd.splat(line, 0), simd.splat(line, 0)
    for f in range(0, len(signal), lanes(line)):
        part = load_part(signal, f, len(signal) - f)
        energy = fma(part, part, energy)
    for j in range(0, len(line), lanes(line)):
        size = simd.absolute(load(line, j))
        places = simd.where_greater(size, largest, simd.lane_numbers(line) + j, places)
        largest = simd.maximum(size, largest)
    now.energy = now.loss = simd.lane_sum(energy)
    now.atom, now.count, now.bound = first_of_largest(largest, places)[0], 0, radius * radius


@routine
def _end(factor: Array, chosen: Array, count: int, units: Array, codes: Array) -> None:
    shares = factor[-1]
    for k in range(count - 1, -1, -1):
        value = shares[k] * factor[k, k]
        codes[chosen[k]] = value * units[chosen[k]]
        for i in range(0, k, lanes(shares)):
            store(shares, i, fma(load(factor, (k, i)), -value, load(shares, i)))


@kernel
def pursue_quickly(
    arrays: tuple[Array, ...],
    most: int,
    safe: float,
    signals: Array,
    radii: Array,
    codes: Array,
    verdicts: Array,
) -> None:
    (panels, gram, units), width = arrays, arrays[1].shape[1]
    group = max(1, min(4, TOGETHER_BYTES // (most * width * gram.itemsize)))
    lines = scratch(BLOCK_ROWS + group * most, width, gram.dtype)
    directions, side = lines[BLOCK_ROWS:].reshape(group, most, width), whole_vectors(most)
    factors = scratch(group * (most + 1), side, gram.dtype)
    fill(factors.reshape(-1), factors.size, 0.0)
    rows, chosen = np.empty(group, ROW), np.empty((group, most), np.int64)
    state = rows, directions, factors.reshape(group, most + 1, side), chosen
    for first in range(0, len(signals), BLOCK_ROWS):
        height = min(BLOCK_ROWS, len(signals) - first)
        multiply(lines, signals[first:], panels, height, width, np.bool_(False))
        for start in range(0, height, group):
            count, place = min(group, height - start), first + start
            for i in range(count):
                _begin(signals[place + i], lines[start + i], rows[i], radii[place + i])
                usual = 1e-24 < rows[i].energy < 1e24
                verdicts[place + i] = _verdict(rows[i], most, safe) if usual else UNSURE
            _pursue(gram, lines[start : start + count], state, most, safe, verdicts[place:])
            for i in range(count):
                if verdicts[place + i] != UNSURE:
                    _end(state[2][i], chosen[i], rows[i].count, units, codes[place + i])


def pursue(atoms: UnitAtoms, signals: Rows, radii: Array, most: int, codes: Array) -> Array:
    """Fill the zeroed `codes`, and return each row's verdict. An UNSURE row is left as it was."""
    if (key := f"cpu_pursuit_{codes.dtype}") not in atoms.layouts:
        unit, _, _, units, _, gram, _ = atom_arrays(atoms)
        n_atoms, strip = len(unit), STRIP * simd.VECTOR_BYTES // codes.itemsize
        wide = aligned_zeros((n_atoms, -(-n_atoms // strip) * strip), codes.dtype)
        wide[:, :n_atoms] = gram[:, :n_atoms]
        columns = np.zeros((wide.shape[1], atoms.n_features), codes.dtype)
        columns[:n_atoms] = unit[:, : atoms.n_features]
        atoms.layouts[key] = pack(columns.T, codes.dtype), wide, units
    fixed = atoms.layouts[key], most, SAFE * float(np.finfo(codes.dtype).eps)
    verdicts = np.empty(len(signals), np.int8)

    def work(rows: slice) -> None:
        x, bounds = to_numpy(signals[rows], codes.dtype), to_numpy(radii[rows], np.float64)
        pursue_quickly(*fixed, x, bounds, codes[rows], verdicts[rows])

    chunk = min(
        rows_in_a_chunk(atoms, len(signals), BLOCK_ROWS)[0], 1 + 2**32 // (most**2 * atoms.n_atoms)
    )
    run_chunks(work, len(signals), chunk)
    return verdicts
