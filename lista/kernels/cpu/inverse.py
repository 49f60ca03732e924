"""The inverse Gram matrix of a changing set of atoms, as a sum of rank-one terms.

H = sum of weights[i] * outer(terms[i], terms[i]). An atom that enters or leaves appends one term
and rewrites nothing. While atoms only enter, the terms are the inverse Cholesky factor.
"""

from typing import NamedTuple

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, dot, fill
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.matmul import TILE_ROWS, TILE_VECTORS, strip
from lista.kernels.cpu.simd import LANES64, fma, load, store


class Inverse(NamedTuple):
    terms: Array
    weights: Array
    lengths: Array  # of each term, never decreasing
    signs: Array  # of each atom's code; 0 for an atom outside the set


@inlined
def _keep_members(inverse: Inverse, out: Array, length: int) -> None:
    for j in range(0, length, LANES64):
        store(out, j, load(out, j) * simd.absolute(load(inverse.signs, j)))


@inlined
def _four_terms(inverse: Inverse, first: int, count: int) -> tuple[int, int, int, int]:
    """The rows of a group of terms; the last stands in, with no weight, for any missing."""
    last = count - 1
    return min(first + 1, last), min(first + 2, last), min(first + 3, last), first


@inlined
def _add_terms(
    inverse: Inverse, rows: tuple[int, ...], first: int, factors: tuple[float, ...], out: Array
) -> None:
    terms, weights = inverse.terms, inverse.weights
    b, c, d, a = rows
    p, q = factors[3] * weights[first], factors[0] * weights[first + 1]
    r, s = factors[1] * weights[first + 2], factors[2] * weights[first + 3]
    for j in range(0, inverse.lengths[d], LANES64):
        one = fma(load(terms, (a, j)), p, load(terms, (b, j)) * q)
        two = fma(load(terms, (c, j)), r, load(terms, (d, j)) * s)
        store(out, j, load(out, j) + (one + two))


@inlined
def apply(inverse: Inverse, count: int, length: int, vector: Array, out: Array) -> None:
    """out = H @ vector, from the first `count` terms."""
    terms = inverse.terms
    fill(out, length, 0.0)
    for first in range(0, count, 4):
        rows = _four_terms(inverse, first, count)
        p = q = r = s = simd.splat(out, 0)
        for j in range(0, inverse.lengths[rows[2]], LANES64):
            part = load(vector, j)
            p, q = fma(load(terms, (rows[0], j)), part, p), fma(load(terms, (rows[1], j)), part, q)
            r, s = fma(load(terms, (rows[2], j)), part, r), fma(load(terms, (rows[3], j)), part, s)
        factors = simd.lane_sum(p), simd.lane_sum(q), simd.lane_sum(r), simd.lane_sum(s)
        _add_terms(inverse, rows, first, factors, out)
    _keep_members(inverse, out, length)


@inlined
def column(inverse: Inverse, count: int, length: int, atom: int, out: Array) -> None:
    """out = H[atom]."""
    terms = inverse.terms
    fill(out, length, 0.0)
    for first in range(0, count, 4):
        b, c, d, a = rows = _four_terms(inverse, first, count)
        if inverse.lengths[d] > atom:
            factors = terms[b, atom], terms[c, atom], terms[d, atom], terms[a, atom]
            _add_terms(inverse, rows, first, factors, out)
    _keep_members(inverse, out, length)


@inlined
def append(inverse: Inverse, count: int, length: int, term: Array, weight: float) -> None:
    """Add weight * outer(term, term) as term number `count`."""
    row = inverse.terms[count]
    for j in range(0, length, LANES64):
        store(row, j, load(term, j))
    # Terms are read four at a time, to the length of the longest.
    end = (length + LANES64 - 1) // LANES64 * LANES64
    for j in range(end, end + 4, LANES64):
        store(row, j, simd.splat(row, 0))
    inverse.lengths[count], inverse.weights[count] = length, weight
    inverse.weights[count + 1] = inverse.weights[count + 2] = inverse.weights[count + 3] = 0.0


