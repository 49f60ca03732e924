"""Seeded splits that keep every class on the training side."""

import numpy as np


def hold_out(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """True for a random `share` of each class, but never for all of it."""
    generator, held_out = np.random.default_rng(seed), np.zeros(len(labels), bool)
    classes = np.unique(labels, return_inverse=True)[1]
    owed = 0.5  # fractions carry over, so small classes take turns and the total is right
    for rows in np.split(classes.argsort(stable=True), np.bincount(classes).cumsum()[:-1]):
        owed += share * len(rows)
        held_out[generator.permutation(rows)[: min(int(owed), len(rows) - 1)]] = True
        owed %= 1
    return held_out
