"""Duality gaps in float64, from signals, atoms and codes alone: no solver's state is trusted."""

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, copy, dot, pull, subtract_rows
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.simd import LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block
from lista.kernels.gap import objective_and_gap

_objective_and_gap = inlined(objective_and_gap)


@inlined
def score(correlations: Array, weights: Array, level: float, floor: float, scores: Array) -> float:
    """Write each atom's pull less its threshold; return the largest ratio of the two."""
    ratio = simd.splat(correlations, 0)
    for i in range(0, len(weights), LANES64):
        strength, threshold = pull(load(correlations, i), floor), load(weights, i) * level
        store(scores, i, strength - threshold)
        ratio = simd.maximum(strength / threshold, ratio)
    return simd.lane_max(ratio)


@routine
def certify(
    atoms: AtomArrays,
    floor: float,
    block: Block,
    values: Array,
    rows: Array,
    residuals: Array,
    correlations: Array,
    out: Array,
) -> None:
    """Write the objective and the gap of `values` to out[row], and the scores to the block."""
    width, weights = residuals.shape[1], atoms.weights
    for i in range(len(rows)):
        row, residual = rows[i], residuals[i]
        copy(residual, block.signals[row], width)
        support, count = block.support[row], block.counts[row]
        subtract_rows(residual, width, atoms.unit, support, values[row], count)
        if len(block.observed):
            for f in range(0, width, LANES64):
                store(residual, f, load(residual, f) * load(block.observed, (row, f)))
    multiply(correlations, residuals, atoms.panels, len(rows), len(weights), np.bool_(False))
    for i in range(len(rows)):
        row, level = rows[i], block.facts[rows[i]].level
        loss, penalty, alignment = dot(residuals[i], residuals[i], width), 0.0, 0.0
        for k in range(block.counts[row]):
            atom, value = block.support[row, k], values[row, k]
            correlations[i, atom] -= atoms.ridge[atom] * value
            loss += atoms.ridge[atom] * value * value
            penalty += level * weights[atom] * abs(value)
            alignment += correlations[i, atom] * value
        ratio = score(correlations[i], weights, level, floor, block.scores[row])
        out[row, 0], out[row, 1] = _objective_and_gap(loss, penalty, alignment, 1 / max(ratio, 1.0))
