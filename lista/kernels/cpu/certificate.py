"""Duality gaps in float64, from signals, atoms and codes alone: no solver's state is trusted.

A code's correlations come from its residual or, where that is quicker and loses no digit that
matters, from the signal's own correlations and the Gram matrix.
"""

import numpy as np

from lista.kernels.cpu.arrays import Array, copy, dot, subtract_rows
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.scores import Correlations, correlate, exactly, score
from lista.kernels.cpu.simd import LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block, Settings
from lista.kernels.gap import FREE_SLACK, LEAST_OBJECTIVE, objective_and_gap

SUM_SLACK = 1e-11  # the share by which a lifted code's sum may be off
KEPT = 1e-7  # the share of its terms that an objective must keep to be taken from their difference
LOOK_UP = 4  # the time of a multiply-add on a looked-up row, over one in a product

_objective_and_gap = inlined(objective_and_gap)


@inlined
def _price(
    atoms: AtomArrays, block: Block, row: int, values: Array, last: int
) -> tuple[float, float]:
    """The elastic-net term and the l1 norm. `last` is the lifted feature, or -1."""
    facts, weights = block.facts[row], block.weights[block.facts[row].weights]
    squares, size, penalty, left = 0.0, 0.0, 0.0, block.signals[row, last] if last >= 0 else 0.0
    height = atoms.unit[0, last] / atoms.units[0]
    for k in range(block.counts[row]):
        atom, value = block.support[row, k], values[k]
        squares, size = squares + atoms.ridge[atom] * value * value, size + abs(value)
        penalty += weights[atom] * abs(value)
        if last >= 0:
            left -= value * atoms.units[atom] * height
    facts.penalty, facts.left = facts.level * penalty, left
    return squares, size


@routine
def _fit(
    atoms: AtomArrays, block: Block, row: int, values: Array, last: int, residual: Array
) -> None:
    """Write the residual of `values`, and what it costs to the row's facts."""
    width = len(residual)
    copy(residual, block.signals[row], width)
    subtract_rows(residual, width, atoms.unit, block.support[row], values, block.counts[row])
    for f in range(0, width if len(block.observed) else 0, LANES64):
        store(residual, f, load(residual, f) * load(block.observed, (row, f)))
    block.facts[row].loss = (
        dot(residual, residual, width) + _price(atoms, block, row, values, last)[0]
    )


@routine
def _fit_by_gram(
    atoms: AtomArrays, block: Block, row: int, values: Array, last: int, line: Array
) -> bool:
    """As `_fit`, but it writes the correlations. False if too much of the loss cancelled."""
    facts, targets, support = block.facts[row], block.targets[row], block.support[row]
    copy(line, targets, len(line))
    subtract_rows(line, len(line), atoms.gram, support, values, block.counts[row])
    (loss, size), square = _price(atoms, block, row, values, last), facts.norm * facts.norm
    for k in range(block.counts[row]):
        loss -= values[k] * (targets[support[k]] + line[support[k]])
    facts.loss = (
        loss + square + (block.signals[row, last] ** 2 - facts.total**2 if last >= 0 else 0.0)
    )
    return (facts.loss - facts.left**2) / 2 + facts.penalty > KEPT * (square + size * size)


@inlined
def _objective(block: Block, row: int) -> float:
    facts = block.facts[row]
    return (facts.loss - facts.left * facts.left) / 2 + facts.penalty


@routine
def _conclude(
    atoms: AtomArrays, settings: Settings, block: Block, row: int, room: Correlations, i: int
) -> None:
    """The gap and the scores, from the row's facts and line `i` of the correlations."""
    facts, weights = block.facts[row], block.weights[block.facts[row].weights]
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
        left, due = facts.left, block.signals[row, atoms.panels.shape[1] - 1] - facts.total
        objective, gap = objective - left * left / 2, gap + (due - left) * (due + left) / 2
        if not abs(due - left) <= SUM_SLACK * facts.total:
            facts.objective = np.inf
    # A gap that noise has made negative must not cancel what rounding the code adds.
    gap = abs(abs(gap) + (facts.objective - objective) * facts.borrows)
    least = facts.free * LEAST_OBJECTIVE * facts.norm * facts.norm / 2
    facts.gap = (min(gap, facts.objective) if facts.free else gap) / max(facts.objective, least)


@routine
def certify(
    atoms: AtomArrays, settings: Settings, block: Block, rows: Array, room: Correlations
) -> None:
    """Write the objective and relative gap of each `rounded` code, and the scores, to the block.

    The `rows` may change their order.
    """
    n_atoms, n_features, n_direct = len(atoms.units), atoms.panels.shape[1], np.int64(0)
    last, first = n_features - 1 if settings.lifted else -1, np.int64(0)
    for i in range(len(rows)):
        row, facts, count = rows[i], block.facts[rows[i]], block.counts[rows[i]]
        twice = facts.borrows and settings.single
        quicker = count * n_atoms * LOOK_UP < (n_atoms + count * LOOK_UP) * n_features
        if quicker and len(atoms.gram) and not len(block.observed):
            usable = _fit_by_gram(atoms, block, row, block.rounded[row], last, room.exact[0])
            facts.objective = _objective(block, row)
            if twice:
                _fit_by_gram(atoms, block, row, block.values[row], last, room.exact[0])
            if usable:
                _conclude(atoms, settings, block, row, room, first)
                continue
        _fit(atoms, block, row, block.rounded[row], last, room.vectors[n_direct])
        facts.objective = _objective(block, row)
        if twice:
            _fit(atoms, block, row, block.values[row], last, room.vectors[n_direct])
        rows[i], rows[n_direct], n_direct = rows[n_direct], row, n_direct + 1
    correlate(atoms, room, n_direct)
    for i in range(n_direct):
        _conclude(atoms, settings, block, rows[i], room, i)
