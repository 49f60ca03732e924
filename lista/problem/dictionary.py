"""A dictionary, and everything that is worth computing from it only once."""

import os
import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.devices import device_of
from lista._core.norms import row_norms
from lista.kernels.cpu import jit
from lista.kernels.cpu.matmul import pack, product

CACHED_DICTIONARIES = 4
CACHED_BYTES = 2**29


class Spectrum(NamedTuple):
    """unit atoms = factor @ basis.T; both have orthogonal columns, and basis has unit ones."""

    basis: Tensor  # (n_features, rank)
    factor: Tensor  # (n_atoms, rank)
    eigenvalues: Tensor  # the squared norms of factor's columns


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """A float64 product; on a CPU it gives the same bits at any number of threads."""
    if not left.is_cpu or not jit.ENABLED:
        return left @ right
    columns = right.shape[1]
    padded = product(left.numpy(), pack(right.numpy(), np.float64), columns)
    return torch.from_numpy(padded)[:, :columns]


class Atoms:
    """An immutable float64 copy of a dictionary, with its unit atoms and their Gram matrix.

    The elastic-net term `l2` counts toward each norm, so gram + diag(ridge) has a unit diagonal.
    """

    def __init__(self, dictionary: Tensor, l2: float = 0.0) -> None:
        self.dictionary = dictionary.to(torch.float64, copy=True).contiguous()
        self.l2 = l2
        self.n_atoms, self.n_features = dictionary.shape
        self.device = dictionary.device
        self.derived: dict[str, Any] = {}  # solvers keep their own layouts here

    @cached_property
    def norms(self) -> Tensor:
        """Each atom's norm; a zero atom, whose code is always zero, borrows the largest."""
        norms = row_norms(self.dictionary).hypot(self.dictionary.new_tensor(self.l2**0.5))
        return torch.where(norms > 0, norms, torch.where(norms.max() > 0, norms.max(), 1.0))

    @property
    def unit(self) -> Tensor:
        return self.dictionary / self.norms[:, None]

    @cached_property
    def ridge(self) -> Tensor:
        return (self.l2**0.5 / self.norms).square()

    @cached_property
    def alignment(self) -> float:
        """The norm of the mean unit atom."""
        return float(self.unit.mean(0).norm())

    @property
    def has_gram(self) -> bool:
        """Whether looking products up beats computing them, within 200 MB."""
        return self.n_atoms <= (4096 if self.n_features >= 256 else 2048)

    @cached_property
    def gram(self) -> Tensor:
        unit = self.unit
        return matmul(unit, unit.T)

    @cached_property
    def coupling(self) -> Tensor:
        """Coordinate descent's S = I - gram - diag(ridge), in float32."""
        return self.gram.float().neg_().fill_diagonal_(0)

    @cached_property
    def spectrum(self) -> Spectrum:
        unit = self.unit
        overcomplete = self.n_atoms > self.n_features
        values, vectors = torch.linalg.eigh(matmul(unit.T, unit) if overcomplete else self.gram)
        rank = max(1, int((values > 1e-12 * values[-1]).sum()))
        values, vectors = values[-rank:].clamp(min=1e-30), vectors[:, -rank:]
        if overcomplete:
            return Spectrum(vectors, matmul(unit, vectors), values)
        return Spectrum(matmul(unit.T, vectors) / values.sqrt(), vectors * values.sqrt(), values)

    @cached_property
    def lipschitz(self) -> float:
        """The top eigenvalue of D @ D.T + l2, whose inverse is ISTA's step."""
        atoms = self.dictionary
        small = atoms.T @ atoms if self.n_atoms > self.n_features else atoms @ atoms.T
        return float(torch.linalg.eigvalsh(small)[-1]) + self.l2 or 1.0

    @property
    def footprint(self) -> int:
        """Roughly the bytes held once all is computed."""
        return 48 * self.dictionary.numel() + 16 * self.n_atoms**2 * self.has_gram


_recent: list[tuple[tuple[Any, ...], Any, Atoms]] = []
_lock = threading.Lock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


def cached_atoms(dictionary: ArrayLike, l2: float, device: torch.device) -> Atoms:
    """The `Atoms` of a dictionary, found by its content, so that no edit can go unnoticed."""
    if isinstance(dictionary, Atoms):
        if (dictionary.l2, dictionary.device) == (l2, device):
            return dictionary
        dictionary = dictionary.dictionary
    matrix = checks.as_matrix(dictionary, "dictionary", "n_atoms, n_features")
    is_tensor = isinstance(matrix, Tensor)
    key = (is_tensor, matrix.shape, matrix.dtype, device_of(matrix), l2, device)
    if not is_tensor:
        matrix = np.ascontiguousarray(matrix)
    for known, content, atoms in _recent[::-1]:
        # startswith compares with the array's own buffer, where == would need a copy.
        if known == key and (content.equal(matrix) if is_tensor else content.startswith(matrix)):
            return atoms
    checks.require_finite(matrix, "dictionary")
    with torch.inference_mode(False):
        atoms = Atoms(to_tensor(matrix, None, device), l2)
    if atoms.footprint <= CACHED_BYTES:
        with _lock:
            _recent.append((key, matrix.clone() if is_tensor else matrix.tobytes(), atoms))
            while (
                len(_recent) > CACHED_DICTIONARIES
                or sum(entry[2].footprint for entry in _recent) > CACHED_BYTES
            ):
                del _recent[0]
    return atoms


def clear_cache() -> None:
    """Free the set-up kept for recently used dictionaries."""
    with _lock:
        _recent.clear()
