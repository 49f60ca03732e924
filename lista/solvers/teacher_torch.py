"""The teacher on a GPU: guess the supports in float32, then pivot on working sets in float64.

Every stage stays on the device. The host reads a few sizes a round, and nothing within one.
"""

import torch
from torch import Tensor

from lista._core.chunks import GPU_SLAB, chunks
from lista._core.norms import row_scales
from lista.kernels import backend, warm_start
from lista.kernels.reference import ROUNDING, admm_step
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.certificate import certify
from lista.problem.problem import Problem
from lista.solvers.admm import Splitting
from lista.solvers.batch import Batch, Iterates, Stopping

JITTER, SMALLEST_PIVOT = 1e-12, 1e-9


def _guess(
    problem: Problem, signals: Tensor, targets: Tensor, thresholds: Tensor, max_iter: int
) -> tuple[Tensor, Tensor, int]:
    """Codes, scores that rank the other atoms, and the most steps that any row took."""
    atoms, positive, spent = problem.atoms, problem.penalty.positive, 0
    codes, scores = torch.zeros_like(targets), problem.penalty.pull(targets) - thresholds
    difficulty = (problem.penalty.pull(targets) / thresholds).amax(-1, keepdim=True)
    hard = (difficulty[:, 0] > warm_start.MIN_DIFFICULTY) & atoms.suits_admm(positive)
    hard &= max_iter > warm_start.MIN_BUDGET
    if len(rows := hard.nonzero()[:, 0]):
        split = Splitting.create(problem, difficulty[rows], thresholds[rows])
        split = Splitting(*(part.float() for part in split))
        rounds = (
            warm_start.iterations(difficulty[rows]).clamp(max=warm_start.MAX_ITERATIONS).floor()
        )
        aims, factor = (signals[rows] @ atoms.spectrum.basis).float(), atoms.spectrum.factor.float()
        state, spent = torch.zeros_like(split.thresholds), int(rounds.max())
        for step in range(spent):
            moved = admm_step(state, split.codes(state, positive), aims, factor, split.gains)
            state = moved.where(step < rounds, state)
        codes[rows] = split.codes(state, positive).double()
        scores[rows] = ((problem.penalty.pull(state) - split.thresholds) * split.rho).double()
    if atoms.has_gram and len(rows := (~hard).nonzero()[:, 0]):
        steps = min(warm_start.DESCENT_STEPS, max_iter)
        guessed, drive = backend.run(
            "coordinate_descent",
            atoms.coupling,
            targets[rows].float(),
            thresholds[rows].float(),
            positive,
            steps,
        )
        codes[rows], scores[rows] = guessed.double(), problem.penalty.pull(drive) - thresholds[rows]
        spent = max(spent, steps)
    return codes, scores, spent


