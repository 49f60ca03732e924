"""LISTA with most of its lateral connections cut (Gregor & LeCun 2010)."""

from typing import Any

import torch
from torch import Tensor

from lista._core import checks
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders.lista import LISTA
from lista.problem.problem import Problem


class PrunedLISTA(LISTA):
    """Only the share `density` of S that is largest at the start stays, and is learned.

    The product is still dense: pruning saves weights, not time.
    """

    arch = "lista_pruned"
    fixed = ("connected",)

    @staticmethod
    def start(problem: Problem, depth: int, density: float = 0.2) -> Tensors:
        if checks.number(density, "density") > 1:
            raise InputError(f"density must be at most 1, not {density}")
        tensors = LISTA.start(problem, depth)
        connected = _largest(tensors["S"], density)
        return tensors | {"S": tensors["S"] * connected, "connected": connected}

    @torch.no_grad()
    def adopt(self, tied: Any) -> None:
        super().adopt(tied)
        self.S.mul_(self.connected.copy_(_largest(self.S, self.options["density"])))

    def derive(self) -> Tensors:
        return super().derive() | {"S": self.S * self.connected}


def _largest(matrix: Tensor, share: float) -> Tensor:
    sizes = matrix.abs().flatten()
    kept = sizes.topk(max(1, round(share * len(sizes)))).indices
    return torch.zeros_like(sizes).index_fill_(0, kept, 1).view_as(matrix)
