"""`lista.solve`: check the input, and report what is uncertified."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.chunks import GPU_SLAB
from lista._core.conversion import ArrayLike, Rows, float_type
from lista._core.devices import Device, ignores_default_device
from lista._core.errors import ConvergenceWarning, InputError, ZeroCodesWarning
from lista.problem import zero_codes
from lista.problem.convolution import Convolution
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem, count_atoms, device_for
from lista.solvers.batch import Batch, Stopping
from lista.solvers.driver import solve_rows
from lista.solvers.gradients import Inputs, with_gradients
from lista.solvers.image_rows import as_images, as_rows
from lista.solvers.intake import as_batch, like_signals
from lista.solvers.methods import DEFAULT_TOL, method_for
from lista.solvers.solution import Solution


@ignores_default_device
def solve(
    x: ArrayLike,
    dictionary: ArrayLike | Operator | Convolution,
    alpha: ArrayLike | None = None,
    *,
    epsilon: ArrayLike | None = None,
    method: str = "cd",
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    positive: bool = False,
    weights: ArrayLike | None = None,
    l2: float = 0.0,
    sum_to: float | None = None,
    exclude: ArrayLike | None = None,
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
        dictionary: Atoms of any norm, (n_atoms, n_features), or a `Dictionary` of them. With a
            `Convolution`, a row is a whole image or signal: it gives the shapes, and takes neither
            `epsilon`, `sum_to`, `exclude`, nor an alpha or a weight of 0.
        alpha, epsilon: A number, or one for each row, (...). With `positive` or `sum_to`, alpha
            may be 0: that is non-negative least squares, or least squares on the simplex.
        method: "cd" (the teacher, and by far the fastest), "ista", "fista" or "admm".
        tol: A row stops when its duality gap is at most this share of its objective.
        max_iter: The most steps for a row: iterations, coordinate updates and pivots.
        positive: Allow no negative codes.
        weights: Factors on the penalty, to broadcast against the codes: 0 frees an atom, and
            infinity bars it.
        l2: The elastic-net term.
        sum_to: What each row's code must add up to.
        exclude: The number of an atom that each row may not use, (...), or of several, (..., k).
        mask: True where `x` is observed; the rest may be NaN. Broadcasts against `x`.
        init: Codes to start from, (..., n_atoms).
        sparse: Return the codes as a CSR matrix (COO for a `Convolution`), never all dense.
        device: Where to compute: by default where `x` is; "auto" takes CUDA for all but small work.
        progress: Show a progress bar.

    Returns:
        The codes, (..., n_atoms), and each row's gap. Rows that miss `tol` are flagged in
        `converged`, and one `ConvergenceWarning` counts them. Dense codes have gradients for
        `x`, the atoms, `alpha`, `epsilon` and `weights`.

    >>> lista.solve([[3.0, 0.5]], [[1, 0], [0, 1]], alpha=1).codes.tolist()
    [[2.0, 0.0]]
    """
    if (alpha is None) == (epsilon is None):
        raise InputError("pass either alpha (the lasso) or epsilon (a bound on the residual)")
    images = None
    if isinstance(dictionary, Convolution):
        for name, value in ("epsilon", epsilon), ("sum_to", sum_to), ("exclude", exclude):
            if value is not None:
                raise InputError(
                    f"{name} needs a Dictionary; a Convolution takes alpha and weights"
                )
        images = as_rows(dictionary, x, alpha, weights, mask, init)
        _, dictionary, x, alpha, weights, mask, init = images
    signals = checks.as_real(x, "x")
    bounds, level = None, 1.0 if alpha is None else alpha
    if epsilon is not None:
        if l2 or sum_to is not None:
            raise InputError(f"{'l2' if l2 else 'sum_to'} goes with alpha, not with epsilon")
        bounds = checks.for_each_row(epsilon, "epsilon", signals.shape[:-1])
    if type(level) is float and level and weights is None and exclude is None and sum_to is None:
        penalty = Penalty.create(level, positive, None, l2)
    else:
        shape = *signals.shape[:-1], count_atoms(dictionary) if images is None else images.width
        penalty = Penalty.create(1.0, positive, None, l2)
        penalty = penalty.for_rows(shape, level, weights, exclude, sum_to)
    problem = Problem.create(dictionary, penalty, device_for(signals, dictionary, device))
    options = method, max_iter, mask, bounds, sparse, progress
    solution = solve_problem(problem, signals, tol, init, *options)
    if (given := Inputs(x, dictionary, alpha, weights, epsilon)).want_gradients():
        solution = replace(solution, codes=with_gradients(solution.codes, problem, given, mask))
    return solution if images is None else as_images(solution, images)


