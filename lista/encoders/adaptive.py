"""ALISTA with momentum, and thresholds that follow each row's own residual."""

from typing import Any

import torch
from torch import Tensor

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import Encoder
from lista.encoders.lista_cp import analytic_matrix
from lista.encoders.tied_lista import momentum_weights
from lista.kernels.layers import Layers
from lista.problem.problem import Problem


class AdaptiveLISTA(Encoder):
    """The default for recovering true sparse codes.

    p = (x - z @ D) @ W;  z = select(z + step * p + momentum * (z - previous)), with thresholds
    in units of p's root mean square. Easy rows then finish early, and hard ones are not rushed.
    Three numbers a layer are learned; alpha plays no part.
    """

    arch = "adaptive"
    fixed = ("D", "W", "units")
    portable = ("log_steps", "log_levels", "momentum")

    @staticmethod
    def start(
        problem: Problem, depth: int, step: float = 1.0, level: float = 2.0, ridge: float = 0.0
    ) -> Tensors:
        norms, ones = problem.atoms.norms, torch.ones(depth + 1, 1)
        return {
            "D": problem.atoms.unit,
            "W": analytic_matrix(problem, checks.number(ridge, "ridge", zero=True)) * norms,
            "units": 1 / norms,
            "log_steps": (checks.number(step, "step") * ones).log(),
            "log_levels": (checks.number(level, "level") * ones).log(),
            "momentum": 0.1 * ones,
        }

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        return [
            {"step": step, "level": level * step, "ridge": ridge}
            for step in (1.0, 0.5, 0.2, 0.05)
            for level in (1.0, 2.0)
            for ridge in (0.0, 0.1)
        ]

    @staticmethod
    def from_atoms(atoms: Tensor) -> Tensors:
        return {"D": torch.nn.functional.normalize(atoms, dim=1)}

    def derive(self) -> Tensors:
        layers = {"steps": self.log_steps.exp(), "thresholds": self.log_levels.exp()}
        momenta = momentum_weights(self.momentum)
        return {"D": self.D, "W": self.W, "units": self.units, **layers, **momenta}

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        residual = x
        past: list[Tensor] = []  # the last two codes, latest first
        for layer in range(depth + 1):
            if past:
                residual = layers.mix((1, x), (-1, layers.linear(past[0], weights["D"])))
            pull = layers.linear(residual, weights["W"])
            terms = zip(("steps", "ahead", "behind"), (pull, *past), strict=False)
            moved = layers.mix(*((weights[name][layer], value) for name, value in terms))
            past = [layers.select(moved, weights["thresholds"][layer], noise=pull), *past[:1]]
        return layers.mix((weights["units"], past[0]))

    def step_sizes(self) -> dict[str, float]:
        return {"log_steps": 0.005, "log_levels": 0.01, "momentum": 0.005}
