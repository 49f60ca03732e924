"""What `lista` is measured against, and a check that shares no code with its solvers."""

import functools
import importlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import sparse_encode
from torch import Tensor

from lista._core.timing import Timed
from lista.solvers.fista import momenta
from scripts.benchmarks.timing import best
from scripts.benchmarks.workloads import MissingData


def textbook_gap(
    x: Any,
    atoms: Any,
    codes: Any,
    alpha: float,
    positive: bool = False,
    weights: Any = 1.0,
    l2: float = 0.0,
    mask: Any = True,
) -> np.ndarray:
    """(primal - dual) / primal in float64; the elastic net is a lasso on longer atoms."""
    x, atoms, codes = (np.asarray(dense(part), np.float64) for part in (x, atoms, codes))
    x = np.where(mask, x, 0)
    residual = (x - codes @ atoms) * mask
    pull = (residual @ atoms.T - l2 * codes) / (alpha * weights)
    scale = np.maximum((pull if positive else abs(pull)).max(1), 1)
    loss = ((residual**2).sum(1) + l2 * (codes**2).sum(1)) / 2
    primal = loss + alpha * (weights * abs(codes)).sum(1)
    dual = (residual * x).sum(1) / scale - loss / scale**2
    return (primal - dual) / np.where(primal > 0, primal, 1)


def dense(codes: Any) -> Any:
    """NumPy rows, from a tensor or from SPAMS's sparse columns."""
    if isinstance(codes, Tensor):
        return codes.numpy(force=True)
    return codes.toarray().T if hasattr(codes, "toarray") else codes


@functools.cache
def _spams_module() -> Any:
    try:
        return importlib.import_module("spams")
    except ImportError:
        raise MissingData('it needs SPAMS: pip install ".[benchmark]"') from None


def spams(function: str, x: np.ndarray, *matrices: np.ndarray, **options: Any) -> Any:
    """Our rows are its Fortran columns, so nothing is copied. Its result is left as columns."""
    call = getattr(_spams_module(), function)
    columns = (np.asfortranarray(matrix.T) for matrix in (x, *matrices))
    return call(*columns, **{"numThreads": min(len(x), torch.get_num_threads())} | options)


def best_spams(*args: Any, **options: Any) -> Timed:
    """On all threads or on one, which is quicker where rows are cheap."""
    runs = (best(spams, *args, **options, numThreads=n) for n in {1, torch.get_num_threads()})
    return min(runs, key=lambda run: run.seconds)


def scikit_learn(x: np.ndarray, atoms: np.ndarray, alpha: float, algorithm: str) -> np.ndarray:
    jobs = torch.get_num_threads() if x.size * len(atoms) > 1e6 else None  # workers cost 0.1 s
    with warnings.catch_warnings(action="ignore"):
        return sparse_encode(x, atoms, algorithm=algorithm, alpha=alpha, max_iter=5000, n_jobs=jobs)


class PlainFista:
    """Batched FISTA as one would write it in torch, with whichever product is cheaper."""

    def __init__(self, atoms: Tensor, alpha: float) -> None:
        step = 1 / float(torch.linalg.matrix_norm(atoms, 2)) ** 2
        self.atoms, self.back, self.threshold = atoms, step * atoms.T, step * alpha
        self.lateral = None
        if len(atoms) <= 2 * atoms.shape[1]:
            self.lateral = torch.eye(len(atoms)).to(atoms) - atoms @ self.back

    def iterates(self, x: Tensor) -> Iterator[Tensor]:
        drive = x @ self.back
        codes = point = torch.zeros_like(drive)
        for momentum in momenta():
            if self.lateral is None:
                moved = point.addmm(x.addmm(point, self.atoms, alpha=-1), self.back)
            else:
                moved = drive.addmm(point, self.lateral)
            previous, codes = codes, torch.nn.functional.softshrink(moved, self.threshold)
            point = previous.lerp(codes, 1 + momentum)
            yield codes

    def __call__(self, x: Tensor, steps: int) -> Tensor:
        iterates = self.iterates(x)
        for _ in range(steps - 1):
            next(iterates)
        return next(iterates)


def plain_robust_admm(x: Tensor, atoms: Tensor, steps: int, rho: float = 100.0) -> Tensor:
    """Batched ADMM for min |z|_1 + |e|_1 subject to z @ D + e = x, with one cached inverse."""
    inverse = torch.linalg.inv(atoms @ atoms.T + torch.eye(len(atoms)).to(atoms))
    codes = code_duals = x.new_zeros(len(x), len(atoms))
    errors = error_duals = torch.zeros_like(x)
    for _ in range(steps):
        fitted = (codes - code_duals).addmm(x - errors + error_duals, atoms.T) @ inverse
        code_state = fitted + code_duals
        error_state = (x + error_duals).addmm_(fitted, atoms, alpha=-1)
        codes = torch.nn.functional.softshrink(code_state, 1 / rho)
        errors = torch.nn.functional.softshrink(error_state, 1 / rho)
        code_duals, error_duals = code_state - codes, error_state - errors
    return codes


def class_residuals(x: np.ndarray, atoms: np.ndarray, labels: np.ndarray, codes: Any) -> np.ndarray:
    """(n_rows, n_classes), for the classes in sorted order."""
    members = (labels == name for name in np.unique(labels))
    return np.stack([np.linalg.norm(x - codes[:, m] @ atoms[m], axis=1) for m in members], 1)


def crc(x: np.ndarray, atoms: np.ndarray, labels: np.ndarray, ridge: float = 1e-3) -> np.ndarray:
    """Labels by collaborative representation (Zhang, Yang & Feng 2011)."""
    atoms, names = atoms.astype(np.float64), np.unique(labels)
    codes = x @ np.linalg.solve(atoms @ atoms.T + ridge * np.eye(len(atoms)), atoms).T
    sizes = np.stack([np.linalg.norm(codes[:, labels == name], axis=1) for name in names], 1)
    return names[(class_residuals(x, atoms, labels, codes) / sizes).argmin(1)]