def solve_problem(
    problem: Problem,
    signals: Rows,
    tol: float,
    init: ArrayLike | None = None,
    method: str = "cd",
    max_iter: int | None = None,
    mask: ArrayLike | None = None,
    epsilon: float | Tensor | None = None,
    sparse: bool = False,
    progress: bool = False,
) -> Solution:
    """`solve`, once the problem is posed."""
    chosen, tol = method_for(problem, method), checks.number(tol, "tol", zero=True)
    steps = chosen.max_iter(problem) if max_iter is None else checks.count(max_iter, "max_iter")
    solver, stopping = chosen.solve, Stopping(tol, min(steps, 2**31 - 1))
    batch = as_batch(problem, signals, mask, init, sparse)
    if not (quick := epsilon is None and chosen.outruns_checks(problem)):
        checks.require_finite(batch.signals, "x", batch.mask)
    if init is not None:
        batch = chosen.start(problem, batch)
    dtype = float_type(signals)
    codes, gaps = solve_rows(problem, batch, dtype, stopping, solver, epsilon, sparse, progress)
    converged = gaps <= tol
    if np.count_nonzero(converged) < len(gaps):  # quicker than `all` on a few rows
        if quick:
            checks.require_finite(batch.signals, "x", batch.mask)
        warnings.warn(uncertified_message(gaps, tol), ConvergenceWarning, stacklevel=4)
    elif (
        epsilon is None
        and not np.count_nonzero(gaps)
        and not (codes.values() if sparse else codes).any()
    ):
        _warn_if_alpha_is_the_cause(problem, batch)
    gap = torch.from_numpy(
        gaps.astype(np.float32 if dtype is torch.float32 else np.float64, copy=False)
    )
    gap = gap if gap.dtype is dtype else gap.to(dtype)
    return Solution(*like_signals(signals, codes, gap, torch.from_numpy(converged)))


def _warn_if_alpha_is_the_cause(problem: Problem, batch: Batch) -> None:
    if (penalty := problem.penalty).row_factors is not None or penalty.by_entry:
        return
    if problem.width > GPU_SLAB:  # the figure would take several dense codes to find
        warnings.warn(f"every code is zero at alpha={penalty.alpha:g}", ZeroCodesWarning, 5)
    else:
        rows = batch.signals, problem.device, batch.mask
        useful = zero_codes.useful_alpha(penalty.alpha, problem.largest_useful_alpha, *rows)
        if 0 < useful <= penalty.alpha:
            warnings.warn(zero_codes.too_large(penalty.alpha, useful), ZeroCodesWarning, 5)


def uncertified_message(gaps: np.ndarray, tol: float) -> str:
    missed, infeasible = ~(gaps <= tol), np.isposinf(gaps)
    message = f"{missed.sum()} of {gaps.size} rows did not converge to a relative gap of {tol:g}"
    if (known := gaps[missed & np.isfinite(gaps)]).size:
        message += f" (the worst is {known.max():.2g})"
    if infeasible.any():
        message += f"; {infeasible.sum()} are infeasible: no code meets their epsilon or sum_to"
    return message + ". They are False in Solution.converged."
