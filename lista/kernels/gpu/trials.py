"""For `backend.vouch`: made-up input for the teacher's kernels, and what they must make of it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lista.kernels import reference
from lista.kernels.gap import objective_and_gap

Results = tuple[list[Tensor], list[Tensor]]
Kernel = Callable[..., Any]


def normals(dtype: torch.dtype) -> Callable[..., Tensor]:
    """From a shape to random numbers, which leave torch's own generator alone."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=dtype)


def moved(parts: Any, device: torch.device) -> list[Any]:
    return [part.to(device, copy=True) if isinstance(part, Tensor) else part for part in parts]


def coordinate_descent(
    kernel: Kernel, device: torch.device, n_atoms: int, shared: bool, positive: bool
) -> Results:
    made_up = normals(torch.float32)
    thresholds = made_up(n_atoms) if shared else made_up(3, n_atoms)
    arguments = 0.1 * made_up(n_atoms, n_atoms), made_up(3, n_atoms), thresholds.sigmoid(), positive
    found = kernel(*moved(arguments, device), 4)
    return [part.cpu() for part in found], list(reference.coordinate_descent(*arguments, 4))


def active_set(
    kernel: Kernel, device: torch.device, width: int, slot_counts: tuple[int, ...], single: bool
) -> Results:
    """For each launch, a lasso built around its answer, and a start with two atoms wrong."""
    made_up, n_atoms = normals(torch.float64), width // 2 + 8
    sizes = torch.tensor([5, *(slots + 1 for slots in slot_counts[:-1])])[:, None]
    atoms, shape = torch.arange(n_atoms), (len(sizes), n_atoms)
    factor, signs = 0.2 * made_up(n_atoms, 4), made_up(*shape).sign()
    gram, thresholds = torch.eye(n_atoms) + factor @ factor.T, made_up(*shape).sigmoid()
    codes = signs * (1 + made_up(*shape).abs()) * (atoms < sizes)
    targets = codes @ gram + thresholds * signs.where(atoms < sizes, signs / 2)
    start = (0.9 * codes * (atoms > 0)).where(atoms != sizes, 0.5)
    settings = False, 1e-9, 64, slot_counts[-1], gram.float() if single else None
    return [kernel(*moved((gram, targets, thresholds, start, *settings), device)).cpu()], [codes]


def duality_gaps(kernel: Kernel, device: torch.device, positive: bool) -> Results:
    made_up, shape = normals(torch.float64), (2, 3, 150)
    codes, residuals, correlations = made_up(*shape).relu(), made_up(2, 3, 131), made_up(*shape)
    thresholds, pull = (
        made_up(*shape[1:]).sigmoid(),
        correlations if positive else correlations.abs(),
    )
    objective, gap = objective_and_gap(
        residuals.square().sum(-1),
        (thresholds * codes).sum(-1),
        (codes * correlations).sum(-1),
        1 / (pull / thresholds).amax(-1).clamp(min=1),
    )
    found = kernel(*moved((codes, residuals, correlations, thresholds), device), positive)
    return list(found.cpu()), [objective, gap.abs() / objective]
