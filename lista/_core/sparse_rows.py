"""Rows that are mostly zeros, as their non-zero entries."""

import warnings
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import to_numpy


class SparseRows(NamedTuple):
    counts: np.ndarray  # of each row's entries
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def pack(cls, dense: np.ndarray) -> "SparseRows":
        places = np.flatnonzero(dense != 0)
        counts = np.diff(places.searchsorted(dense.shape[1] * np.arange(len(dense) + 1)))
        return cls(counts, (places % dense.shape[1]).astype(np.int32), dense.take(places))

    @classmethod
    def of(cls, matrix: Tensor) -> "SparseRows":
        """From a dense matrix, or a coalesced COO one on the host."""
        if not matrix.is_sparse:
            return cls.pack(to_numpy(matrix, None))
        rows, columns = matrix.indices().numpy()
        return cls(np.bincount(rows, None, len(matrix)), columns, to_numpy(matrix.values(), None))

    def unpack(self, width: int) -> np.ndarray:
        dense = np.zeros((len(self.counts), width), self.values.dtype)
        dense[np.arange(len(dense)).repeat(self.counts), self.columns] = self.values
        return dense


def csr_tensor(parts: Iterable[SparseRows], width: int, dtype: torch.dtype) -> Tensor:
    """The parts, one under another. It grows in place, so that its entries never exist twice."""
    counts = [np.zeros(1, np.int64)]
    columns, values = np.empty(0, np.int64), np.empty(0, f"f{max(4, dtype.itemsize)}")
    for part in parts:
        counts.append(part.counts)
        for array, new in (columns, part.columns), (values, part.values):
            array.resize((end := len(array)) + len(new), refcheck=False)
            array[end:] = new
    starts = torch.from_numpy(np.concatenate(counts).cumsum())
    entries = torch.from_numpy(columns), torch.from_numpy(values).to(dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        return torch.sparse_csr_tensor(
            starts, *entries, (len(starts) - 1, width), check_invariants=False
        )


def unravel(numbers: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`torch.unravel_index`, stacked; its first call imports SymPy, which takes seconds."""
    return torch.stack([numbers // prod(shape[i + 1 :]) % size for i, size in enumerate(shape)])


def coo_tensor(numbers: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From the entries' rising numbers in the flattened tensor."""
    return torch.sparse_coo_tensor(
        unravel(numbers, shape), values, shape, check_invariants=False, is_coalesced=True
    )
