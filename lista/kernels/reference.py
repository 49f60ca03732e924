"""The kernels in plain torch. These define the fast ones, and serve any device without one."""

import itertools

import numpy as np
import torch
from torch import Tensor

from lista.kernels.warm_start import RELAXATION

ROUNDING = 1e-14  # a correlation or a curvature under this, on unit atoms, is noise

matmul = torch.matmul


def shrink(values: Tensor, thresholds: Tensor, positive: bool = False) -> Tensor:
    """Soft thresholding, the proximal map of the l1 norm; one-sided if `positive`."""
    if positive:
        return torch.relu(values - thresholds)
    if torch.is_grad_enabled() and (values.requires_grad or thresholds.requires_grad):
        signs = values.detach().sign()  # clamp's backward pass takes ten times as long
        return torch.relu(torch.addcmul(-thresholds, values, signs)) * signs
    return values - torch.clamp(values, -thresholds, thresholds)


def coordinate_descent(
    coupling: Tensor, drive: Tensor, thresholds: Tensor, positive: bool, steps: int
) -> tuple[Tensor, Tensor]:
    """Greedy coordinate descent from zero; returns the codes and the drive.

    For unit atoms, coupling = I - D @ D.T and drive = x @ D.T. Each step, in each row:
    k = argmax |shrink(drive) - z|; drive += coupling[k] * (shrink(drive)[k] - z[k]); set z[k].
    """
    codes = torch.zeros_like(drive)
    for _ in range(steps):
        proposal = shrink(drive, thresholds, positive)
        changes = proposal - codes
        atom = changes.abs().argmax(-1, keepdim=True)
        drive = drive + torch.nn.functional.embedding(atom[..., 0], coupling) * changes.gather(
            -1, atom
        )
        codes = codes.scatter(-1, atom, proposal.gather(-1, atom))
    return codes, drive


def admm_step(state: Tensor, codes: Tensor, aims: Tensor, factor: Tensor, gains: Tensor) -> Tensor:
    """One over-relaxed ADMM step in Douglas-Rachford form, where codes = shrink(state).

    In the dictionary's eigenbasis (`Spectrum`), aims = x @ basis and gains =
    1 / (eigenvalues + rho): the ridge solve is two thin products, with a free rho for each row.
    """
    reflected = 2 * codes - state
    fitted = torch.addmm(reflected, (aims - reflected @ factor) * gains, factor.T)
    return torch.add(state, fitted - codes, alpha=RELAXATION)


def pivot(
    tableau: Tensor,
    codes: Tensor,
    correlations: Tensor,
    thresholds: Tensor,
    positive: bool,
    slack: float,
    steps: int,
) -> Tensor:
    """Solve small lassos exactly by at most `steps` pivots; overwrites `tableau`, returns codes.

    `tableau` (rows, size, size) is each Gram matrix, swept on the basis: the non-zero codes. Its
    row j is how the basic codes, and the other correlations, fall as code j rises. The last atom
    is artificial: raising it from 0 to 1 is Newton's step on the basis. After it, the worst
    violator rises until its correlation meets its threshold, and enters. A basic code that
    reaches zero on the way leaves.
    """
    n_rows, size = codes.shape
    rows, atoms = torch.arange(n_rows, device=codes.device), torch.arange(size, device=codes.device)
    signs, entering = codes.sign(), torch.full_like(rows, size - 1)
    heading, running = codes.new_ones(n_rows), torch.ones_like(rows, dtype=torch.bool)
    for step in range(steps):
        line, chosen = tableau[rows, entering], atoms == entering[:, None]
        artificial, curvature = entering == size - 1, line[rows, entering]
        excess = heading * correlations[rows, entering] - thresholds[rows, entering]
        limit = torch.where(curvature > ROUNDING, excess / curvature, torch.inf)
        limit = torch.where(artificial, 1 - codes[:, -1], limit)
        fall = heading[:, None] * line
        room, blocker = torch.where(fall * signs > 0, (codes / fall).abs(), torch.inf).min(-1)
        blocked, length = room < limit, torch.minimum(room, limit)
        running = running & length.isfinite()
        length = torch.where(running, length, 0)[:, None]
        codes = codes - length * fall * signs.abs() + length * heading[:, None] * chosen
        correlations = correlations - length * fall * (signs == 0)

        swept = torch.where(blocked, blocker, entering)
        sweeping = running & (blocked | ~artificial)
        at = (atoms == swept[:, None]) & sweeping[:, None]
        _sweep(tableau, swept, at, blocked)
        leaving = at & blocked[:, None]
        correlations = torch.where(leaving, signs * thresholds, correlations)
        codes = torch.where(leaving | (codes * signs < 0), 0, codes)
        signs = torch.where(at, torch.where(leaving, 0, heading[:, None]), signs)

        pull = correlations if positive else correlations.abs()
        violations = torch.where(signs == 0, pull - (1 + slack) * thresholds, 0)
        worst, violator = violations[:, :-1].max(-1)
        running = running & (blocked | (worst > ROUNDING))
        entering = torch.where(blocked, entering, violator)
        heading = torch.where(blocked, heading, correlations[rows, violator].sign())
        if step % 8 == 7 and not running.any():
            break
    return codes


def _sweep(tableau: Tensor, swept: Tensor, at: Tensor, leaving: Tensor) -> None:
    """Goodnight's sweep on the atom `at` in each row, if any; its inverse if `leaving`."""
    line = tableau[torch.arange(len(swept), device=swept.device), swept]
    weight = torch.where(at.any(-1), 1 / line.gather(-1, swept[:, None])[:, 0], 0)
    line = torch.where(at, torch.where(leaving, 1.0, -1.0)[:, None], line)
    tableau.masked_fill_(at[:, :, None] | at[:, None, :], 0)
    tableau.baddbmm_(line[:, :, None], (line * weight[:, None])[:, None, :], alpha=-1)


def class_residuals(
    signals: Tensor, codes: Tensor, atoms: Tensor, starts: np.ndarray, layouts: object
) -> tuple[Tensor, Tensor]:
    """For each class, the norm of what its atoms leave of each signal, and its codes' l1 norm.

    Class c has the atoms from starts[c] up to starts[c + 1]. A kernel keeps its own layout of them
    in the dictionary `layouts`.
    """
    parts = [slice(start, end) for start, end in itertools.pairwise(starts)]
    residuals = [signals.addmm(codes[:, part], atoms[part], alpha=-1).norm(dim=1) for part in parts]
    return torch.stack(residuals, 1), torch.stack(
        [codes[:, part].abs().sum(1) for part in parts], 1
    )
