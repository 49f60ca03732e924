"""What the CPU teacher's stages share.

They work on unit atoms, and on signals scaled by a power of two to entries under 1, so no scale
of data can overflow float32. Atom j's threshold in a row is its `level` times `weights[j]`.
"""

from typing import NamedTuple

import numpy as np

from lista.kernels.cpu.arrays import Array, scratch
from lista.kernels.cpu.jit import allocating


class AtomArrays(NamedTuple):
    unit: Array  # (n_atoms, padded n_features)
    panels: Array  # pack(unit.T)
    units: Array  # 1 / norm: turns a code on a unit atom into the user's
    ridge: Array  # the elastic-net term on the Gram matrix's diagonal
    gram: Array  # without the ridge; no rows where it would be too large
    coupling: Array  # float32 I - gram - ridge; no rows likewise
    weights: Array  # with a median of 1


class SpectrumPanels(NamedTuple):
    """unit = factor @ basis.T, with orthogonal columns in both; all float32."""

    basis: Array  # pack(basis)
    synthesis: Array  # pack(basis.T)
    down: Array  # pack(factor)
    up: Array  # pack(factor.T)
    eigenvalues: Array  # empty until a row needs them


class Settings(NamedTuple):
    floor: float  # 0 for non-negative codes, and -inf otherwise
    tol: float
    max_steps: int
    may_split: bool
    single: bool  # whether codes are returned in float32


class Block(NamedTuple):
    """A few rows, small enough to stay in cache."""

    signals: Array
    observed: Array  # 1 or 0 for each entry; no rows without a mask
    targets: Array  # signals @ unit.T
    scores: Array  # float32 correlation less threshold: which atoms to try next
    support: Array  # each code is `counts` pairs of `support` and `values`
    values: Array
    rounded: Array  # `values`, as they will be returned
    counts: Array
    facts: Array  # one FACTS record a row


FACTS = np.dtype(
    [
        ("scale", float),
        ("level", float),
        ("radius", float),  # if positive, the level moves until the residual has this norm
        ("difficulty", float),
        ("lowest", float),  # objective so far
        ("gap", float),
        ("steps", np.int64),  # left in the row's budget
        ("limit", np.int64),  # on the size of its next working set
        ("patience", np.int64),
        ("retuned", np.int64),  # whether the last round moved the level
    ]
)


@allocating
def allocate(atoms: AtomArrays, rows: int, masked: bool) -> Block:
    n, m = len(atoms.units), atoms.unit.shape[1]
    signals, dense = scratch(rows * (1 + masked), m, np.float64), scratch(3 * rows, n, np.float64)
    return Block(
        signals[:rows],
        signals[rows:],
        dense[:rows],
        scratch(rows, n, np.float32),
        np.empty((rows, n), np.int64),
        dense[rows : 2 * rows],
        dense[2 * rows :],
        np.empty(rows, np.int64),
        np.empty(rows, FACTS),
    )
