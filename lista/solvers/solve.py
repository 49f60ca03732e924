"""`lista.solve`: check the input, and report what is uncertified."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, Rows, float_type
from lista._core.devices import CPU, Device, device_of
from lista._core.errors import ConvergenceWarning, InputError, ZeroCodesWarning
from lista.problem import zero_codes
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem, device_for
from lista.solvers.batch import Batch, Stopping
from lista.solvers.driver import solve_rows
from lista.solvers.methods import DEFAULT_TOL, default_stopping, solver_for
from lista.solvers.solution import Solution
from lista.solvers.start import with_thin_start


def solve(
    x: ArrayLike,
    dictionary: ArrayLike | Operator,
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
        dictionary: Atoms of any norm, (n_atoms, n_features), or a `Dictionary` of them.
        method: "cd" (the teacher, and by far the fastest), "ista", "fista" or "admm".
        tol: A row stops when its duality gap is at most this share of its objective.
        max_iter: The most steps for a row: iterations, coordinate updates and pivots.
        positive: Allow no negative codes.
        weights: A positive factor on each atom's penalty, (n_atoms,).
        l2: The elastic-net term.
        mask: True where `x` is observed; the rest may be NaN. Broadcasts against `x`.
        init: Codes to start from, (..., n_atoms).
        sparse: Return the codes as a CSR matrix, never holding them all dense.
        device: Where to compute: by default where `x` is; "auto" takes CUDA for all but small work.
        progress: Show a progress bar.

    Returns:
        The codes, (..., n_atoms), and each row's gap. Rows that miss `tol` are flagged in
        `converged`, and one `ConvergenceWarning` counts them.

    >>> lista.solve([[3.0, 0.5]], [[1, 0], [0, 1]], alpha=1).codes.tolist()
    [[2.0, 0.0]]
    """
    signals = checks.as_real(x, "x")
    if (alpha is None) == (epsilon is None):
        raise InputError("pass either alpha (the lasso) or epsilon (a bound on the residual)")
    if epsilon is not None:
        epsilon = checks.number(epsilon, "epsilon", zero=True)
        if l2:
            raise InputError("l2 goes with alpha, not with epsilon")
    penalty = Penalty.create(1.0 if alpha is None else alpha, positive, weights, l2)
    problem = Problem.create(dictionary, penalty, device_for(signals, dictionary, device))
    options = method, max_iter, mask, epsilon, sparse, progress
    return solve_problem(problem, signals, tol, init, *options)


def solve_problem(
    problem: Problem,
    signals: Rows,
    tol: float,
    init: ArrayLike | None = None,
    method: str = "cd",
    max_iter: int | None = None,
    mask: ArrayLike | None = None,
    epsilon: float | None = None,
    sparse: bool = False,
    progress: bool = False,
) -> Solution:
    """`solve`, once the problem is posed."""
    solver, tol = solver_for(problem, method), checks.number(tol, "tol", zero=True)
    if max_iter is None:
        stopping = default_stopping(problem, method, tol)
    else:
        stopping = Stopping(tol, min(checks.count(max_iter, "max_iter"), 2**31 - 1))
    batch, leading = _check_batch(problem, signals, mask, init), signals.shape[:-1]
    if sparse and len(leading) != 1:
        raise InputError("sparse=True needs x of the shape (n_samples, n_features)")
    if init is not None and method == "cd":
        batch = with_thin_start(problem, batch)
    home, dtype = device_of(signals), float_type(signals)
    codes, gaps = solve_rows(problem, batch, dtype, stopping, solver, epsilon, sparse, progress)
    converged = gaps <= tol
    if not converged.all():
        warnings.warn(uncertified_message(gaps, tol), ConvergenceWarning, stacklevel=3)
    elif epsilon is None and not gaps.any() and not (codes.values() if sparse else codes).any():
        alpha, rows = problem.penalty.alpha, (batch.signals, problem.device, batch.mask)
        useful = zero_codes.useful_alpha(alpha, problem.largest_useful_alpha, *rows)
        if 0 < useful <= alpha:
            warnings.warn(zero_codes.too_large(alpha, useful), ZeroCodesWarning, stacklevel=3)
    if len(leading) != 1:
        codes = codes.reshape(*leading, codes.shape[-1])
        gaps, converged = gaps.reshape(leading), converged.reshape(leading)
    gap = torch.from_numpy(gaps.astype(np.float32 if dtype is torch.float32 else np.float64))
    results = codes, gap if gap.dtype is dtype else gap.to(dtype), torch.from_numpy(converged)
    return Solution(*(results if home is CPU else (part.to(home) for part in results)))


def uncertified_message(gaps: np.ndarray, tol: float) -> str:
    missed, infeasible = ~(gaps <= tol), np.isposinf(gaps)
    message = f"{missed.sum()} of {gaps.size} rows did not converge to a relative gap of {tol:g}"
    if (known := gaps[missed & np.isfinite(gaps)]).size:
        message += f" (the worst is {known.max():.2g})"
    if infeasible.any():
        message += f"; {infeasible.sum()} are infeasible: no code brings them within epsilon"
    return message + ". They are False in Solution.converged."


def _check_batch(problem: Problem, signals: Any, mask: Any, init: Any) -> Batch:
    shape, atoms = tuple(signals.shape), problem.operator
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
