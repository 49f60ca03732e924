"""LISTA (Gregor & LeCun 2010): b = x @ W; z = shrink(b); then z = shrink(b + z @ S)."""

from typing import Any

import torch

from lista.encoders.base import Encoder, Weights, log_thresholds, root_mean_square
from lista.kernels.layers import Layers, Value
from lista.problem import Problem
from lista.storage import Tensors


class LISTA(Encoder):
    """W, S and the per-atom thresholds are shared by all layers. Untrained, it is ISTA."""

    arch = "lista"

    @staticmethod
    def start(problem: Problem, depth: int) -> Tensors:
        atoms, step = problem.dictionary, 1 / problem.atoms.lipschitz
        identity = torch.eye(len(atoms), dtype=atoms.dtype)
        return {
            "W": step * atoms.T,
            "S": (1 - step * problem.atoms.l2) * identity - step * atoms @ atoms.T,
            "log_thresholds": log_thresholds(problem, step),
        }

    def derive(self) -> Tensors:
        return {"W": self.W, "S": self.S, "thresholds": self.log_thresholds.exp()}

    @staticmethod
    def unroll(layers: Layers, x: Value, weights: Weights, depth: int, **options: Any) -> Value:
        drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
        _, codes = layers.shrink((1, drive), thresholds=thresholds)
        for _ in range(depth):
            lateral = layers.linear(codes, weights["S"])
            _, codes = layers.shrink((1, drive), (1, lateral), thresholds=thresholds)
        return codes

    def step_sizes(self) -> dict[str, float]:
        # ISTA's step is far too timid for a few layers, so W has a long way to grow.
        return {"W": 0.5 * root_mean_square(self.W), "S": 0.5 / len(self.S), "log_thresholds": 0.03}
