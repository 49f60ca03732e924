"""`lista.solve`: check the input, solve it slab by slab, and report what is uncertified."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, Rows, float_type
from lista._core.devices import CPU, Device, device_of
from lista._core.errors import ConvergenceWarning, InputError, ZeroCodesWarning
from lista._core.memory import require_room
from lista._core.progress import progress_bar
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Stopping
from lista.solvers.certified import METHODS, NUMPY_TYPES, runs_in_numba, solve_batch
from lista.solvers.constrained import solve_constrained
from lista.solvers.solution import Solution, SparseRows
from lista.solvers.start import with_thin_start
from lista.solvers.teacher_cpu import teach_on_cpu

DEFAULT_TOL = 1e-4
CACHE_SLAB_ENTRIES = 2**18  # for torch's element-wise steps on a CPU
SLAB_ENTRIES = 2**22
GPU_SLAB_ENTRIES = 2**25


def solve(
    x: ArrayLike,
    dictionary: ArrayLike,
    alpha: float | None = None,
    *,
    epsilon: float | None = None,
    method: str = "cd",
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    positive: bool = False,
    weights: ArrayLike | None = None,
    l2: float = 0.0,
    mask: ArrayLike | None = None,
    init: ArrayLike | None = None,
    sparse: bool = False,
    device: Device = None,
    progress: bool = False,
) -> Solution:
    """Sparse codes for each row of `x`, each with a certificate.

    With `alpha`:    min |x - z @ D|^2 / 2 + alpha * weights @ |z| + l2 * |z|^2 / 2
    With `epsilon`:  min weights @ |z|  subject to  |x - z @ D| <= epsilon, which may be 0

    Args:
        x: Signals, (..., n_features). Results have its device and float type.
        dictionary: Atoms of any norm, (n_atoms, n_features).
        method: "cd" (the teacher, and by far the fastest), "ista", "fista" or "admm".
        tol: A row stops when its duality gap is at most this share of its objective.
        max_iter: The most steps for a row: iterations, coordinate updates and pivots.
        positive: Allow no negative codes.
        weights: A positive factor on each atom's penalty, (n_atoms,).
        l2: The elastic-net term.
        mask: True where `x` is observed; the rest may be NaN. Broadcasts against `x`.
        init: Codes to start from, (..., n_atoms).
        sparse: Return the codes as a CSR matrix, never holding them all dense.
        device: Where to compute: by default where `x` is; "auto" takes CUDA if there is any.
        progress: Show a progress bar.

    Rows that miss `tol` are flagged in `converged`, and one `ConvergenceWarning` counts them.
    """
    signals = checks.as_real(x, "x")
    home, dtype = device_of(signals), float_type(signals)
    if (alpha is None) == (epsilon is None):
        raise InputError("pass either alpha (the lasso) or epsilon (a bound on the residual)")
    if epsilon is not None:
        epsilon = checks.number(epsilon, "epsilon", zero=True)
        if l2:
            raise InputError("l2 goes with alpha, not with epsilon")
    method, tol = checks.choice(method, "method", METHODS), checks.number(tol, "tol", zero=True)
    problem = Problem.create(
        dictionary,
        1.0 if alpha is None else alpha,
        positive=positive,
        weights=weights,
        l2=l2,
        device=home if device is None else device,
    )
    if max_iter is None:
        stopping = default_stopping(problem, method, tol)
    else:
        stopping = Stopping(tol, min(checks.count(max_iter, "max_iter"), 2**31 - 1))
    batch, leading = _check_batch(problem, signals, mask, init), signals.shape[:-1]
    if sparse and len(leading) != 1:
        raise InputError("sparse=True needs x of the shape (n_samples, n_features)")

    if init is not None and method == "cd":
        batch = with_thin_start(problem, batch)
    codes, gaps = solve_rows(problem, batch, dtype, stopping, method, epsilon, sparse, progress)
    converged = gaps <= tol
    if not converged.all():
        warnings.warn(uncertified_message(gaps, tol), ConvergenceWarning, stacklevel=2)
    elif epsilon is None and not gaps.any() and not (codes.values() if sparse else codes).any():
        _warn_if_alpha_is_the_cause(problem, batch)
    if len(leading) != 1:
        codes = codes.reshape(*leading, codes.shape[-1])
        gaps, converged = gaps.reshape(leading), converged.reshape(leading)
    gap = torch.from_numpy(gaps.astype(NUMPY_TYPES.get(dtype, np.float64)))
    results = codes, gap if dtype in NUMPY_TYPES else gap.to(dtype), torch.from_numpy(converged)
    if home is CPU and codes.is_cpu:
        return Solution(*results)
    return Solution(*(part.to(home) for part in results))


def _warn_if_alpha_is_the_cause(problem: Problem, batch: Batch) -> None:
    if message := problem.all_zero_message(batch.signals, batch.mask):
        warnings.warn(message, ZeroCodesWarning, stacklevel=3)


def default_stopping(problem: Problem, method: str = "cd", tol: float = DEFAULT_TOL) -> Stopping:
    """Enough steps for any row that can converge; the teacher stops by itself when it stalls."""
    atoms = problem.atoms
    rank = atoms.n_atoms if atoms.l2 else min(atoms.n_atoms, atoms.n_features)
    return Stopping(tol, 10_000 + 500 * rank if method == "cd" else 100_000)


def uncertified_message(gaps: np.ndarray, tol: float) -> str:
    missed, infeasible = ~(gaps <= tol), np.isposinf(gaps)
    message = f"{missed.sum()} of {gaps.size} rows did not converge to a relative gap of {tol:g}"
    if (known := gaps[missed & np.isfinite(gaps)]).size:
        message += f" (the worst is {known.max():.2g})"
    if infeasible.any():
        message += f"; {infeasible.sum()} are infeasible: no code brings them within epsilon"
    return message + ". They are False in Solution.converged."


def _check_batch(problem: Problem, signals: Rows, mask: Any, init: Any) -> Batch:
    shape, atoms = tuple(signals.shape), problem.atoms
    if 0 in shape:
        raise InputError(f"x is empty: its shape is {shape}")
    checks.require_features(signals, atoms.n_features)
    if mask is not None:
        mask = checks.as_real(mask, "mask")
        if mask.dtype not in (bool, torch.bool):
            if not ((mask == 0) | (mask == 1)).all():
                raise InputError("mask must hold only True (observed) and False, or 1 and 0")
            mask = mask != 0
        try:
            mask = mask.expand(shape) if isinstance(mask, Tensor) else np.broadcast_to(mask, shape)
        except (ValueError, RuntimeError):
            raise InputError(f"mask has the shape {tuple(mask.shape)}, but x has {shape}") from None
        mask = mask.reshape(-1, atoms.n_features)
    if init is not None:
        init = checks.as_real(init, "init")
        if tuple(init.shape) != (expected := (*shape[:-1], atoms.n_atoms)):
            raise InputError(f"init must have the shape {expected}, not {tuple(init.shape)}")
        checks.require_finite(init := init.reshape(-1, atoms.n_atoms), "init")
    checks.require_finite(signals := signals.reshape(-1, atoms.n_features), "x", mask)
    return Batch(signals, mask, init)


def slab_height(problem: Problem, in_numba: bool) -> int:
    """How many rows to work on at a time."""
    entries = SLAB_ENTRIES if in_numba else CACHE_SLAB_ENTRIES
    entries = entries if problem.atoms.device.type == "cpu" else GPU_SLAB_ENTRIES
    return max(64, entries // max(problem.dictionary.shape))


def _slabs(n_rows: int, height: int, progress: bool) -> Iterator[slice]:
    with progress_bar(progress, "solving for codes", n_rows, "row") as bar:
        for start in range(0, n_rows, height):
            yield slice(start, start + height)
            bar.update(min(height, n_rows - start))


def solve_rows(
    problem: Problem,
    batch: Batch,
    dtype: torch.dtype,
    stopping: Stopping,
    method: str = "cd",
    epsilon: float | None = None,
    sparse: bool = False,
    progress: bool = False,
) -> tuple[Tensor, np.ndarray]:
    """Codes, on the signals' device, and float64 gaps for rows that are already checked."""
    atoms, n_rows, in_numba = problem.atoms, len(batch.signals), runs_in_numba(problem, method)
    if not sparse:
        size, job = n_rows * atoms.n_atoms * dtype.itemsize, f"coding {n_rows:,} rows"
        require_room(size, job, "pass sparse=True, or fewer rows", device_of(batch.signals))
    direct = in_numba and epsilon is None and dtype in NUMPY_TYPES
    if direct and not (sparse or progress):  # the kernel chunks by itself, and writes in place
        out = np.zeros((n_rows, atoms.n_atoms), NUMPY_TYPES[dtype])
        return torch.from_numpy(out), teach_on_cpu(problem, batch, stopping, out)

    height = slab_height(problem, in_numba)
    gaps, rows = np.empty(n_rows), SparseRows(atoms.n_atoms, dtype)
    home = device_of(batch.signals)
    dense = torch.empty((0 if sparse else n_rows, atoms.n_atoms), dtype=dtype, device=home)
    with torch.no_grad(), torch.autocast(atoms.device.type, enabled=False):
        for slab in _slabs(n_rows, height, progress):
            if epsilon is None:
                codes, gap = solve_batch(problem, batch.select(slab), method, stopping, dtype)
            else:
                part = batch.select(slab)
                codes, gap = solve_constrained(problem, part, method, stopping, epsilon, dtype)
            gaps[slab] = gap.cpu().numpy()
            if sparse:
                rows.append(codes)
            else:
                dense[slab] = codes
    return rows.tensor() if sparse else dense, gaps
