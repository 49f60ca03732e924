"""The CPU teacher's loop: guess each row's support, then pivot and certify until it is done."""

import numpy as np

from lista.kernels.cpu import active_set, guess, scores, state, working_set
from lista.kernels.cpu.arrays import Array, whole_vectors
from lista.kernels.cpu.certificate import certify
from lista.kernels.cpu.finish import finish
from lista.kernels.cpu.jit import kernel, routine
from lista.kernels.cpu.rows import (
    load_codes,
    load_signals,
    load_weights,
    round_codes,
    set_level,
    store_results,
)
from lista.kernels.cpu.scores import Correlations
from lista.kernels.cpu.state import AtomArrays, Block, Settings, SpectrumPanels
from lista.kernels.gap import LEAST_OBJECTIVE
from lista.kernels.warm_start import MIN_BUDGET, PATIENCE


@routine
def _begin(
    atoms: AtomArrays,
    settings: Settings,
    block: Block,
    room: Correlations,
    init: Array,
    pending: Array,
) -> tuple[int, int]:
    """List the rows whose codes are not zero, those for ADMM first and hardest first."""
    n_pending, n_hard = 0, 0
    first = Correlations(block.signals, block.targets[: len(room.exact)], room.singles, room.rough)
    scores.correlate(atoms, first, len(pending))
    for row in range(len(pending)):
        facts = block.facts[row]
        facts.difficulty = scores.score(atoms, settings.floor, block, row, first, row, facts.level)
        facts.steps, facts.patience, facts.lowest = settings.max_steps, PATIENCE, np.inf
        facts.gap, facts.retuned, facts.borrows = 0.0, False, facts.free or settings.lifted
        if not facts.norm < np.inf:
            facts.gap = np.nan
        if not 0 < facts.norm < np.inf or (facts.difficulty <= 1 and not facts.borrows):
            continue
        place, n_pending = n_pending, n_pending + 1
        # Of many exact fits, ADMM heads for a dense one, and trimming that leaves huge codes.
        unique = facts.priced or len(atoms.unit) <= 1.25 * atoms.panels.shape[1]
        if len(init):
            load_codes(atoms, block, row, init[row], settings.floor)
            round_codes(atoms, block, row, block.values[row], settings.single)
        elif facts.difficulty > settings.split_from and facts.steps > MIN_BUDGET and unique:
            n_hard += 1
            while place and block.facts[pending[place - 1]].difficulty < facts.difficulty:
                pending[place], place = pending[place - 1], place - 1
        pending[place] = row
    return n_pending, n_hard


@routine
def _judge(
    atoms: AtomArrays, settings: Settings, block: Block, rows: Array, room: Correlations
) -> int:
    """Certify the rows, move those that must go on to the front, and count them."""
    certify(atoms, settings, block, rows, room)
    n_pending = 0
    for i in range(len(rows)):
        row, facts = rows[i], block.facts[rows[i]]
        facts.patience -= not facts.objective < facts.lowest
        facts.lowest = min(facts.objective, facts.lowest)
        if facts.patience <= 0 and settings.single and facts.gap > settings.tol:
            # Rounding spoils the residual as a dual point long before it spoils the code.
            gap, facts.borrows = facts.gap, True
            certify(atoms, settings, block, rows[i : i + 1], room)
            facts.gap = min(gap, facts.gap)
        # A loss this small passes, but another round will most likely make the fit exact.
        nearly = facts.free and 1e-20 < facts.loss / facts.norm**2 < LEAST_OBJECTIVE * settings.tol
        if facts.patience > 0 and (facts.retuned or nearly or not facts.gap <= settings.tol):
            rows[n_pending], n_pending = row, n_pending + 1
    return n_pending


@kernel
def teach_rows(
    atom_arrays: tuple[Array, ...],
    spectrum_arrays: tuple[Array, ...],
    options: tuple[float, float, int, float, bool, bool, float, bool],
    height: int,
    signals: Array,
    mask: Array,
    init: Array,
    alphas: Array,
    weights: Array,
    radii: Array,
    singles: Array,
    doubles: Array,
    results: Array,
    stop: Array,
) -> bool:
    """Write each signal's code to `singles` or `doubles`, both zeroed, `height` rows at a time.

    Whichever array is not in use has no rows; `alphas` and `weights` may have one for all signals.
    `results` gets each row's relative gap, and the alpha at which it ended.
    Returns False, with the work unfinished, if it needs the spectrum. `stop[0]` interrupts it.
    """
    atoms, spectrum = AtomArrays(*atom_arrays), SpectrumPanels(*spectrum_arrays)
    settings, masked, own_weights = Settings(*options), len(mask) > 0, len(weights) > 1
    height, source = min(height, len(signals)), atoms.gram[: 0 if masked else len(atoms.gram)]
    block = state.allocate(atoms, height, masked, height if own_weights else 1)
    sub, room = (
        active_set.allocate(np.int64(48), source, atoms.ridge),
        scores.allocate(atoms, height),
    )
    pending = np.empty(height, np.int64)
    typical, free = load_weights(atoms, weights, np.int64(0), block.weights[0])

    for first in range(0, len(signals), height):
        part = slice(first, first + height)
        rows = pending[: len(signals[part])]
        load_signals(block, signals[part], mask[part], radii[part], settings.total)
        for row in range(len(rows)):
            if own_weights:
                typical, free = load_weights(atoms, weights, first + row, block.weights[row])
            set_level(block, row, alphas[min(first + row, len(alphas) - 1)], typical, free)
        n_pending, n_hard = _begin(atoms, settings, block, room, init[part], rows)
        if n_hard and not len(spectrum.eigenvalues):
            return False
        if n_hard:
            guess.split(atoms, spectrum, settings.floor, block, pending[:n_hard], stop)
        if len(init):
            n_pending = _judge(atoms, settings, block, pending[:n_pending], room)
        elif n_pending > n_hard and settings.descends and not masked:
            guess.descend(atoms, settings.floor, block, pending[n_hard:n_pending])

        round_number = np.int64(0)
        while n_pending and not stop[0]:
            rows = pending[:n_pending]
            largest = working_set.plan(atoms, block, rows, round_number == 0)
            if largest > len(sub.gram):
                sub = active_set.allocate(
                    whole_vectors(largest + largest // 4), source, atoms.ridge
                )
            finish(atoms, settings, block, rows, sub, round_number, stop)
            n_pending, round_number = _judge(atoms, settings, block, rows, room), round_number + 1
        if stop[0]:
            break
        store_results(atoms, block, singles[part], doubles[part], results[part])
    return True
