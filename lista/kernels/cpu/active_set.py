"""The exact lasso on a small working set, by pivoting as `reference.pivot` does.

The basis is the atoms with non-zero codes. Newton's step makes their correlations equal their
thresholds; then the worst violator enters. A code that would cross zero on the way leaves.
"""

from typing import NamedTuple

import numpy as np

from lista.kernels.cpu import inverse as inv
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, argmax, copy, dot, pull, scratch, subtract_rows
from lista.kernels.cpu.inverse import Inverse
from lista.kernels.cpu.jit import allocating, inlined, routine
from lista.kernels.cpu.matmul import TILE_VECTORS
from lista.kernels.cpu.simd import LANES32, LANES64, fma, load, store

ROUNDING = 4e-16
MAX_REFINEMENTS = 2
PANEL = TILE_VECTORS * LANES64
FEATURE_BLOCK = np.int64(128)


class Subproblem(NamedTuple):
    """min z @ gram @ z / 2 - z @ target + thresholds @ |z|, with room to solve it."""

    atoms: Array  # the dictionary row behind each position
    gram: Array  # with a `source`, a row is fetched only once its atom enters
    source: Array  # the dictionary's Gram matrix, or no rows
    ridge: Array  # the dictionary's
    target: Array
    thresholds: Array
    codes: Array
    lift: Array  # each atom's last feature, in a lifted problem
    inverse: Inverse
    positions: Array  # 0, 1, 2, ...
    correlations: Array
    direction: Array
    spare: Array
    left: Array  # room to compute the Gram matrix
    panels: Array


@allocating
def allocate(capacity: int, source: Array, ridge: Array) -> Subproblem:
    """Room for `capacity` atoms, a whole number of vectors."""
    # An odd number of vectors to a row spreads the rows over the cache's sets.
    width, n_terms = capacity + LANES32 + LANES64, 2 * capacity + 16
    matrix = scratch(capacity + n_terms + 8, width, np.float64)
    v = matrix[capacity + n_terms :]
    terms = matrix[capacity : capacity + n_terms]
    inverse = Inverse(terms, np.empty(n_terms + 4), np.empty(n_terms, np.int64), v[0])
    atoms, positions = np.empty(width, np.int64), np.empty(width, np.int64)
    for i in range(width):
        positions[i] = i
    gram = matrix[:capacity]
    n_panels = (capacity + PANEL - 1) // PANEL
    room = scratch(capacity + n_panels * PANEL, FEATURE_BLOCK, np.float64)
    panels = room[capacity:].reshape(n_panels, FEATURE_BLOCK, PANEL)
    vectors = v[1], v[2], v[3], v[7], inverse, positions, v[4], v[5], v[6]
    return Subproblem(atoms, gram, source, ridge, *vectors, room[:capacity], panels)


@inlined
def _update_correlations(sub: Subproblem, size: int, length: int) -> None:
    copy(sub.correlations, sub.target, size)
    subtract_rows(sub.correlations, size, sub.gram, sub.positions, sub.codes, length)


@inlined
def _advance(sub: Subproblem, length: int, limit: float) -> tuple[int, float]:
    """Move against `direction` by up to `limit`; return the blocking atom, or -1, and how far."""
    codes, signs, direction = sub.codes, sub.inverse.signs, sub.direction
    for i in range(0, length, LANES64):
        rate = load(direction, i) * load(signs, i) / (simd.absolute(load(codes, i)) + 1e-200)
        store(sub.spare, i, rate)
    blocker, rate = argmax(sub.spare, length)
    blocker, step = (blocker, 1 / rate) if rate > 0 and rate * limit > 1 else (-1, limit)
    if step < np.inf:
        for i in range(0, length, LANES64):
            moved = fma(load(direction, i), -step, load(codes, i))
            store(codes, i, simd.where_greater(0, moved * load(signs, i), 0, moved))
    return blocker, step


@routine
def aim(sub: Subproblem, count: int, length: int) -> None:
    """direction = H @ spare."""
    inv.apply(sub.inverse, count, length, sub.spare, sub.direction)


@inlined
def _imbalance(sub: Subproblem, length: int, slack: float, noise: float) -> bool:
    """Put thresholds less correlations of the basis in `spare`; say whether they matter."""
    worst = simd.splat(sub.spare, -1)
    for i in range(0, length, LANES64):
        sign, threshold = load(sub.inverse.signs, i), load(sub.thresholds, i)
        error = sign * threshold - load(sub.correlations, i)
        error = simd.where_greater(simd.absolute(sign), 0, error, 0)
        store(sub.spare, i, error)
        worst = simd.maximum(simd.absolute(error) - fma(threshold, slack, noise), worst)
    return simd.lane_max(worst) > 0


@inlined
def _worst_violator(sub: Subproblem, size: int, floor: float, slack: float) -> tuple[int, float]:
    for i in range(0, size, LANES64):
        excess = fma(load(sub.thresholds, i), -1 - slack, pull(load(sub.correlations, i), floor))
        inside = simd.absolute(load(sub.inverse.signs, i))
        store(sub.spare, i, simd.where_greater(inside, 0, 0, excess))
    return argmax(sub.spare, size)


