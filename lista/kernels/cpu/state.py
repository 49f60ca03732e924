"""What the CPU teacher's stages share.

They work on unit atoms, and on signals scaled by a power of two to entries under 1, so no scale
of data can overflow float32. Atom j's threshold in a row is its `level` times its `weights[j]`.
In a lifted problem, the last feature of all atoms is the same, and stands for the code's sum.
"""

from typing import NamedTuple

import numpy as np

from lista.kernels.cpu.arrays import Array, scratch
from lista.kernels.cpu.jit import allocating


class AtomArrays(NamedTuple):
    unit: Array  # (n_atoms, padded n_features)
    panels: Array  # pack(unit.T), where there is a Gram matrix
    singles: Array  # the same in float32, where there is none
    units: Array  # 1 / norm: turns a code on a unit atom into the user's
    ridge: Array  # the elastic-net term on the Gram matrix's diagonal
    gram: Array  # without the ridge; no rows where it would be too large
    coupling: Array  # float32 I - gram - ridge; no rows likewise


class SpectrumPanels(NamedTuple):
    """unit = factor @ basis.T, with orthogonal columns in both; all float32."""

    basis: Array  # pack(basis)
    synthesis: Array  # pack(basis.T)
    down: Array  # pack_roughly(factor)
    up: Array  # pack_roughly(factor.T)
    eigenvalues: Array  # empty until a row needs them


class Settings(NamedTuple):
    floor: float  # 0 for non-negative codes, and -inf otherwise
    tol: float
    max_steps: int
    split_from: float  # the difficulty over which ADMM makes the guess
    descends: bool  # whether coordinate descent makes the others
    lifted: bool
    total: float  # the lifted feature of a code with the right sum
    single: bool  # whether codes are returned in float32


class Block(NamedTuple):
    """A few rows, small enough to stay in cache."""

    signals: Array
    observed: Array  # 1 or 0 for each entry; no rows without a mask
    weights: Array  # typically 1; one row may serve for all
    targets: Array  # signals @ unit.T, where there is a Gram matrix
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
        ("alpha", float),  # the user's, over the level
        ("norm", float),  # of the signal
        ("total", float),  # the signal's last feature, as it came
        ("radius", float),  # if positive, the level moves until the residual has this norm
        ("difficulty", float),
        ("objective", float),
        ("loss", float),
        ("penalty", float),
        ("left", float),  # the residual's lifted feature
        ("lowest", float),  # objective so far
        ("gap", float),
        ("weights", np.int64),  # which row of the block's is its own
        ("steps", np.int64),  # left in the row's budget
        ("limit", np.int64),  # on the size of its next working set
        ("patience", np.int64),
        ("retuned", np.int64),  # whether the last round moved the level
        ("free", np.int64),  # whether any threshold is zero
        ("priced", np.int64),  # whether any is positive and finite
        ("borrows", np.int64),  # whether the dual point is that of the code before rounding
    ]
)


@allocating
def allocate(atoms: AtomArrays, rows: int, masked: bool, weight_rows: int) -> Block:
    n, m = len(atoms.units), atoms.unit.shape[1]
    signals, dense = scratch(rows * (1 + masked), m, np.float64), scratch(3 * rows, n, np.float64)
    return Block(
        signals[:rows],
        signals[rows:],
        scratch(weight_rows, n, np.float64),
        dense[:rows],
        scratch(rows, n, np.float32),
        np.empty((rows, n), np.int64),
        dense[rows : 2 * rows],
        dense[2 * rows :],
        np.empty(rows, np.int64),
        np.empty(rows, FACTS),
    )
