"""Thin out a dense warm start: the teacher's work grows with the cube of a start's support."""

import torch

from lista._core import checks
from lista._core.chunks import chunks
from lista._core.conversion import to_tensor
from lista.problem.certificate import certify
from lista.problem.problem import Problem
from lista.solvers.batch import Batch

CLOSE = 0.1  # a relative gap under which a start's support is worth keeping, however large


def with_thin_start(whole: Problem, batch: Batch) -> Batch:
    """Without the elastic-net term, some optimal code has no more atoms than there are features."""
    atoms, start = whole.atoms, batch.init
    assert start is not None
    if atoms.n_atoms <= atoms.n_features:
        return batch
    for rows in chunks(len(start), atoms.n_atoms):
        if not ((start[rows] != 0).sum(1) > 2 * atoms.n_features).any():
            continue
        if start is batch.init:
            start = to_tensor(checks.as_real(start, "init")).clone()
        problem, part = whole.select(rows), batch.select(rows).on(atoms.device)
        codes = part.first_codes(problem)
        sizes = codes.abs() * atoms.norms
        keep = torch.zeros_like(codes, dtype=torch.bool)
        keep.scatter_(1, sizes.topk(atoms.n_features).indices, True)
        if atoms.l2:  # keep what a coordinate step would not set to zero
            pull = problem.residuals(part.signals, codes, part.mask) @ problem.dictionary.T
            pull += codes * (atoms.norms.square() - atoms.l2)
            close = certify(problem, part.signals, codes, part.mask).gap[:, None] < CLOSE
            keep |= close & (problem.penalty.pull(pull) > problem.thresholds())
        keep |= (codes != 0).sum(1, keepdim=True) <= 2 * atoms.n_features
        start[rows] = (codes * keep).to(start)
    return batch._replace(init=start)
