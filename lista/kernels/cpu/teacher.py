"""The CPU teacher's loop: guess each row's support, then pivot and certify until it is done."""

import numpy as np

from lista.kernels.cpu import active_set, guess, state, working_set
from lista.kernels.cpu.arrays import Array, scratch, whole_vectors
from lista.kernels.cpu.certificate import certify, score
from lista.kernels.cpu.finish import finish
from lista.kernels.cpu.jit import kernel, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.rows import load_codes, load_signals, round_codes, store_results
from lista.kernels.cpu.state import AtomArrays, Block, Settings, SpectrumPanels
from lista.kernels.warm_start import MIN_BUDGET, MIN_DIFFICULTY, PATIENCE

BLOCK_ROWS = 48


@routine
def _begin(
    atoms: AtomArrays, settings: Settings, block: Block, height: int, init: Array, pending: Array
) -> tuple[int, int]:
    """List the rows whose codes are not zero, those for ADMM first and hardest first."""
    overwrite, n_pending, n_hard = np.bool_(False), 0, 0
    multiply(block.targets, block.signals, atoms.panels, height, len(atoms.weights), overwrite)
    for row in range(height):
        facts = block.facts[row]
        scoring = atoms.weights, facts.level, settings.floor, block.scores[row]
        facts.difficulty = score(block.targets[row], *scoring)
        facts.steps, facts.patience, facts.lowest = settings.max_steps, PATIENCE, np.inf
        facts.gap, facts.retuned = 0.0, False
        if facts.difficulty <= 1:
            continue
        place, n_pending = n_pending, n_pending + 1
        if len(init):
            load_codes(atoms, block, row, init[row], settings.floor)
            round_codes(atoms, block, row, block.values[row], settings.single)
        elif settings.may_split and facts.difficulty > MIN_DIFFICULTY and facts.steps > MIN_BUDGET:
            n_hard += 1
            while place and block.facts[pending[place - 1]].difficulty < facts.difficulty:
                pending[place], place = pending[place - 1], place - 1
        pending[place] = row
    return n_pending, n_hard


@routine
def _judge(
    atoms: AtomArrays, settings: Settings, block: Block, rows: Array, room: tuple[Array, ...]
) -> int:
    """Certify the rows, move those that must go on to the front, and count them."""
    residuals, correlations, verdicts = room
    common, n_pending = (atoms, settings.floor, block), 0
    certify(*common, block.rounded, rows, residuals, correlations, verdicts)
    for i in range(len(rows)):
        row, facts = rows[i], block.facts[rows[i]]
        objective, gap = verdicts[row, 0], verdicts[row, 1]
        facts.patience -= not objective < facts.lowest
        facts.lowest = min(objective, facts.lowest)
        if facts.patience <= 0 and settings.single and gap > settings.tol * objective:
            # Rounding spoils the residual as a dual point long before it spoils the code.
            certify(*common, block.values, rows[i : i + 1], residuals, correlations, verdicts)
            gap = min(gap, objective - verdicts[row, 0] + verdicts[row, 1])
        facts.gap = abs(gap) / objective
        if facts.patience > 0 and (facts.retuned or not facts.gap <= settings.tol):
            rows[n_pending], n_pending = row, n_pending + 1
    return n_pending


@kernel
def teach_rows(
    atom_arrays: tuple[Array, ...],
    spectrum_arrays: tuple[Array, ...],
    options: tuple[float, float, int, bool, bool],
    signals: Array,
    mask: Array,
    init: Array,
    aims: Array,
    singles: Array,
    doubles: Array,
    results: Array,
    stop: Array,
) -> bool:
    """Write each signal's code to `singles` or `doubles`, both zeroed.

    Whichever of those two, `mask` and `init` is not in use has no rows. `aims` has each row's
    alpha and radius, and `results` gets its relative gap and the alpha at which it ended.
    Returns False, with the work unfinished, if it needs the spectrum. `stop[0]` interrupts it.
    """
    atoms, spectrum, settings = (
        AtomArrays(*atom_arrays),
        SpectrumPanels(*spectrum_arrays),
        Settings(*options),
    )
    height, masked = min(BLOCK_ROWS, len(signals)), len(mask) > 0
    block, sub = state.allocate(atoms, height, masked), active_set.allocate(np.int64(48))
    residuals = scratch(height, atoms.unit.shape[1], np.float64)
    room = residuals, scratch(height, len(atoms.weights), np.float64), np.empty((height, 2))
    pending = np.empty(height, np.int64)

    for first in range(0, len(signals), BLOCK_ROWS):
        part = slice(first, first + BLOCK_ROWS)
        load_signals(block, signals[part], mask[part], aims[part])
        n_pending, n_hard = _begin(atoms, settings, block, len(aims[part]), init[part], pending)
        if n_hard and not len(spectrum.eigenvalues):
            return False
        if n_hard:
            guess.split(atoms, spectrum, settings.floor, block, pending[:n_hard], stop)
        if len(init):
            n_pending = _judge(atoms, settings, block, pending[:n_pending], room)
        elif n_pending > n_hard and len(atoms.coupling) and not masked:
            guess.descend(atoms, settings.floor, block, pending[n_hard:n_pending])

        round_number = np.int64(0)
        while n_pending and not stop[0]:
            rows = pending[:n_pending]
            largest = working_set.plan(atoms, block, rows, round_number == 0)
            if largest > len(sub.gram):
                sub = active_set.allocate(whole_vectors(largest + largest // 4))
            finish(atoms, settings, block, rows, sub, round_number, stop)
            n_pending, round_number = _judge(atoms, settings, block, rows, room), round_number + 1
        if stop[0]:
            break
        store_results(atoms, block, singles[part], doubles[part], results[part])
    return True
