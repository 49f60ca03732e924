"""LISTA with a low-rank lateral matrix (Gregor & LeCun 2010)."""

from typing import Any

import torch

from lista import checks
from lista.encoders.base import Encoder, Weights, root_mean_square
from lista.encoders.lista import LISTA
from lista.kernels.layers import Layers, Value
from lista.problem import Problem
from lista.storage import Tensors


class LowRankLISTA(Encoder):
    """S = diag(d) + U @ V, from the `rank` leading directions of the Gram matrix.

    By default it keeps them all, so that untrained it is ISTA.
    """

    arch = "lista_low_rank"

    @staticmethod
    def start(problem: Problem, depth: int, rank: int | None = None) -> Tensors:
        rank = None if rank is None else checks.count(rank, "rank")
        tensors, step = LISTA.start(problem, depth), 1 / problem.atoms.lipschitz
        vectors, values, _ = torch.linalg.svd(problem.dictionary, full_matrices=False)
        factor = (vectors * values * step**0.5)[:, :rank]
        diagonal = torch.full((len(tensors.pop("S")),), 1 - step * problem.atoms.l2)
        return tensors | {"U": factor, "V": -factor.T, "diagonal": diagonal}

    def derive(self) -> Tensors:
        learned = {"W": self.W, "U": self.U, "V": self.V, "diagonal": self.diagonal}
        return learned | {"thresholds": self.log_thresholds.exp()}

    @staticmethod
    def unroll(layers: Layers, x: Value, weights: Weights, depth: int, **options: Any) -> Value:
        drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
        _, codes = layers.shrink((1, drive), thresholds=thresholds)
        for _ in range(depth):
            lateral = layers.linear(layers.linear(codes, weights["U"]), weights["V"])
            terms = (1, drive), (weights["diagonal"], codes), (1, lateral)
            _, codes = layers.shrink(*terms, thresholds=thresholds)
        return codes

    def step_sizes(self) -> dict[str, float]:
        factor, first = 0.05 * root_mean_square(self.U), 0.2 * root_mean_square(self.W)
        return {"W": first, "U": factor, "V": factor, "diagonal": 0.005, "log_thresholds": 0.02}