@routine
def fetch_row(sub: Subproblem, size: int, i: int) -> None:
    source, target, chosen = sub.source[sub.atoms[i]], sub.gram[i], sub.atoms
    store(target, (size - 1) // LANES64 * LANES64, simd.splat(target, 0))
    for j in range(np.uint64(size)):
        target[j] = source[np.uint64(chosen[j])]
    target[i] += sub.ridge[chosen[i]]


@routine
def _bring_forward(sub: Subproblem, size: int, a: int, b: int) -> None:
    """Put the newcomer at `a` right after the `b` atoms that have been in the basis."""
    gram, whole = sub.gram, not len(sub.source)
    for i in range(0, size if whole else 0, LANES64):
        first, second = load(gram, (a, i)), load(gram, (b, i))
        store(gram, (a, i), second)
        store(gram, (b, i), first)
    for i in range(size if whole else b):
        gram[i, a], gram[i, b] = gram[i, b], gram[i, a]
    for vector in (sub.target, sub.thresholds, sub.correlations, sub.lift):
        vector[a], vector[b] = vector[b], vector[a]
    sub.atoms[a], sub.atoms[b] = sub.atoms[b], sub.atoms[a]
    if not whole:
        fetch_row(sub, size, b)


@routine
def pivot(
    sub: Subproblem,
    size: int,
    count: int,
    length: int,
    floor: float,
    slack: float,
    budget: int,
    stop: Array,
) -> tuple[int, int]:
    """Solve over `size` atoms, until no correlation is off by over `slack` of its threshold.

    The inverse has `count` terms that span the first `length` atoms; both come back, grown by the
    atoms that entered or left. It gives up, at a better point, when `count` reaches `budget`.
    """
    inverse, codes = sub.inverse, sub.codes
    refinements, entering = 0, False
    while count < budget and not stop[0]:
        _update_correlations(sub, size, length)
        noise = ROUNDING * (1 + abs(dot(codes, inverse.signs, length)))
        atom, excess = _worst_violator(sub, size, floor, slack)
        if not entering or not excess > noise:
            if refinements > MAX_REFINEMENTS:
                break
            if _imbalance(sub, length, slack, noise):
                aim(sub, count, length)
                remaining = 1.0
                while count < budget:
                    blocker, step = _advance(sub, length, remaining)
                    if blocker < 0:
                        break
                    inv.release(sub.inverse, count, length, blocker, sub.direction, sub.spare)
                    codes[blocker], remaining, count = 0.0, remaining - step, count + 1
            elif entering:
                break
            refinements, entering = refinements + 1, True
            continue

        if atom >= length:
            _bring_forward(sub, size, atom, length)
            atom, length = length, length + 1
        sign = 1.0 if sub.correlations[atom] > 0 else -1.0
        excess = abs(sub.correlations[atom]) - sub.thresholds[atom]
        for i in range(0, length, LANES64):
            members = simd.absolute(load(inverse.signs, i))
            store(sub.spare, i, load(sub.gram, (atom, i)) * members * sign)
        aim(sub, count, length)
        curvature = sub.gram[atom, atom] - dot(sub.direction, sub.spare, length)
        while count < budget:
            independent = curvature > ROUNDING * (1 + dot(sub.direction, sub.direction, length))
            blocker, step = _advance(sub, length, excess / curvature if independent else np.inf)
            if not step < np.inf:  # only rounding can make the objective look unbounded
                return count, length
            codes[atom] += sign * step
            if blocker < 0:
                for i in range(0, length, LANES64):
                    store(sub.direction, i, load(sub.direction, i) * sign)
                inv.admit(inverse, count, length, atom, sub.direction, curvature)
                inverse.signs[atom], count = sign, count + 1
                break
            excess -= step * curvature
            curvature += inv.release(sub.inverse, count, length, blocker, sub.direction, sub.spare)
            codes[blocker], count = 0.0, count + 1
    return count, length


@routine
def round_to_single(sub: Subproblem, count: int, length: int, units: Array, scale: float) -> None:
    """Make codes * scale * units exact in float32, and keep the correlations all but unmoved.

    Largest first, each rounding error is absorbed by the smaller codes, whose grid is finer.
    """
    for _ in range(length):
        for i in range(0, length, LANES64):
            store(sub.spare, i, load(sub.codes, i) * load(sub.inverse.signs, i))
        atom, magnitude = argmax(sub.spare, length)
        if not magnitude > 0:
            break
        unit = scale * units[sub.atoms[atom]]
        error = np.float32(sub.codes[atom] * unit) / unit - sub.codes[atom]
        inv.release(sub.inverse, count, length, atom, sub.direction, sub.spare)
        count += 1
        for i in range(0, length, LANES64):
            moved = fma(load(sub.spare, i), error / sub.spare[atom], load(sub.codes, i))
            store(sub.codes, i, simd.where_greater(0, moved * load(sub.inverse.signs, i), 0, moved))
