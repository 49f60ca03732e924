"""Duality gaps in float64, from signals, atoms and codes alone: no solver's state is trusted."""

import numpy as np

from lista.kernels.cpu.arrays import Array, copy, dot, subtract_rows
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.scores import Correlations, correlate, exactly, score
from lista.kernels.cpu.simd import LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block, Settings
from lista.kernels.gap import FREE_SLACK, LEAST_OBJECTIVE, objective_and_gap

SUM_SLACK = 1e-11  # the share by which a lifted code's sum may be off

_objective_and_gap = inlined(objective_and_gap)


@routine
def _fit(atoms: AtomArrays, block: Block, row: int, values: Array, residual: Array) -> None:
    """Write the residual of `values`, and their loss and penalty to the row's facts."""
    facts, width, weights = block.facts[row], len(residual), block.weights[block.facts[row].weights]
    copy(residual, block.signals[row], width)
    subtract_rows(residual, width, atoms.unit, block.support[row], values, block.counts[row])
    for f in range(0, width if len(block.observed) else 0, LANES64):
        store(residual, f, load(residual, f) * load(block.observed, (row, f)))
    loss, penalty = dot(residual, residual, width), 0.0
    for k in range(block.counts[row]):
        atom = block.support[row, k]
        loss += atoms.ridge[atom] * values[k] * values[k]
        penalty += weights[atom] * abs(values[k])
    facts.loss, facts.penalty = loss, facts.level * penalty


@routine
def certify(
    atoms: AtomArrays, settings: Settings, block: Block, rows: Array, room: Correlations
) -> None:
    """Write the objective and relative gap of each `rounded` code, and the scores, to the block."""
    last = atoms.panels.shape[1] - 1
    for i in range(len(rows)):
        row, facts, residual = rows[i], block.facts[rows[i]], room.vectors[i]
        _fit(atoms, block, row, block.rounded[row], residual)
        facts.objective = (facts.loss - settings.lifted * residual[last] ** 2) / 2 + facts.penalty
        if facts.borrows and settings.single:
            _fit(atoms, block, row, block.values[row], residual)
    correlate(atoms, room, len(rows))
    for i in range(len(rows)):
        row, facts, weights = (
            rows[i],
            block.facts[rows[i]],
            block.weights[block.facts[rows[i]].weights],
        )
        values = block.values[row] if facts.borrows else block.rounded[row]
        slack, ratio, alignment = FREE_SLACK * facts.norm, 1.0, 0.0
        for k in range(block.counts[row]):
            atom = block.support[row, k]
            found = exactly(atoms, room, i, atom) - atoms.ridge[atom] * values[k]
            alignment, bar = alignment + found * values[k], weights[atom] * facts.level
            ratio = max(ratio, abs(max(found, settings.floor)) / (bar if bar else slack))
            if len(room.exact):
                room.exact[i, atom] = np.nan
            else:
                room.rough[i, atom] = np.nan
        ratio = max(ratio, score(atoms, settings.floor, block, row, room, i, slack))
        objective, gap = _objective_and_gap(facts.loss, facts.penalty, alignment, 1 / ratio)
        if settings.lifted:  # all codes with the right sum leave the same in the last feature
            left, due = room.vectors[i, last], block.signals[row, last] - facts.total
            objective, gap = objective - left * left / 2, gap + (due - left) * (due + left) / 2
            if not abs(due - left) <= SUM_SLACK * facts.total:
                facts.objective = np.inf
        gap = abs(gap + (facts.objective - objective) * facts.borrows)
        least = facts.free * LEAST_OBJECTIVE * facts.norm * facts.norm / 2
        facts.gap = (min(gap, facts.objective) if facts.free else gap) / max(facts.objective, least)
