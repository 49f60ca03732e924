"""Choose a row's working set, its support and the likeliest newcomers, and pose the lasso on it."""

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.active_set import FEATURE_BLOCK, PANEL, Subproblem, fetch_row
from lista.kernels.cpu.arrays import Array, dot, fill, whole_vectors
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.simd import LANES32, LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block
from lista.kernels.warm_start import working_set_size

REACH = 0.25  # how far under its threshold a newcomer may be, in typical thresholds

_working_set_size = inlined(working_set_size)


@inlined
def _count_above(scores: Array, bar: float) -> int:
    count = 0
    for i in range(0, len(scores), LANES32):
        count += simd.count_bits(simd.greater_bits(load(scores, i), bar))
    return count


@routine
def _collect(scores: Array, low: float, high: float, out: Array, size: int, limit: int) -> int:
    for i in range(0, len(scores), LANES32):
        part = load(scores, i)
        bits = simd.greater_bits(part, low) & ~simd.greater_bits(part, high)
        while bits and size < limit:
            out[size] = i + simd.lowest_bit(bits)
            size, bits = size + 1, bits & (bits - 1)
    return size


@routine
def _add_newcomers(scores: Array, low: float, out: Array, size: int, limit: int) -> int:
    """Fill `out` up to about `limit` with the best scores above `low`, found by bisection."""
    top = simd.splat(scores, low)
    for i in range(0, len(scores), LANES32):
        top = simd.maximum(load(scores, i), top)
    room, high = limit - size, np.float64(simd.lane_max(top))
    if _count_above(scores, low) <= room:
        return _collect(scores, low, np.inf, out, size, limit)
    for _ in range(40):
        middle = (low + high) / 2
        count = _count_above(scores, middle)
        if count > room:
            low = middle
        elif 4 * count < 3 * room:
            high = middle
        else:
            return _collect(scores, middle, np.inf, out, size, limit)
    size = _collect(scores, high, np.inf, out, size, limit)
    return _collect(scores, low, high, out, size, limit)  # ties


@inlined
def _sort_by_magnitude(support: Array, values: Array, count: int) -> None:
    for i in range(1, count):
        atom, value, j = support[i], values[i], i
        while j > 0 and abs(values[j - 1]) < abs(value):
            support[j], values[j], j = support[j - 1], values[j - 1], j - 1
        support[j], values[j] = atom, value


@routine
def _compute_gram(atoms: AtomArrays, block: Block, row: int, sub: Subproblem, size: int) -> None:
    width, masked = atoms.unit.shape[1], len(block.observed) > 0
    for start in range(0, width, FEATURE_BLOCK):
        span = min(FEATURE_BLOCK, width - start)
        for i in range((size + LANES64 - 1) // LANES64 * LANES64):
            atom, line = atoms.unit[sub.atoms[min(i, size - 1)], start:], sub.left[i]
            for f in range(0, FEATURE_BLOCK, LANES64):
                part = load(atom, f) if f < span and i < size else simd.splat(atom, 0)
                if masked and f < span:
                    part = part * load(block.observed, (row, start + f))
                store(line, f, part)
            panel, lane = sub.panels[i // PANEL], i % PANEL
            for f in range(FEATURE_BLOCK):
                panel[f, lane] = line[f]
        multiply(sub.gram, sub.left, sub.panels, size, size, start > 0)
    for i in range(size):
        sub.gram[i, i] += atoms.ridge[sub.atoms[i]]


@inlined
def fill_gram(
    atoms: AtomArrays, block: Block, row: int, sub: Subproblem, size: int, count: int
) -> None:
    """The Gram matrix of `size` atoms, or at least its first `count` rows."""
    for i in range(count if len(sub.source) else 0):
        fetch_row(sub, size, i)
    if not len(sub.source):
        _compute_gram(atoms, block, row, sub, size)


@routine
def plan(atoms: AtomArrays, block: Block, rows: Array, guessed: bool) -> int:
    """Trim each support to what can be independent, and set and return the largest limit."""
    n_features, largest = atoms.panels.shape[1], 0
    for row in rows:
        count, scores = block.counts[row], block.scores[row]
        if guessed and atoms.ridge[0] == 0 and 8 * count > 7 * n_features:
            _sort_by_magnitude(block.support[row], block.values[row], count)
            count = block.counts[row] = min(count, n_features)
        for k in range(count):
            scores[block.support[row, k]] = -np.inf
        limit = min(_working_set_size(count, _count_above(scores, 0.0)), len(atoms.unit))
        block.facts[row].limit, largest = limit, max(largest, limit)
    return largest


@inlined
def pose(atoms: AtomArrays, block: Block, row: int, sub: Subproblem, lifted: bool) -> int:
    """Fill `sub` for a planned row; return how many atoms it has."""
    count, level, limit = block.counts[row], block.facts[row].level, block.facts[row].limit
    for i in range(count):
        sub.atoms[i] = block.support[row, i]
    size = _add_newcomers(block.scores[row], -REACH * level, sub.atoms, count, limit)
    fill_gram(atoms, block, row, sub, size, count)
    for vector in sub.codes, sub.target, sub.lift, sub.inverse.signs:
        fill(vector, whole_vectors(size), 0.0)
    fill(sub.thresholds, whole_vectors(size), 1.0)
    signal, weights, last = (
        block.signals[row],
        block.weights[block.facts[row].weights],
        atoms.panels.shape[1] - 1,
    )
    height = atoms.unit[0, last] / atoms.units[0]
    for i in range(size):
        atom = sub.atoms[i]
        sub.thresholds[i] = level * weights[atom]
        if lifted:
            sub.lift[i] = height * atoms.units[atom]
        if len(atoms.gram):
            sub.target[i] = block.targets[row, atom]
        else:
            sub.target[i] = dot(atoms.unit[atom], signal, len(signal))
    for i in range(count):
        sub.codes[i] = block.values[row, i]
    return size
