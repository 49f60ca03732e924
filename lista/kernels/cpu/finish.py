"""One round of the active-set finish: solve each row exactly on a working set."""

import numpy as np

from lista.kernels.cpu import active_set, inverse, working_set
from lista.kernels.cpu.active_set import Subproblem
from lista.kernels.cpu.arrays import Array, dot
from lista.kernels.cpu.certificate import SUM_SLACK
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.rows import round_codes
from lista.kernels.cpu.simd import LANES64, fma, load, store
from lista.kernels.cpu.state import AtomArrays, Block, Settings

GUESSED_PIVOT, SOLVED_PIVOT = 1e-8, 4e-16  # under these an atom depends on those before it
RETUNED_ROUNDS = 30  # after which the caller's slower, safer search for alpha takes over
MAX_DIFFICULTY = 1e7


@inlined
def _retune(sub: Subproblem, block: Block, row: int, size: int, count: int, length: int) -> float:
    """Move the level toward the one whose residual has the row's radius; return the ratio.

    While the support stays the same, the squared residual is linear in the squared level.
    """
    facts, signal = block.facts[row], block.signals[row]
    for i in range(size):
        sub.spare[i] = sub.inverse.signs[i] * sub.thresholds[i]
    active_set.aim(sub, count, length)
    slope, explained = dot(sub.direction, sub.spare, length), dot(sub.codes, sub.target, length)
    squared = dot(signal, signal, len(signal)) - explained - dot(sub.codes, sub.spare, length)
    ratio = np.sqrt(min(max(1 + (facts.radius**2 - squared) / (slope + 1e-300), 0.4), 2.5))
    if not (abs(ratio - 1) > 1e-11 and facts.difficulty / ratio < MAX_DIFFICULTY):
        return 1.0
    facts.level, facts.difficulty = facts.level * ratio, facts.difficulty / ratio
    for i in range(size):
        sub.thresholds[i] *= ratio
    return ratio


@inlined
def _restore_sum(
    sub: Subproblem, signal: Array, total: float, size: int, count: int, length: int
) -> bool:
    """Move the lifted feature, signal[-1], toward where the code has its sum; say if it had to.

    While the support stays the same, the sum is linear in that feature.
    """
    missing = total - dot(sub.codes, sub.lift, length)
    if abs(missing) <= SUM_SLACK / 10 * total:
        return False
    for i in range(size):
        sub.spare[i] = sub.lift[i] * abs(sub.inverse.signs[i])
    active_set.aim(sub, count, length)
    slope = dot(sub.direction, sub.lift, length)
    shift = missing / slope if slope > 0 else 1 + 2 * abs(signal[-1])
    signal[-1] += shift
    for i in range(size):
        sub.target[i] += shift * sub.lift[i]
    return True


@routine
def finish(
    atoms: AtomArrays,
    settings: Settings,
    block: Block,
    rows: Array,
    sub: Subproblem,
    round_number: int,
    stop: Array,
) -> None:
    last = atoms.panels.shape[1] - 1
    for row in rows:
        facts, start = block.facts[row], block.counts[row]
        if facts.steps <= start or stop[0]:
            round_codes(atoms, block, row, block.values[row], settings.single)
            facts.patience = 0
            continue
        size = working_set.pose(atoms, block, row, sub, settings.lifted)
        smallest = SOLVED_PIVOT if round_number else GUESSED_PIVOT
        inverse.build(sub.inverse, sub.gram, sub.codes, start, smallest, stop)
        # The room for terms is set by `size` alone, so that other rows cannot affect this one.
        count, length, budget = start, start, min(facts.steps, 2 * size + 16)
        before = block.signals[row, last]
        change, moved, facts.retuned = 1.0, False, False
        for attempt in range(8):
            limits = settings.floor, 0.0 if settings.lifted else settings.tol / 100, budget
            count, length = active_set.pivot(sub, size, count, length, *limits, stop)
            if settings.lifted:
                signal = block.signals[row, : last + 1]
                if count >= budget or not _restore_sum(
                    sub, signal, facts.total, size, count, length
                ):
                    break
                moved = True
                continue
            if facts.radius <= 0 or round_number >= RETUNED_ROUNDS:
                break
            # A working set is good for only so far.
            if count >= budget or attempt == 7 or not 0.45 < change < 2.2:
                facts.retuned = True
                break
            ratio = _retune(sub, block, row, size, count, length)
            if ratio == 1:
                break
            change, moved, facts.lowest = change * ratio, True, np.inf
        facts.steps -= count
        shift = (block.signals[row, last] - before) * atoms.unit[0, last] / atoms.units[0]
        for j in range(0, len(atoms.units) if shift and len(atoms.gram) else 0, LANES64):
            store(
                block.targets,
                (row, j),
                fma(load(atoms.units, j), shift, load(block.targets, (row, j))),
            )

        kept = 0
        for i in range(length):
            block.support[row, kept], block.values[row, kept] = sub.atoms[i], sub.codes[i]
            kept += sub.codes[i] != 0
        block.counts[row], values = kept, block.values[row]
        if round_number and count == start and not moved:  # only rounding is left to improve
            facts.patience = 0
            if settings.single and kept == length:
                active_set.round_to_single(sub, count, length, atoms.units, facts.scale)
                values = sub.codes
        round_codes(atoms, block, row, values, settings.single)
