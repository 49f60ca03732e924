"""Correlate rows with every atom, and compare each correlation with its threshold.

A dictionary too large for a Gram matrix is correlated in float32. That product's error has a
bound, and the few correlations within the bound of their thresholds are taken again in float64.
"""

from typing import NamedTuple

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, copy, dot, lean, scratch
from lista.kernels.cpu.jit import allocating, inlined, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.simd import LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block

UNIT_ROUNDOFF = 2.0**-24


class Correlations(NamedTuple):
    vectors: Array
    exact: Array  # vectors @ unit.T, where there is a Gram matrix
    singles: Array  # the vectors in float32
    rough: Array  # and their product, where there is none


@allocating
def allocate(atoms: AtomArrays, rows: int) -> Correlations:
    n, m = len(atoms.units), atoms.unit.shape[1]
    exact, rough = (rows, 0) if len(atoms.gram) else (0, rows)
    doubles = scratch(rows, m, np.float64), scratch(exact, n, np.float64)
    return Correlations(*doubles, scratch(rough, m, np.float32), scratch(rough, n, np.float32))


@routine
def correlate(atoms: AtomArrays, room: Correlations, count: int) -> None:
    if len(room.exact):
        multiply(room.exact, room.vectors, atoms.panels, count, len(atoms.units), np.bool_(False))
        return
    for i in range(count):
        copy(room.singles[i], room.vectors[i], room.vectors.shape[1])
    multiply(room.rough, room.singles, atoms.singles, count, len(atoms.units), np.bool_(False))


@inlined
def exactly(atoms: AtomArrays, room: Correlations, i: int, atom: int) -> float:
    if len(room.exact):
        return room.exact[i, atom]
    return dot(atoms.unit[atom], room.vectors[i], room.vectors.shape[1])


@routine
def score(
    atoms: AtomArrays,
    floor: float,
    block: Block,
    row: int,
    room: Correlations,
    i: int,
    slack: float,
) -> float:
    """Write each atom's pull less its threshold; return at least the largest ratio of the two.

    `slack` stands in for a threshold of zero in that ratio. A NaN correlation is passed over.
    """
    weights, level, scores = (
        block.weights[block.facts[row].weights],
        block.facts[row].level,
        block.scores[row],
    )
    ratios, ratio, error, rough = simd.splat(weights, 0), 0.0, 0.0, not len(room.exact)
    if rough:
        vector = room.vectors[i]
        error = 1.01 * (len(vector) + 2) * UNIT_ROUNDOFF * np.sqrt(dot(vector, vector, len(vector)))
        error += 1e-30  # for underflow
    for j in range(0, len(weights), LANES64):
        value = simd.load_doubles(room.rough, (i, j)) if rough else load(room.exact, (i, j))
        strength, threshold = lean(value, floor), load(weights, j) * level
        store(scores, j, strength - threshold)
        if rough:
            distance = simd.absolute(strength - threshold)
            strength = simd.where_greater(error, distance, 0, strength + error)
            bits = simd.greater_bits(error, distance)
            while bits:
                atom, bits = min(j + simd.lowest_bit(bits), len(atoms.unit) - 1), bits & (bits - 1)
                if room.rough[i, atom] == room.rough[i, atom]:
                    found, bar = exactly(atoms, room, i, atom), weights[atom] * level
                    found = found if floor == 0 else abs(found)
                    scores[atom], ratio = found - bar, max(ratio, found / (bar if bar else slack))
        ratios = simd.maximum(strength / simd.where_greater(threshold, 0, threshold, slack), ratios)
    return max(ratio, simd.lane_max(ratios))
