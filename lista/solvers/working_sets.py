"""The torch teacher's general path: rounds of exact solves on working sets, in float64."""

import torch
from torch import Tensor

from lista._core.chunks import GPU_SLAB, chunks
from lista.kernels import backend, warm_start
from lista.kernels.unit_atoms import UnitAtoms
from lista.problem.certificate import certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Iterates, Stopping
from lista.solvers.unit_rows import UnitRows

ROUNDING = 1e-14  # a violation under this is noise


def _choose(problem: Problem, rows: UnitRows, codes: Tensor, mask: Tensor | None) -> Tensor:
    """Each row's largest codes, then its worst violators."""
    atoms, unit = problem.atoms, problem.atoms.unit
    residuals = rows.signals - codes @ unit
    residuals = residuals if mask is None else residuals * mask
    scores = problem.penalty.pull(residuals @ unit.T) - rows.thresholds
    counts = torch.stack([(codes != 0).sum(-1), ((scores > ROUNDING) & (codes == 0)).sum(-1)])
    largest, violators = counts.amax(-1).tolist()
    largest = min(largest, atoms.rank)
    support = codes.abs().topk(largest)
    ranks = scores.gather(1, support.indices).where(support.values == 0, torch.inf)
    size = min(atoms.n_atoms, warm_start.working_set_size(largest, violators))
    return scores.scatter_(1, support.indices, ranks).topk(size).indices


def _gram(atoms: UnitAtoms, chosen: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None and atoms.has_gram:
        gram = atoms.gram[chosen[:, :, None], chosen[:, None, :]]
    else:
        visible = atoms.matrix[chosen].div_(atoms.norms[chosen, None])
        visible = visible if mask is None else visible.mul_(mask[:, None, :])
        gram = visible @ visible.mT
    gram.diagonal(dim1=1, dim2=2).add_(atoms.ridge[chosen])
    return gram


def working_sets(problem: Problem, batch: Batch[Tensor], stopping: Stopping) -> Iterates:
    atoms, rows = problem.atoms, UnitRows.create(problem, batch.signals)
    codes, steps_left = rows.start(problem, batch, stopping.max_iter), stopping.max_iter
    lowest, patience = torch.full_like(rows.scales[:, 0], torch.inf), warm_start.PATIENCE
    while patience and steps_left:
        chosen = _choose(problem, rows, codes, batch.mask)
        size, gathered = chosen.shape[1], atoms.has_gram and batch.mask is None
        steps, start, codes = min(2 * size + 16, steps_left), codes, torch.zeros_like(codes)
        settings = problem.penalty.positive, stopping.tol / 100, steps, min(size, atoms.rank)
        width = size * max(size, 0 if gathered else atoms.n_features)
        for part in chunks(len(codes), width, GPU_SLAB // 2):
            gram = _gram(atoms, chosen[part], None if batch.mask is None else batch.mask[part])
            vectors = (
                v[part].gather(1, chosen[part]) for v in (rows.targets, rows.thresholds, start)
            )
            codes[part].scatter_(
                1, chosen[part], backend.run("active_set", gram, *vectors, *settings)
            )
        found = codes * rows.scales / atoms.norms
        keep = yield found
        problem, batch, rows = problem.select(keep), batch.select(keep), rows.select(keep)
        objective = certify(problem, batch.signals, found[keep], batch.mask).objective
        patience -= not (objective < lowest[keep]).any()
        codes, lowest, steps_left = codes[keep], objective.fmin(lowest[keep]), steps_left - steps