@inlined
def admit(inverse: Inverse, count: int, length: int, atom: int, fit: Array, pivot: float) -> None:
    """Add an atom, given its `fit` by the members and the squared norm left over."""
    fill_in = simd.lane_numbers(fit) - atom % LANES64
    start = atom - atom % LANES64
    store(fit, start, simd.where_greater(simd.absolute(fill_in), 0, load(fit, start), -1))
    append(inverse, count, length, fit, 1 / pivot)


@routine
def release(
    inverse: Inverse, count: int, length: int, atom: int, fit: Array, spare: Array
) -> float:
    """Take an atom out of the set, and out of another's `fit`; return what that leaves unfitted."""
    column(inverse, count, length, atom, spare)
    weight, share = 1 / spare[atom], fit[atom]
    append(inverse, count, length, spare, -weight)
    for i in range(0, length, LANES64):
        store(fit, i, fma(load(spare, i), -share * weight, load(fit, i)))
    inverse.signs[atom] = fit[atom] = 0.0
    return share * share * weight


@inlined
def _add_row(terms: Array, target: int, source: int, factor: float, start: int, end: int) -> None:
    for j in range(start, end, LANES64):
        store(terms, (target, j), fma(load(terms, (source, j)), factor, load(terms, (target, j))))


@inlined
def _eliminate(terms: Array, length: int, first: int, rows: int) -> None:
    """Take all earlier atoms out of `rows` atoms, whose multipliers are after the two factors."""
    factors, width = terms[2 * length :], TILE_VECTORS * LANES64
    for offset, start, end in (
        (np.int64(0), np.int64(0), first),
        (length, first - first % LANES64, length),
    ):
        for left in range(start, end, width):
            vectors, top = (
                (min(width, end - left) + LANES64 - 1) // LANES64,
                0 if offset else left,
            )
            place = left, top, first - top, vectors, offset + top, left
            strip(terms[offset + first :], factors, terms, rows, place, np.bool_(True))


@routine
def build(
    inverse: Inverse, gram: Array, codes: Array, length: int, smallest: float, stop: Array
) -> None:
    """One term for each of the first `length` atoms; one that depends on others loses its code.

    With gram = L @ diag(pivots) @ L.T, the terms are the rows of -inverse(L). They are made a few
    at a time, along with the rows of diag(pivots) @ L.T, which borrow the room after them.
    """
    terms, weights, zero = inverse.terms, inverse.weights, np.int64(0)
    end = (length + LANES64 - 1) // LANES64 * LANES64
    for first in range(0, length, TILE_ROWS):
        rows, start = min(TILE_ROWS, length - first), first - first % LANES64
        for i in range(rows):
            fill(terms[first + i], end + 4, 0.0)
            terms[first + i, first + i] = -1.0
            for j in range(start, end, LANES64):
                store(terms, (length + first + i, j), load(gram, (first + i, j)))
            for j in range(first):
                terms[2 * length + i, j] = -terms[length + j, first + i] * weights[j]
        if first and not stop[0]:
            _eliminate(terms, length, first, rows)
        for atom in range(first, first + rows):
            pivot = terms[length + atom, atom]
            if pivot > smallest * dot(terms[atom], terms[atom], atom + 1):
                weights[atom], inverse.signs[atom] = 1 / pivot, 1.0 if codes[atom] > 0 else -1.0
            else:
                weights[atom] = codes[atom] = 0.0
            inverse.lengths[atom] = atom + 1
            for later in range(atom + 1, first + rows):
                factor = -terms[length + atom, later] * weights[atom]
                _add_row(terms, length + later, length + atom, factor, start, end)
                _add_row(terms, later, atom, factor, zero, atom + 1)
    weights[length] = weights[length + 1] = weights[length + 2] = 0.0
