"""The teacher on a GPU: each row is searched in float32, then refined and certified in float64.

The host waits once, for the gaps. Rows that fall short go on by `working_sets`, as do problems that
have a mask or no Gram matrix, and devices that have no kernels.
"""

import torch
from torch import Tensor

from lista._core.devices import device_of
from lista.kernels import backend
from lista.kernels.gap import borrowed_gap, is_settled
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solved, Stopping
from lista.solvers.iteration import iterate
from lista.solvers.unit_rows import UnitRows
from lista.solvers.working_sets import working_sets

KERNELS = "active_set", "duality_gaps"


def teach_in_torch(
    problem: Problem, batch: Batch, stopping: Stopping, dtype: torch.dtype
) -> Solved:
    """The gaps may be on the host, if the signals are."""
    device, home, atoms, found = problem.device, device_of(batch.signals), problem.atoms, None
    steps = min(stopping.max_iter, 8 * atoms.rank + 64)
    if batch.mask is None and atoms.has_gram and all(backend.has(name, device) for name in KERNELS):
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            batch = batch.on(device)
            found = _first_pass(problem, batch, stopping, steps, dtype)
    if found is None:
        return iterate(working_sets, problem, batch, stopping, dtype)
    codes, gaps, pending = found
    if len(pending):
        # Even with no steps left, these need the problem's own certificate.
        stopping = stopping._replace(max_iter=max(1, stopping.max_iter - steps))
        rows = pending.to(device)
        batch = Batch(batch.signals[rows], init=codes[rows].nan_to_num(0, 0, 0))
        rest = iterate(working_sets, problem.select(rows), batch, stopping, dtype)
        codes[rows], gaps[pending] = rest.codes, rest.gaps.cpu()
    return Solved(codes, gaps.to(device, non_blocking=True) if home == device else gaps)


def _grams(atoms: UnitAtoms) -> tuple[Tensor, Tensor]:
    """With the elastic-net term, in float64 and in float32."""
    if "grams" not in atoms.layouts:
        gram = atoms.gram + atoms.ridge.diag() if atoms.l2 else atoms.gram
        atoms.layouts["grams"] = gram.contiguous(), gram.float().contiguous()
    return atoms.layouts["grams"]


def _first_pass(
    problem: Problem, batch: Batch[Tensor], stopping: Stopping, steps: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The codes; and on the host, their gaps and the rows that must go on."""
    atoms, tol = problem.atoms, stopping.tol
    rows, (gram, rough) = UnitRows.create(problem, batch.signals), _grams(atoms)
    arrays = gram, rows.targets, rows.thresholds, rows.start(problem, batch, stopping.max_iter)
    settings = problem.penalty.positive, tol / 100, steps, atoms.rank
    if (found := backend.attempt("active_set", *arrays, *settings, rough)) is None:
        return None
    signals, scales, thresholds = rows.signals, rows.scales, rows.raw_thresholds
    del rows, arrays

    # The last set is the codes as returned. If those are rounded, the first lends its dual point.
    sets = found.new_empty(1 if dtype is torch.float64 else 2, *found.shape)
    codes = torch.empty_like(found, dtype=dtype)
    torch.mul(torch.div(found, atoms.norms, out=sets[0]), scales, out=codes)
    torch.div(codes, scales, out=sets[-1])
    del found
    if (results := _certify(problem, signals, sets, thresholds)) is None:
        return None
    (exact_objective, exact), (objective, own) = (results[:, which] for which in (0, -1))
    best = own.fmin(borrowed_gap(objective, objective, exact_objective, exact, exact_objective))
    done = is_settled(own, exact, tol) & ~own.isnan()
    return codes, best, (~done).nonzero()[:, 0]


def _certify(problem: Problem, signals: Tensor, sets: Tensor, thresholds: Tensor) -> Tensor | None:
    """`certify` for each set of codes, on the host; NaN for a row that needs more of it."""
    penalty = problem.penalty
    residuals = problem.residuals(signals, sets)
    correlations = problem.operator.adjoint(residuals)
    if penalty.l2:
        correlations.sub_(sets, alpha=penalty.l2)
        residuals = torch.cat([residuals, sets * penalty.l2**0.5], -1)
    arrays = sets, residuals, correlations, thresholds
    results = backend.attempt("duality_gaps", *arrays, penalty.positive)
    return None if results is None else results.cpu()
