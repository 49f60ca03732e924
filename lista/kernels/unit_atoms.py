"""A dictionary's atoms at unit norm, and all that is worth computing from them only once."""

import functools
import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista._core.norms import row_norms
from lista.kernels import backend, warm_start

matmul = functools.partial(backend.run, "matmul")
MAX_PATTERNS = 81  # 4 signed atoms, or 6 non-negative ones


class Spectrum(NamedTuple):
    """unit atoms = factor @ basis.T; both have orthogonal columns, and basis has unit ones."""

    basis: Tensor  # (n_features, rank)
    factor: Tensor  # (n_atoms, rank)
    eigenvalues: Tensor  # the squared norms of factor's columns


class UnitAtoms:
    """The elastic-net term `l2` counts toward each norm: gram + diag(ridge) has a unit diagonal."""

    def __init__(self, matrix: Tensor, l2: float, widened: bool = False) -> None:
        self.matrix, self.l2, self.device = matrix, l2, matrix.device
        self.widened = widened  # from a narrower type, so that no square is out of range
        self.n_atoms, self.n_features = matrix.shape
        self.rank = self.n_atoms if l2 else min(matrix.shape)  # at most
        self._suits = warm_start.suits(*matrix.shape)
        self.layouts: dict[str, Any] = {}  # kernels keep their own here

    @cached_property
    def norms(self) -> Tensor:
        """Each atom's norm; a zero atom, whose code is always zero, borrows the largest."""
        norms = self.matrix.norm(dim=-1) if self.widened else row_norms(self.matrix)
        if self.l2:
            return norms.hypot(norms.new_full((), self.l2**0.5))
        largest = norms.max()
        return norms.where(norms > 0, largest + (largest == 0))

    @property
    def unit(self) -> Tensor:
        return self.matrix / self.norms[:, None]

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
        return backend.run("gram", self.unit)

    @cached_property
    def coupling(self) -> Tensor:
        """Coordinate descent's S = I - gram - diag(ridge), in float32."""
        return self.gram.float().neg_().fill_diagonal_(0)

    @cached_property
    def spectrum(self) -> Spectrum:
        unit = self.unit
        overcomplete = self.n_atoms > self.n_features
        values, vectors = torch.linalg.eigh(
            backend.run("gram", unit.T) if overcomplete else self.gram
        )
        rank = max(1, int((values > 1e-12 * values[-1]).sum()))
        values, vectors = values[-rank:].clamp(min=1e-30), vectors[:, -rank:]
        if overcomplete:
            return Spectrum(vectors, matmul(unit, vectors), values)
        return Spectrum(matmul(unit.T, vectors) / values.sqrt(), vectors * values.sqrt(), values)

    def points_one_way(self, positive: bool) -> bool:
        """Whether codes are non-negative on atoms that are all alike, as faces and spectra are."""
        return positive and self.alignment > 0.5

    def are_few(self, positive: bool) -> bool:
        """Whether trying every pattern of signs is the quickest solver."""
        return self.n_atoms < 8 and (2 if positive else 3) ** self.n_atoms <= MAX_PATTERNS

    def suits_admm(self, positive: bool) -> bool:
        """Among many such atoms, codes stay so sparse that pivots find them sooner."""
        many = 4 * self.n_atoms > 5 * self.n_features
        return self._suits and not (many and self.points_one_way(positive))

    def split_from(self, positive: bool) -> float:
        """The difficulty over which ADMM should make a row's guess."""
        least = warm_start.MIN_DIFFICULTY * (1 if self.has_gram else warm_start.LARGE_FACTOR)
        return least if self.suits_admm(positive) else math.inf
