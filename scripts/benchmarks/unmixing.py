"""Non-negative least squares and the simplex, beside SciPy and SPAMS, at equal residuals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.optimize import nnls

from lista._core.timing import Timed
from scripts.benchmarks.peers import best_spams, dense
from scripts.benchmarks.tables import Table, figure, ratio
from scripts.benchmarks.teacher import cold_solve
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import Setting, Workload, gaussian

SCIPY_ROWS = 300
SAME = 1e-4  # of a residual's norm


def _mixtures(n_rows: int, n_atoms: int, n_features: int, smooth: bool) -> Workload:
    """Noisy mixtures of five atoms, which are smooth curves or are like magnitude spectra."""
    generator = np.random.default_rng(n_atoms)
    atoms = generator.exponential(size=(n_atoms, n_features)) ** 2
    if smooth:
        bands = np.arange(n_features)
        atoms = atoms @ np.exp(-(((bands - bands[:, None]) / 8) ** 2)) / 30
    shares = generator.dirichlet(np.ones(5), n_rows)[:, :, None]
    x = (shares * atoms[generator.integers(n_atoms, size=(n_rows, 5))]).sum(1)
    name = f"{'Smooth' if smooth else 'Peaked'} spectra, {n_atoms} atoms of {n_features}"
    return Workload(name, generator.normal(x, 0.02 * x.mean()), atoms, 0.0)


def workloads(setting: Setting) -> Iterator[Workload]:
    if setting.jasper is not None:
        x = loadmat(setting.jasper / "jasperRidge2_R198.mat")["Y"].T / 5000
        atoms = loadmat(setting.jasper / "spectral_library_jasperRidge.mat")["A"].T
        yield Workload("Jasper Ridge, 529 atoms of 198", x.copy("C"), atoms.copy("C"), 0.0)
    yield _mixtures(40_000, 12, 156, smooth=True)
    yield _mixtures(5000, 240, 224, smooth=True)
    yield _mixtures(5000, 88, 1025, smooth=False)
    yield Workload("Gaussian, 60 atoms of 100", *gaussian(10_000, 60, 100, 3), 0.0)


def _residuals(work: Workload, codes: Any) -> np.ndarray:
    """With a floor, since some pixels are in the library and leave only rounding."""
    x = work.x[: len(codes := dense(codes))]
    return np.maximum(*np.linalg.norm([x - codes @ work.atoms, 1e-6 * x], axis=2))


def _compared(work: Workload, ours: Timed, *peers: Timed) -> str:
    """Our speed over the quickest peer with our residuals, or else over the closest."""
    found, exact = [], _residuals(work, ours.result)
    for seconds, codes in peers:
        excess = _residuals(work, codes) / exact[: len(dense(codes))] - 1
        if excess.min() < -SAME:
            raise RuntimeError(f"{work.name}: a peer's residual is {-excess.min():.1g} under ours")
        found.append((max(excess.max(), SAME), seconds * len(work.x) / len(excess)))
    excess, seconds = min(found)
    return ratio(seconds / ours.seconds) + (f" (residual +{excess:.1g})" if excess > SAME else "")


def _measure(work: Workload, setting: Setting) -> list[str]:
    x, atoms, options = work.x, work.atoms, {"positive": True, "device": setting.device}
    free = best(cold_solve, x, atoms, 0, **options)
    summed = best(cold_solve, x, atoms, 0, sum_to=1, **options)
    singles, columns = (x.astype(np.float32), atoms.astype(np.float32)), atoms.T.copy()

    loop = best(lambda: np.array([nnls(columns, row)[0] for row in x[:SCIPY_ROWS]]))
    lassos = [best_spams("lasso", *pair, lambda1=0.0, pos=True) for pair in ((x, atoms), singles)]
    # Its default, which has no Gram matrix, is two to ten times slower.
    simplex = best_spams("decompSimplex", x, atoms, computeXtX=True)
    return [
        work.name,
        figure(len(x) / free.seconds),
        _compared(work, free, loop),
        _compared(work, free, *lassos),
        figure(len(x) / summed.seconds),
        _compared(work, summed, simplex),
    ]


def unmixing(setting: Setting) -> Iterator[Table]:
    header = "Float64", "NNLS, rows/s", "Over SciPy", "Over SPAMS", "Simplex, rows/s", "Over SPAMS"
    yield Table("unmixing", header, [_measure(work, setting) for work in workloads(setting)])
