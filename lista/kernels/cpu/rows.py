"""Move rows between the caller's arrays and a block."""

import math

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.simd import LANES32, LANES64, load, store
from lista.kernels.cpu.state import AtomArrays, Block


@routine
def load_signals(block: Block, signals: Array, mask: Array, aims: Array) -> None:
    """`aims` has each row's alpha and radius."""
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
        for f in range(0, width, LANES64):
            top = simd.maximum(simd.absolute(load(scaled, f)), top)
        factor = math.ldexp(1.0, min(max(-math.frexp(simd.lane_max(top))[1], -1000), 1000))
        for f in range(0, width, LANES64):
            store(scaled, f, load(scaled, f) * factor)
        facts, block.counts[row] = block.facts[row], 0
        facts.scale, facts.radius = 1 / factor, aims[row, 1] * factor
        facts.level = min(max(aims[row, 0] * factor, 1e-300), 1e300)


@inlined
def load_codes(atoms: AtomArrays, block: Block, row: int, codes: Array, floor: float) -> None:
    count = 0
    for atom in range(len(codes)):
        if codes[atom] != 0 and codes[atom] > floor:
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
        results[row, 0], results[row, 1] = facts.gap, facts.level * facts.scale
        for k in range(block.counts[row]):
            atom = block.support[row, k]
            value = block.rounded[row, k] * (facts.scale * atoms.units[atom])
            if len(singles):
                singles[row, atom] = value
            else:
                doubles[row, atom] = value