def _gram(atoms: UnitAtoms, unit: Tensor, chosen: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None and atoms.has_gram:
        gram = atoms.gram[chosen[:, :, None], chosen[:, None, :]]
    else:
        visible = unit[chosen] if mask is None else unit[chosen] * mask[:, None, :]
        gram = visible @ visible.mT
    gram.diagonal(dim1=1, dim2=2).add_(atoms.ridge[chosen])
    return gram


def _factor(gram: Tensor, basis: Tensor, jitter: float) -> Tensor:
    block = gram * (basis[:, :, None] & basis[:, None, :])
    block.diagonal(dim1=1, dim2=2).add_(torch.where(basis, jitter, 1.0))
    return torch.linalg.cholesky_ex(block).L


def _pivot(problem: Problem, gram: Tensor, parts: list[Tensor], slack: float, steps: int) -> Tensor:
    """Sweep each Gram matrix on its support in one block step, then pivot."""
    codes, targets, thresholds = parts
    pivots = _factor(gram, codes != 0, JITTER).diagonal(dim1=1, dim2=2).square()
    basis = (codes != 0) & (pivots > SMALLEST_PIVOT)
    codes = codes.where(basis, 0)
    correlations = targets - (gram @ codes[:, :, None])[:, :, 0]
    imbalance = (codes.sign() * thresholds - correlations).where(basis, 0)
    # Its Gram entries against the basis are all that defines the artificial atom.
    columns = torch.cat([gram, imbalance[:, :, None]], -1) * basis[:, :, None]
    size, outside = gram.shape[-1], ~basis[:, :, None] & ~basis[:, None, :]
    identity = torch.eye(size, size + 1, dtype=gram.dtype, device=gram.device)
    inside = torch.nn.functional.pad(basis, (0, 1))
    columns = torch.where(inside[:, None, :], -identity, columns)
    root = torch.linalg.solve_triangular(_factor(gram, basis, 0.0), columns, upper=False)
    tableau = torch.nn.functional.pad(gram * outside, (0, 1, 0, 1))
    tableau.baddbmm_(root.mT, root, alpha=-1)
    vectors = (torch.nn.functional.pad(part, (0, 1)) for part in (codes, correlations, thresholds))
    return backend.run("pivot", tableau, *vectors, problem.penalty.positive, slack, steps)[:, :-1]


def teacher(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    atoms, unit = problem.atoms, problem.atoms.unit
    scales = row_scales(batch.signals)
    signals, mask = batch.signals / scales, batch.mask
    targets, thresholds = signals @ unit.T, problem.thresholds() / scales / atoms.norms
    codes, scores, spent = batch.first_codes(problem) * atoms.norms / scales, None, 0
    if batch.init is None and mask is None:
        codes, scores, spent = _guess(problem, signals, targets, thresholds, stopping.max_iter)
    lowest, patience = torch.full_like(scales[:, 0], torch.inf), warm_start.PATIENCE

    while patience and spent < stopping.max_iter:
        if scores is None:
            residuals = signals - codes @ unit
            residuals = residuals if mask is None else residuals * mask
            scores = problem.penalty.pull(residuals @ unit.T) - thresholds
        largest = int((codes != 0).sum(-1).max())
        if not atoms.l2:
            largest = min(largest, atoms.n_features)
        violators = int(((scores > ROUNDING) & (codes == 0)).sum(-1).max())
        size = min(atoms.n_atoms, warm_start.working_set_size(largest, violators))
        # The largest codes come first, and are the ones kept among dependent atoms.
        support = codes.abs().topk(largest).indices
        kept = torch.zeros_like(codes).scatter_(1, support, codes.gather(1, support))
        ranks = torch.where(kept != 0, kept.abs() + scores.amax(-1, keepdim=True).abs() + 1, scores)
        chosen = ranks.topk(size).indices
        steps = min(2 * size + 16, stopping.max_iter - spent)
        codes, spent = torch.zeros_like(codes), spent + steps
        gathered = atoms.has_gram and mask is None
        width = size * max(size, 0 if gathered else atoms.n_features)
        for rows in chunks(len(codes), width, GPU_SLAB // 2):
            gram = _gram(atoms, unit, chosen[rows], None if mask is None else mask[rows])
            parts = [part[rows].gather(1, chosen[rows]) for part in (kept, targets, thresholds)]
            solved = _pivot(problem, gram, parts, stopping.tol / 100, steps)
            codes[rows].scatter_(1, chosen[rows], solved.nan_to_num(0, 0, 0))

        found = codes * scales / atoms.norms
        keep = yield found
        problem, batch, scores = problem.select(keep), batch.select(keep), None
        objective = certify(problem, batch.signals, found[keep], batch.mask).objective
        patience -= not (objective < lowest[keep]).any()
        lowest, mask = torch.minimum(objective, lowest[keep]), batch.mask
        codes, scales, signals = codes[keep], scales[keep], signals[keep]
        targets, thresholds = targets[keep], thresholds[keep]
    yield codes * scales / atoms.norms
