"""`gradients.support_gradients` for a convolution, whose supports are sparse matrices."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, minres
from torch import Tensor

from lista._core.conversion import to_numpy
from lista.problem.convolution import Shifts

ACCURACY = 1e-12


def _solve(atoms: sparse.csr_array, l2: float, right: np.ndarray) -> np.ndarray:
    """v with v @ (atoms @ atoms.T + l2) = right, or as nearly as dependent atoms allow."""
    norms = np.sqrt(atoms.multiply(atoms).sum(1) + l2)
    scales, size, transposed = 1 / np.where(norms > 0, norms, np.inf), abs(right).max(), atoms.T

    def times_gram(v: np.ndarray) -> np.ndarray:
        return scales * (atoms @ (transposed @ (scales * v)) + l2 * scales * v)

    if not 0 < size < np.inf:
        return right * size  # zeros, or no numbers
    gram = LinearOperator((len(right), len(right)), times_gram, dtype=np.float64)
    size = abs(scales * right).max()  # its stopping rule depends on the scale
    return minres(gram, scales * right / size, rtol=ACCURACY)[0] * scales * size


def filter_gradients(
    operator: Shifts,
    l2: float,
    signals: Tensor,
    mask: Tensor | None,
    codes: Tensor,
    gradient: Tensor,
    wanted: tuple[bool, bool],
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """For the signals and, if `wanted`, the filters and the correlations; solved on the host."""
    taps = operator.convolution.bank.detach().flatten(1).numpy()
    for_signals, for_filters = torch.zeros_like(signals), np.zeros_like(taps)
    for_pulls = torch.zeros_like(codes) if wanted[1] else None
    for row in range(len(codes)):
        if not len(atoms_used := codes[row].nonzero()[:, 0]):
            continue
        support = to_numpy(atoms_used, None)
        kinds, features = (to_numpy(part, None) for part in operator.footprints(atoms_used))
        x, z = to_numpy(signals[row], np.float64), to_numpy(codes[row, atoms_used], np.float64)
        seen = np.append(
            np.ones(len(x), bool) if mask is None else to_numpy(mask[row], bool), False
        )
        entries = (taps[kinds] * seen[features]).ravel(), features.ravel()
        starts = np.arange(len(z) + 1) * taps.shape[1]
        atoms = sparse.csr_array((*entries, starts), (len(z), len(seen)), copy=True)
        v = _solve(atoms, l2, to_numpy(gradient[row, atoms_used], np.float64))
        moved, residuals = v @ atoms, np.where(seen, np.append(x, 0), 0) - z @ atoms
        for_signals[row] = torch.from_numpy(moved[:-1])
        if wanted[0]:
            shares = v[:, None] * residuals[features] - z[:, None] * moved[features]
            np.add.at(for_filters, kinds, shares)
        if for_pulls is not None:
            pulls = np.zeros(operator.n_atoms)
            pulls[support] = v
            for_pulls[row] = torch.from_numpy(pulls)
    on_device = torch.empty_like(operator.filters)
    return for_signals, on_device.copy_(torch.from_numpy(for_filters).view_as(on_device)), for_pulls
