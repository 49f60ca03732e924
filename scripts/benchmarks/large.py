"""Dictionaries of 10,000 atoms or more, in units of one torch product of signals by atoms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import lista
from lista.problem.penalty import Penalty
from lista.training.dictionary import DictionaryPlan, Learner
from scripts.benchmarks.peers import textbook_gap
from scripts.benchmarks.tables import Table, duration
from scripts.benchmarks.timing import best, in_process, once
from scripts.benchmarks.workloads import Setting, unit

SIZES = (10_000, 300), (16_384, 384), (50_000, 300), (30_000, 64), (20_000, 768)  # atoms, features
LEARNED, FIRST_FULL_STEP = (16_384, 384), 31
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


def learn() -> None:
    """Prints the seconds of a step, and of its solve: over ten, one of which replaces atoms."""
    n_atoms, n_features = LEARNED
    x, solves = planted(3 * n_atoms, n_atoms, n_features)[0], []

    class Timed(Learner):
        def _code(self, *args: Any) -> Any:
            seconds, codes = once(super()._code, *args)
            solves.append(seconds)
            return codes

    plan = DictionaryPlan.create(n_atoms, Penalty(ALPHA), False, None, 0)
    learner = Timed(plan, x, "cpu", {"step": torch.tensor(FIRST_FULL_STEP)})
    print(once(learner.run, FIRST_FULL_STEP + 10, anneal=False).seconds / 10, sum(solves) / 10)


def large_learning(setting: Setting) -> Iterator[Table]:
    _, peak, output = in_process("from scripts.benchmarks.large import learn; learn()")
    step, solve = map(float, output.split()[-2:])
    row = "{:,} of {}".format(*LEARNED), duration(step), duration(solve), f"{peak / 1e9:.2f} GB"
    yield Table("large-learning", ["Atoms", "A step", "Its solve", "The process's peak"], [row])
