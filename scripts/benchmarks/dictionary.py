"""Dictionary learning beside `spams.trainDL`, and the recovery of planted atoms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import lista
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from scripts.benchmarks.peers import spams
from scripts.benchmarks.tables import Table, duration, ratio
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import PATCH_ALPHA, Setting, patches, planted

CASES = (100, 100), (100, 1000), (400, 50), (400, 500)  # atoms, and SPAMS's batches
STEPS = 12, 25, 50, 100, 200, 400


def dictionary(setting: Setting) -> Iterator[Table]:
    train, test = patches(setting, "train"), patches(setting, "val").astype(np.float64)

    def held_out(atoms: Any) -> float:
        codes = lista.solve(test, atoms, PATCH_ALPHA).codes
        problem = Problem.create(atoms, Penalty(PATCH_ALPHA))
        return float(problem.objective(torch.from_numpy(test), codes).mean())

    rows = []
    for n_atoms, batches in CASES[:: 2 if setting.quick else 1]:
        options = {"K": n_atoms, "lambda1": PATCH_ALPHA, "iter": batches, "verbose": False}
        peer = once(spams, "trainDL", train, **options)
        target = held_out(peer.result.T)
        for steps in STEPS:
            arguments: Any = {"steps": steps, "device": setting.device}
            ours = best(lista.learn_dictionary, train, n_atoms, PATCH_ALPHA, **arguments)
            if (reached := held_out(ours.result)) <= target:
                break
        rows.append(
            [
                n_atoms,
                f"{target:.3f} in {duration(peer.seconds)} ({batches} batches)",
                f"{reached:.3f} in {duration(ours.seconds)} ({steps} steps)",
                ratio(peer.seconds / ours.seconds),
            ]
        )
    yield Table("dictionary", ["Atoms", "SPAMS's objective", "lista's", "Ratio"], rows)

    cosines = []
    for seed in range(10, 20):
        x, atoms = planted(seed)
        learned = lista.learn_dictionary(x, len(atoms), 0.1, seed=seed).numpy()
        cosines.append(abs(atoms @ learned.T).max(1).min())
    row = f"{sum(cosine > 0.99 for cosine in cosines)} of 10", f"{min(cosines):.4f}"
    yield Table("planted", ["Seeds with every atom recovered", "Worst cosine"], [row])
