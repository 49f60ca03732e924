"""The kernels in plain torch. These define the fast ones, and serve any device without one."""

import itertools

import numpy as np
import torch
from torch import Tensor

from lista.kernels.support import HUGE, Support
from lista.kernels.warm_start import RELAXATION

NOISE = 1e-15  # in a correlation, as a share of the sizes of its terms
POLISH = 0.05  # of that noise: on the support, Newton's steps go on while they help
URGENCY = 8.0  # how much more an imbalance counts within the support than outside it

matmul = torch.matmul


def steady_product(rows: Tensor, matrix: Tensor, layouts: object) -> Tensor:
    """rows @ matrix in float32, without gradients. A kernel gives a row the same bits in any batch.

    It keeps its own layout of the matrix in the dictionary `layouts`.
    """
    return (rows.float() @ matrix.float()).detach().float()


def gram(rows: Tensor) -> Tensor:
    return rows @ rows.T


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
    reflected = state.lerp(codes, 2)
    fitted = torch.addmm(reflected, aims.addmm(reflected, factor, alpha=-1) * gains, factor.T)
    return torch.add(state, fitted - codes, alpha=RELAXATION)


def active_set(
    gram: Tensor,
    targets: Tensor,
    thresholds: Tensor,
    codes: Tensor,
    positive: bool,
    slack: float,
    steps: int,
    rank: int,
) -> Tensor:
    """Minimise z @ gram @ z / 2 - targets @ z + thresholds @ |z| from `codes`, which it may reuse.

    `gram` is (size, size), or one such for each row, and has at most this `rank`. An atom is in
    balance when its correlation, targets - z @ gram, is its threshold with its code's sign. A move
    raises the worst violator until it is in balance, keeping the support so; or, if the support is
    the worse, it is Newton's step there. A code that reaches zero on the way leaves. A violation
    under `slack`, as a share of the threshold, is let stand.
    """
    gram, thresholds = gram.expand(*codes.shape, -1), thresholds.clamp(max=HUGE)
    support = Support(gram, codes.where(thresholds < HUGE, 0))
    reach = targets.abs().amax(-1, keepdim=True)
    stalled, previous = torch.zeros_like(reach), torch.full_like(reach, HUGE)
    searching = torch.ones_like(reach, dtype=torch.bool)
    for _ in range(steps):
        codes, signs = support.codes, support.signs
        correlations = targets - (codes[:, None] @ gram)[:, 0]
        sides = signs.where(signs != 0, torch.where((correlations < 0) & (not positive), -1, 1))
        imbalances = correlations - sides * thresholds
        noise = NOISE * (reach + codes.abs().sum(-1, keepdim=True))
        floor = stalled.maximum(POLISH * noise)
        scores = sides * imbalances - stalled.maximum(noise) - slack * thresholds
        scores = scores.where(signs == 0, URGENCY * (imbalances.abs() - floor))
        worst, atom = scores.nan_to_num(0).max(-1, keepdim=True)
        newton, searching = signs.gather(1, atom) != 0, searching & (worst > 0)
        if not searching.any():
            break
        stalling = newton & (worst > previous / 2)  # Newton's steps have stopped helping
        stalled = stalled.where(~stalling, 2 * (worst / URGENCY + floor))
        searching &= support.move(atom, imbalances, newton, searching & ~stalling) | stalling
        previous = worst.where(newton & (support.signs == signs).all(-1, keepdim=True), HUGE)
    return support.codes.where(support.codes.abs() < HUGE, 0)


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
