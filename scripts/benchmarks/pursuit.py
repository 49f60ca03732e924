"""`lista.omp` beside SPAMS, with scikit-learn's supports as the check."""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.linear_model import orthogonal_mp

import lista
from scripts.benchmarks.peers import best_spams, dense
from scripts.benchmarks.tables import Table, figure, percent, ratio
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting, Workload, gaussian, lasso_workloads, unit

CHECKED_ROWS = 100


def _cases(setting: Setting) -> Iterator[tuple[Workload, int | None, float | None]]:
    small, large, *_ = found = lasso_workloads(setting)
    yield from ((small, 10, None), (large, 10, None), (large, None, 3.0), (found[2], 16, None))
    yield from ((work, 30, None) for work in found[3:])
    for n_rows, n_atoms, n_features, count in (50_000, 256, 64, 5), (500, 6000, 128, 8):
        name = f"Gaussian, {n_atoms:,} atoms of {n_features}"
        yield Workload(name, *gaussian(n_rows, n_atoms, n_features, 5), 0.0), count, None


def _cold(*args: Any, **options: Any) -> Any:
    lista.clear_cache()
    return lista.omp(*args, **options).codes


def pursuit(setting: Setting) -> Iterator[Table]:
    rows, ratios = [], []
    for work, count, epsilon in _cases(setting):
        x, atoms = work.x.astype(np.float32), unit(work.atoms).astype(np.float32)
        ours = best(_cold, x, atoms, count, epsilon=epsilon, device=setting.device)
        codes, squared = dense(ours.result), epsilon and epsilon**2
        few = unit(atoms.astype(float)).T, x[:CHECKED_ROWS].astype(float).T
        expected = orthogonal_mp(*few, n_nonzero_coefs=count, tol=squared).T
        same = ((codes[:CHECKED_ROWS] != 0) == (expected != 0)).all(1).mean()
        errors, times = np.linalg.norm(x - codes @ atoms), []
        for dtype in np.float32, np.float64:
            # Without `eps`, SPAMS returns zeros for float32.
            limits = {"L": count or min(atoms.shape), "eps": squared or 0.0}
            theirs = best_spams("omp", x.astype(dtype), atoms.astype(dtype), **limits)
            if (share := np.linalg.norm(x - dense(theirs.result) @ atoms) / errors) < 1.1:
                times.append((theirs.seconds, share))
        seconds, share = min(times)
        ratios.append(seconds / ours.seconds)
        stop = f"{count} atoms" if count else f"ε = {epsilon:g}"
        speed = figure(len(x) / ours.seconds), ratio(ratios[-1])
        rows.append([work.name, stop, *speed, percent(same, 0), f"{share:.2f}"])
    rows.append(["Geometric mean", "", "", ratio(statistics.geometric_mean(ratios)), "", ""])
    checks = "scikit-learn's support, %", "SPAMS's residual over ours"
    yield Table("omp", ["Float32", "Stops at", "Rows/s", "Over SPAMS", *checks], rows)
