"""Dictionaries of 10,000 atoms or more, in units of one torch product of signals by atoms."""

from collections.abc import Iterator

import numpy as np
import torch

import lista
from scripts.benchmarks.peers import textbook_gap
from scripts.benchmarks.tables import Table, duration
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting, unit

SIZES = (10_000, 300), (16_384, 384), (50_000, 300), (30_000, 64), (20_000, 768)  # atoms, features
ROWS, USED, ALPHA = 1000, 8, 0.1


def planted(n_rows: int, n_atoms: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 unit signals that are USED atoms and a little noise, and the unit atoms."""
    generator = np.random.default_rng(0)
    atoms = unit(generator.standard_normal((n_atoms, n_features), np.float32))
    x = 0.3 * unit(generator.standard_normal((n_rows, n_features), np.float32))
    for _ in range(USED):
        x += (
            generator.standard_normal((n_rows, 1), np.float32)
            * atoms[generator.integers(n_atoms, size=n_rows)]
        )
    return unit(x), atoms


def large_dictionaries(setting: Setting) -> Iterator[Table]:
    rows = []
    for n_atoms, n_features in SIZES:
        x, atoms = (
            torch.from_numpy(a).to(setting.device) for a in planted(ROWS, n_atoms, n_features)
        )
        held, product = lista.Dictionary(atoms), best(torch.mm, x, atoms.T).seconds
        rows.append([f"{n_atoms:,} of {n_features}", duration(product)])
        for alpha in 2.5 * ALPHA, ALPHA:
            seconds, found = best(lista.solve, x, held, alpha)
            if not textbook_gap(x[:50], atoms, found.codes[:50], alpha).max() <= 1e-4:
                raise RuntimeError(f"the teacher's codes on {n_atoms:,} atoms are not optimal")
            rows[-1].append(f"{seconds / product:.1f} ({found.codes.count_nonzero() / ROWS:.0f})")
    header = (
        "Atoms",
        f"Product of {ROWS:,} rows",
        *(f"Solve at α = {a:g}" for a in (2.5 * ALPHA, ALPHA)),
    )
    yield Table("large-dictionaries", header, rows)
