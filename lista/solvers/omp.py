"""`lista.omp`: orthogonal matching pursuit (Pati, Rezaiifar & Krishnaprasad 1993)."""

import warnings
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lista._core import checks
from lista._core.chunks import CACHED, slabs
from lista._core.conversion import ArrayLike, float_type
from lista._core.devices import Device, ignores_default_device
from lista._core.errors import ConvergenceWarning, InputError
from lista._core.norms import row_scales
from lista.kernels import backend
from lista.kernels.gap import EXACT_FIT, FREE_SLACK
from lista.problem.dictionary import Dictionary
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem, device_for
from lista.solvers.batch import Batch, Solved, Stopping
from lista.solvers.driver import solve_rows
from lista.solvers.gradients import Inputs, with_gradients
from lista.solvers.intake import as_batch, like_signals
from lista.solvers.on_support import solve_on_support


@dataclass(frozen=True)
class Pursuit:
    """Greedy codes. They have no certificate: another support of their size may fit better.

    Attributes:
        codes: (..., n_atoms), or a sparse CSR matrix with `sparse=True`.
        converged: (...), whether the residual is within `epsilon`, if that was given.

    >>> lista.omp([[3.0, 0.5]], torch.eye(2), epsilon=1).converged.tolist()
    [True]
    """

    codes: Tensor
    converged: Tensor


@ignores_default_device
def omp(
    x: ArrayLike,
    dictionary: ArrayLike | Dictionary,
    n_nonzero: int | None = None,
    *,
    epsilon: ArrayLike | None = None,
    positive: bool = False,
    mask: ArrayLike | None = None,
    sparse: bool = False,
    device: Device = None,
    progress: bool = False,
) -> Pursuit:
    """Add the atom at the smallest angle to the residual, refit by least squares, and repeat.

    Args:
        x: Signals, (..., n_features).
        dictionary: Atoms of any norm, (n_atoms, n_features), or a `Dictionary` of them.
        n_nonzero: Stop at this many atoms.
        epsilon: Stop once the residual's norm is at most this: a number, or one for each row.
        positive: Allow no negative codes. A refit drops any atom whose code it takes to zero.
        mask, sparse, device, progress: As for `solve`.

    Returns:
        The codes, (..., n_atoms), on the device of `x` and in its float type. A row also stops
        when no atom can lower its residual. Dense codes have gradients for `x` and the atoms.

    >>> lista.omp([[3.0, 0.5, -2.0]], torch.eye(3), n_nonzero=2).codes.tolist()
    [[3.0, 0.0, -2.0]]
    """
    if n_nonzero is None and epsilon is None:
        raise InputError(
            "pass n_nonzero (a number of atoms), epsilon (a bound on the residual) or both"
        )
    signals = checks.as_real(x, "x")
    radii = checks.for_each_row(0.0 if epsilon is None else epsilon, "epsilon", signals.shape[:-1])
    problem = Problem.create(
        dictionary, Penalty(1.0, bool(positive)), device_for(signals, dictionary, device)
    )
    if not isinstance(problem.operator, Dictionary):
        raise InputError("omp needs a Dictionary")
    most = problem.atoms.rank
    if (
        n_nonzero is not None
        and (most := checks.count(n_nonzero, "n_nonzero")) > problem.operator.n_atoms
    ):
        raise InputError(f"n_nonzero={most} is more than the {problem.operator.n_atoms} atoms")
    batch = as_batch(problem, signals, mask, None, sparse)
    checks.require_finite(batch.signals, "x", batch.mask)
    column = radii if isinstance(radii, Tensor) else torch.tensor([[radii]], dtype=torch.float64)
    batch, most = (
        batch._replace(radii=column[:, 0].expand(len(batch.signals))),
        min(most, problem.atoms.rank),
    )
    # Atoms that were dropped use up steps too.
    stopping, solver = Stopping(0.0, 3 * most + 32 if positive else most), partial(_pursue, most)
    codes, missed = solve_rows(
        problem, batch, float_type(signals), stopping, solver, None, sparse, progress
    )
    converged = (missed == 0) | (epsilon is None)
    if n_nonzero is None and not converged.all():
        message = f"{(~converged).sum()} of {len(missed)} rows cannot be brought within epsilon"
        warnings.warn(f"{message}. They are False in converged.", ConvergenceWarning, stacklevel=3)
    codes, flags = like_signals(signals, codes, torch.from_numpy(converged))
    if (given := Inputs(x, dictionary)).want_gradients():
        codes = with_gradients(codes, problem, given, mask)
    return Pursuit(codes, flags)


def _pursue(
    most: int, problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype
) -> Solved:
    """A `Solver`, whose gaps are 1 for rows outside their radii and 0 for the others."""
    radii, positive = batch.radii, problem.penalty.positive
    options = radii, most, stopping.max_iter, positive, dtype is torch.float32
    found = backend.attempt("pursue", problem.atoms, batch.signals, batch.mask, *options)
    if found is None:
        places = slabs(len(batch.signals), problem.width, problem.device, CACHED)
        parts = (batch.select(rows).on(problem.device) for rows in places)
        solved = [_in_torch(problem, part, most, stopping.max_iter) for part in parts]
        found = map(torch.cat, zip(*solved, strict=True))
    codes, within = found
    return Solved(codes.to(dtype), (~within).double())


def _in_torch(
    problem: Problem, batch: Batch[Tensor], most: int, steps: int
) -> tuple[Tensor, Tensor]:
    (signals, mask, _, radii), atoms, scales = batch, problem.atoms, row_scales(batch.signals)
    assert radii is not None
    signals = signals / scales
    norms, lengths = signals.norm(dim=-1), atoms.norms
    if mask is not None:
        lengths = (mask.double() @ atoms.unit.square().T).sqrt().clamp(min=1e-150) * lengths
    targets, bounds = (
        problem.operator.adjoint(signals),
        (radii / scales[:, 0]).maximum(EXACT_FIT * norms),
    )
    codes, residuals = torch.zeros_like(targets), signals
    for _ in range(steps):
        support = codes != 0
        pulls = problem.penalty.pull(problem.operator.adjoint(residuals)) / lengths
        best, atom = pulls.masked_fill_(support, 0).max(-1, keepdim=True)
        going = (residuals.norm(dim=-1) > bounds) & (support.sum(-1) < most)
        if not (going := going & (best[:, 0] > FREE_SLACK * norms)).any():
            break
        support.scatter_(1, atom, going[:, None] | support.gather(1, atom))
        fitted = solve_on_support(atoms, support, targets, mask)
        while problem.penalty.positive and (blocked := fitted < 0).any():
            # Go as far toward the fit as keeps the codes non-negative, and drop what reaches zero.
            shares = (codes / (codes - fitted)).where(blocked, 1)
            share = shares.amin(-1, keepdim=True)
            support &= ~(blocked & (shares == share))
            codes = codes.lerp(fitted, share).clamp_(min=0) * support
            fitted = solve_on_support(atoms, support, targets, mask)
        codes, residuals = fitted, problem.residuals(signals, fitted, mask)
    return codes * scales, residuals.norm(dim=-1) <= bounds
