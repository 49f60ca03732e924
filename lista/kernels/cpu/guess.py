"""A float32 guess at each row's support: by ADMM for hard rows, else by coordinate descent."""

import numpy as np

from lista.kernels import warm_start
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, copy, fill, lean, pull, scratch, shrink
from lista.kernels.cpu.coordinate_descent import coordinate_descent
from lista.kernels.cpu.jit import allocating, inlined, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.rough import multiply_roughly, room_for_pairs
from lista.kernels.cpu.simd import LANES32, LANES64, fma, load, store
from lista.kernels.cpu.state import AtomArrays, Block, SpectrumPanels
from lista.kernels.warm_start import DESCENT_STEPS, MAX_ITERATIONS, RELAXATION

DESCENT_RESOLUTION = 0.02  # of the typical threshold

_iterations, _rho = inlined(warm_start.iterations), inlined(warm_start.rho)


@inlined
def _record(atoms: AtomArrays, block: Block, row: int, codes: Array) -> None:
    count = 0
    for i in range(0, len(codes), LANES32):
        bits = simd.greater_bits(simd.absolute(load(codes, i)), 0)
        while bits:
            atom = i + simd.lowest_bit(bits)
            block.support[row, count], block.values[row, count] = atom, codes[atom]
            count, bits = count + (atom < len(atoms.unit)), bits & (bits - 1)
    block.counts[row] = count


@routine
def _descend(
    atoms: AtomArrays, floor: float, block: Block, rows: Array, room: Array, steps: Array
) -> None:
    count, width = len(rows), len(atoms.units)
    drive, codes, thresholds = room[:count], room[count : 2 * count], room[2 * count :]
    for i in range(count):
        facts = block.facts[rows[i]]
        copy(drive[i], block.targets[rows[i]], width)
        fill(codes[i], width, 0.0)
        for j in range(0, width, LANES64):
            store(
                thresholds,
                (i, j),
                load(block.weights[block.facts[rows[i]].weights], j) * facts.level,
            )
        steps[i, 0], steps[i, 1] = min(DESCENT_STEPS, facts.steps), DESCENT_RESOLUTION * facts.level
        facts.steps -= np.int64(steps[i, 0])
    coordinate_descent(atoms.coupling, drive, codes, thresholds, np.float32(floor), steps)
    for i in range(count):
        row = rows[i]
        block.facts[row].steps += np.int64(steps[i, 0])
        _record(atoms, block, row, codes[i])
        for j in range(0, width, LANES32):
            excess = lean(load(drive, (i, j)), floor) - load(thresholds, (i, j))
            store(block.scores, (row, j), excess)


@allocating
def descend(atoms: AtomArrays, floor: float, block: Block, rows: Array) -> None:
    """Greedy coordinate descent from zero, until the support has all but settled."""
    room = scratch(3 * len(rows), len(atoms.units), np.float32)
    _descend(atoms, floor, block, rows, room, np.empty((len(rows), 4)))


@routine
def _split(
    atoms: AtomArrays,
    spectrum: SpectrumPanels,
    floor: float,
    block: Block,
    rows: Array,
    room: tuple[Array, ...],
    stop: Array,
) -> None:
    wide, thin, signals, plan, bases, pairs = room
    count, width, rank = len(rows), wide.shape[1], thin.shape[1]
    state, reflected, update = wide[:count], wide[count : 2 * count], wide[2 * count : 3 * count]
    ridge, codes = wide[3 * count], wide[3 * count + 1]
    aims, gains, latent = thin[:count], thin[count : 2 * count], thin[2 * count :]
    rhos, levels, rounds = plan[0], plan[1], plan[2]
    overwrite, ridged, n_features = np.bool_(False), atoms.ridge[0] > 0, signals.shape[1]
    for i in range(len(bases)):
        copy(bases[i], block.weights[block.facts[rows[i]].weights], width)
    copy(ridge, atoms.ridge, width)
    for i in range(count):
        facts = block.facts[rows[i]]
        rhos[i] = _rho(min(facts.difficulty, 1e30))
        levels[i] = facts.level / rhos[i]
        rounds[i] = np.floor(min(_iterations(facts.difficulty), MAX_ITERATIONS))
        facts.steps -= np.int64(rounds[i])
        copy(signals[i], block.signals[rows[i]], n_features)
        fill(state[i], width, 0.0)
        fill(reflected[i], width, 0.0)
        fill(latent[i], rank, 0.0)
        for j in range(0, rank, LANES32):
            store(gains, (i, j), 1 / (load(spectrum.eigenvalues, j) + rhos[i]))
    multiply(aims, signals, spectrum.basis, count, rank, overwrite)

    for iteration in range(np.int64(rounds[0])):
        if stop[0]:
            return
        while rounds[count - 1] <= iteration:
            count -= 1
        if iteration:
            multiply_roughly(
                latent, reflected, spectrum.down, (count, width, rank), overwrite, pairs
            )
        for i in range(count):
            for j in range(0, rank, LANES32):
                misfit = load(aims, (i, j)) - load(latent, (i, j))
                store(latent, (i, j), misfit * load(gains, (i, j)))
        multiply_roughly(update, latent, spectrum.up, (count, rank, width), overwrite, pairs)
        for i in range(count):
            base = bases[min(i, len(bases) - 1)]
            for j in range(0, width, LANES32):
                old = load(state, (i, j))
                step = fma(load(reflected, (i, j)) - old, 0.5, load(update, (i, j)))
                new = fma(step, RELAXATION, old)
                code = shrink(new, load(base, j) * levels[i], floor)
                if ridged:
                    code = code * rhos[i] / (load(ridge, j) + rhos[i])
                store(state, (i, j), new)
                store(reflected, (i, j), code + code - new)
        if len(block.observed):  # fill the gaps from this step's fit
            for i in range(count):
                for j in range(0, rank, LANES32):
                    store(latent, (i, j), fma(load(latent, (i, j)), -rhos[i], load(aims, (i, j))))
            multiply(signals, latent, spectrum.synthesis, count, n_features, overwrite)
            for i in range(count):
                known, seen = block.signals[rows[i]], block.observed[rows[i]]
                for f in range(n_features):
                    signals[i, f] = known[f] + (1 - seen[f]) * signals[i, f]
            multiply(aims, signals, spectrum.basis, count, rank, overwrite)

    for i in range(len(rows)):
        base = bases[min(i, len(bases) - 1)]
        for j in range(0, width, LANES32):
            value, threshold = load(state, (i, j)), load(base, j) * levels[i]
            store(codes, j, (load(reflected, (i, j)) + value) * 0.5)
            store(codes, j, simd.where_greater(pull(value, floor), threshold, load(codes, j), 0))
            store(block.scores, (rows[i], j), (lean(value, floor) - threshold) * rhos[i])
        _record(atoms, block, rows[i], codes)


@allocating
def split(
    atoms: AtomArrays,
    spectrum: SpectrumPanels,
    floor: float,
    block: Block,
    rows: Array,
    stop: Array,
) -> None:
    """Over-relaxed ADMM, as `reference.admm_step` defines it; `rows` come hardest first."""
    count = len(rows)
    room = (
        scratch(3 * count + 2, len(atoms.units), np.float32),
        scratch(3 * count, len(spectrum.eigenvalues), np.float32),
        scratch(count, block.signals.shape[1], np.float32),
        scratch(np.int64(3), count, np.float32),
        scratch(min(count, len(block.weights)), len(atoms.units), np.float32),
        room_for_pairs(count, len(atoms.units)),
    )
    _split(atoms, spectrum, floor, block, rows, room, stop)
