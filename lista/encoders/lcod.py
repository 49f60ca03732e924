"""LCoD (Gregor & LeCun 2010): greedy coordinate descent with W, S and thresholds learned."""

from typing import Any

from torch import Tensor

from lista._core.storage import Tensors
from lista.encoders.base import Encoder, log_thresholds
from lista.encoders.trainable import root_mean_square
from lista.kernels.layers import Layers
from lista.problem.problem import Problem


class LCoD(Encoder):
    """`depth` coordinate steps on the teacher's kernel, then z = shrink(drive), as in the paper."""

    arch = "lcod"
    fixed = ("units",)

    @staticmethod
    def start(problem: Problem, depth: int) -> Tensors:
        atoms = problem.atoms
        return {
            "W": atoms.unit.T,
            "S": atoms.coupling,
            "log_thresholds": log_thresholds(problem, 1 / atoms.norms),
            "units": 1 / atoms.norms,
        }

    @staticmethod
    def n_weights(n_atoms: int, n_features: int, depth: int, **options: Any) -> int:
        return n_atoms * (n_features + n_atoms)

    def derive(self) -> Tensors:
        thresholds = self.log_thresholds.exp()
        return {"W": self.W, "S": self.S, "thresholds": thresholds, "units": self.units}

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
        drive = layers.descend(drive, weights["S"], thresholds, depth)
        return layers.shrink((1, drive), thresholds=thresholds, blend=(weights["units"],))[1]

    def step_sizes(self) -> dict[str, float]:
        return {"W": 0.03 * root_mean_square(self.W), "S": 0.003, "log_thresholds": 0.01}
