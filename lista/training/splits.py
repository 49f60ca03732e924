"""Seeded splits that keep every class on the training side, and copies of a row on one side."""

import numpy as np

from lista._core.chunks import chunks
from lista._core.conversion import Rows, to_numpy
from lista._core.sampling import draw_indices


def row_hashes(rows: Rows) -> np.ndarray:
    salts = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    hashes = np.empty(len(rows), np.uint64)
    for part in chunks(*rows.shape):
        bits = (to_numpy(rows[part], np.float64) + 0.0).view(np.uint64) ^ salts  # -0.0 becomes 0.0
        for _ in range(2):  # products carry bits only upward, and round numbers differ at the top
            bits ^= bits >> np.uint64(32)
            bits *= np.uint64(0x9E3779B97F4A7C15)
        hashes[part] = bits.sum(1)
    return hashes


def originals(rows: Rows) -> np.ndarray:
    """For each row, the number of the first row that equals it, found by a 64-bit hash."""
    _, first, kinds = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
    return first[kinds]


def draw_distinct(copy_of: np.ndarray, count: int, seed: int) -> np.ndarray:
    """True for `count` random distinct rows and all their copies, from their `originals`."""
    distinct = np.unique(copy_of)
    return np.isin(copy_of, distinct[draw_indices(len(distinct), count, seed, 0)])


def hold_out(
    labels: np.ndarray, share: float, seed: int, copy_of: np.ndarray | None = None
) -> np.ndarray:
    """True for a random `share` of each class, but never for all of it.

    With `copy_of`, from `originals`, it is a share of the distinct rows, and all their copies.
    """
    if copy_of is not None:
        distinct, kinds = np.unique(copy_of, return_inverse=True)
        return hold_out(labels[distinct], share, seed)[kinds]
    generator, held_out = np.random.default_rng(seed), np.zeros(len(labels), bool)
    classes = np.unique(labels, return_inverse=True)[1]
    owed = 0.5  # fractions carry over, so small classes take turns and the total is right
    for rows in np.split(classes.argsort(stable=True), np.bincount(classes).cumsum()[:-1]):
        owed += share * len(rows)
        held_out[generator.permutation(rows)[: min(int(owed), len(rows) - 1)]] = True
        owed %= 1
    return held_out
