"""The result of `lista.solve`, and its sparse form."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Solution:
    """Codes with a certificate for each row.

    Attributes:
        codes: (..., n_atoms), or a sparse CSR matrix with `sparse=True`.
        gap: (...), the duality gap over the objective, computed in float64 for the codes as
            returned. No code has an objective lower by more than this share.
        converged: (...), whether `gap <= tol`.
    """

    codes: Tensor
    gap: Tensor
    converged: Tensor

    @property
    def infeasible(self) -> Tensor:
        """The rows that no code brings within `epsilon`. Their codes come as close as any can."""
        return self.gap.isposinf()


class SparseRows:
    """A CSR matrix that grows in place, so that its entries never exist twice."""

    def __init__(self, n_columns: int, dtype: torch.dtype) -> None:
        self.n_columns, self.dtype = n_columns, dtype
        self.counts = [np.zeros(1, np.int64)]
        self.columns = np.empty(0, np.int64)
        self.values = np.empty(0, f"i{dtype.itemsize}")  # the bits: NumPy has no bfloat16

    def append(self, dense: Tensor) -> None:
        bits = dense.cpu().contiguous().view(getattr(torch, f"int{8 * dense.itemsize}")).numpy()
        present = (dense != 0).cpu().numpy()
        places, end = np.flatnonzero(present), len(self.values)
        self.counts.append(np.count_nonzero(present, axis=1))
        for array, new in (self.columns, places % self.n_columns), (self.values, bits.take(places)):
            array.resize(end + len(places), refcheck=False)
            array[end:] = new

    def tensor(self) -> Tensor:
        starts = torch.from_numpy(np.concatenate(self.counts).cumsum())
        values = torch.from_numpy(self.values).view(self.dtype)
        shape = len(starts) - 1, self.n_columns
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            return torch.sparse_csr_tensor(
                starts, torch.from_numpy(self.columns), values, shape, check_invariants=False
            )
