"""Move rows between the caller's arrays and a block."""

import math

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, dot, fill
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.simd import LANES32, LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block

FREE_LEVEL = 0.01  # of the signal's norm: it only guides the guess where all atoms are free


@routine
def load_weights(atoms: AtomArrays, given: Array, row: int, out: Array) -> tuple[float, bool]:
    """Write the unit atoms' weights over a typical one; return that, or 0, and if any is free."""
    n_atoms, logarithms, count, free, priced = len(atoms.unit), 0.0, 0, False, False
    fill(out, len(out), np.inf)  # bars the padding
    for atom in range(n_atoms):
        weight = out[atom] = atoms.units[atom] * (given[row, atom] if len(given) else 1.0)
        free, priced = free | (weight == 0), priced | ((weight > 0) & (weight < np.inf))
    for atom in range(0, n_atoms, 1 + n_atoms // 12):
        if 0 < out[atom] < np.inf:
            logarithms, count = logarithms + math.frexp(out[atom] * 0.7)[1], count + 1
    typical = math.ldexp(1.0, round(logarithms / max(count, 1)))
    for atom in range(n_atoms):
        out[atom] *= 1 / typical
    return typical * priced, free


@routine
def set_level(block: Block, row: int, alpha: float, typical: float, free: bool) -> None:
    facts = block.facts[row]
    facts.level = min(max(alpha * typical / facts.scale, 1e-300), 1e300)
    if not typical:
        facts.level = FREE_LEVEL * max(facts.norm, 0.5)
    facts.alpha, facts.free, facts.priced = alpha / facts.level, free, typical > 0
    facts.weights = min(row, len(block.weights) - 1)


@routine
def load_signals(block: Block, signals: Array, mask: Array, radii: Array, total: float) -> None:
    """A `total` that is not zero is one more feature of each signal, for lifted atoms."""
    n_features, width = signals.shape[1], block.signals.shape[1]
    whole = n_features - n_features % LANES64
    for row in range(len(signals)):
        scaled, top = block.signals[row], simd.splat(signals, 0)
        for f in range(width - LANES32, width, LANES64):
            store(scaled, f, top)
        for f in range(0, whole, LANES64):
            store(scaled, f, load(signals, (row, f)))
        for f in range(whole, n_features):
            scaled[f] = signals[row, f]
        for f in range(width if len(mask) else 0):
            visible = f < n_features and mask[row, f]
            scaled[f], block.observed[row, f] = (scaled[f], 1.0) if visible else (0.0, 0.0)
        if total:
            scaled[n_features] = total
        if total and len(mask):
            block.observed[row, n_features] = 1.0
        for f in range(0, width, LANES64):
            top = simd.maximum(simd.absolute(load(scaled, f)), top)
        factor = math.ldexp(1.0, min(max(-math.frexp(simd.lane_max(top))[1], -1000), 1000))
        for f in range(0, width, LANES64):
            store(scaled, f, load(scaled, f) * factor)
        facts, block.counts[row] = block.facts[row], 0
        facts.scale, facts.radius = 1 / factor, radii[row] * factor if len(radii) else 0.0
        facts.norm, facts.total = np.sqrt(dot(scaled, scaled, width)), total * factor


@inlined
def load_codes(atoms: AtomArrays, block: Block, row: int, codes: Array, floor: float) -> None:
    count = 0
    for atom in range(len(codes)):
        if (
            codes[atom] != 0
            and codes[atom] > floor
            and block.weights[block.facts[row].weights][atom] < np.inf
        ):
            block.support[row, count] = atom
            block.values[row, count] = codes[atom] / (block.facts[row].scale * atoms.units[atom])
            count += 1
    block.counts[row] = count


@inlined
def round_codes(atoms: AtomArrays, block: Block, row: int, values: Array, single: bool) -> None:
    for k in range(block.counts[row]):
        unit = block.facts[row].scale * atoms.units[block.support[row, k]]
        block.rounded[row, k] = np.float32(values[k] * unit) / unit if single else values[k]


@routine
def store_results(
    atoms: AtomArrays, block: Block, singles: Array, doubles: Array, results: Array
) -> None:
    for row in range(len(results)):
        facts = block.facts[row]
        results[row, 0], results[row, 1] = facts.gap, facts.level * facts.alpha
        for k in range(block.counts[row]):
            atom = block.support[row, k]
            value = block.rounded[row, k] * (facts.scale * atoms.units[atom])
            if len(singles):
                singles[row, atom] = value
            else:
                doubles[row, atom] = value
