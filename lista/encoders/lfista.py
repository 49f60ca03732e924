"""LFISTA (Moreau & Bruna 2017): LISTA with a learned term in the iterate before last."""

import itertools
from typing import Any

import torch

from lista.encoders.base import Weights
from lista.encoders.lista import LISTA
from lista.kernels.layers import Layers, Term, Value
from lista.problem import Problem
from lista.solvers.fista import momenta
from lista.storage import Tensors


class LFISTA(LISTA):
    """z = shrink(b + (z + m * (z - previous)) @ S), with m learned for each layer and atom.

    Untrained, it is FISTA.
    """

    arch = "lfista"

    @staticmethod
    def start(problem: Problem, depth: int) -> Tensors:
        momentum = torch.tensor(list(itertools.islice(momenta(), max(depth, 1))))
        per_atom = momentum[:, None].expand(-1, problem.atoms.n_atoms)
        return LISTA.start(problem, depth) | {"momentum": per_atom}

    def derive(self) -> Tensors:
        return super().derive() | {"ahead": 1 + self.momentum, "behind": -self.momentum}

    @staticmethod
    def unroll(layers: Layers, x: Value, weights: Weights, depth: int, **options: Any) -> Value:
        drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
        _, codes = layers.shrink((1, drive), thresholds=thresholds)
        previous = None
        for layer in range(depth):
            past: list[Term] = [] if previous is None else [(weights["behind"][layer], previous)]
            point = layers.mix((weights["ahead"][layer], codes), *past)
            previous, lateral = codes, layers.linear(point, weights["S"])
            _, codes = layers.shrink((1, drive), (1, lateral), thresholds=thresholds)
        return codes

    def step_sizes(self) -> dict[str, float]:
        return super().step_sizes() | {"momentum": 0.01}
