"""Solve any number of checked rows, slab by slab."""

import numpy as np
import torch
from torch import Tensor

from lista._core.chunks import in_slabs
from lista._core.devices import CPU, device_of
from lista._core.memory import require_room
from lista._core.sparse_rows import SparseRows, csr_tensor
from lista.problem.problem import Problem
from lista.solvers.batch import Batch, Solver, Stopping
from lista.solvers.constrained import solve_constrained
from lista.solvers.teacher import teach


def solve_rows(
    problem: Problem,
    batch: Batch,
    dtype: torch.dtype,
    stopping: Stopping,
    solver: Solver = teach,
    epsilon: float | Tensor | None = None,
    sparse: bool = False,
    progress: bool = False,
) -> tuple[Tensor, np.ndarray]:
    """Codes, on the signals' device unless they are sparse, and float64 gaps."""
    n_rows, n_atoms, home = len(batch.signals), problem.operator.n_atoms, device_of(batch.signals)
    if not sparse:
        size, job = n_rows * n_atoms * dtype.itemsize, f"coding {n_rows:,} rows"
        require_room(size, job, "pass sparse=True, or fewer rows", home)
        plain = dtype.itemsize >= 4 and epsilon is None and not progress
        if plain and not problem.penalty.by_entry and home == problem.device == CPU:
            solved = solver(problem, batch, stopping, dtype)  # it chunks by itself, with no copy
            return solved.codes.to_dense(), solved.gaps.numpy()
    gaps, title = np.empty(n_rows), "solving for codes" if progress else None

    def solve_slab(rows: slice) -> Tensor:
        part = problem.select(rows), batch.select(rows), stopping, dtype
        bounds = epsilon[rows] if isinstance(epsilon, Tensor) else epsilon
        found = solver(*part) if bounds is None else solve_constrained(solver, bounds, *part)
        gaps[rows] = found.gaps.cpu().numpy()
        return found.codes

    least = problem.operator.least_rows
    parts = in_slabs(solve_slab, n_rows, problem.width, problem.device, title=title, least=least)
    if sparse:
        packed = (SparseRows.of(codes) for _, codes in parts)
        return csr_tensor(packed, n_atoms, dtype), gaps
    dense = torch.empty((n_rows, n_atoms), dtype=dtype, device=home)
    for rows, codes in parts:
        dense[rows] = codes.to_dense()
    return dense, gaps
