"""LISTA-CP and, with `support`, LISTA-CPSS (Chen, Liu, Wang & Yin 2018)."""

from typing import ClassVar

import torch

from lista.encoders.base import log_thresholds, root_mean_square
from lista.encoders.coupled import CoupledEncoder
from lista.problem import Problem
from lista.storage import Tensors


class LISTACP(CoupledEncoder):
    """Each layer learns its own W, step and threshold. Untrained and without `support`, ISTA."""

    arch = "lista_cp"
    fixed: ClassVar[tuple[str, ...]] = ("D", "decay", "log_penalties")

    @staticmethod
    def start(problem: Problem, depth: int, support: float = 0.0) -> Tensors:
        step, zeros = 1 / problem.atoms.lipschitz, torch.zeros(depth + 1, 1)
        return {
            "D": problem.dictionary,
            "W": (step * problem.dictionary.T).expand(depth + 1, -1, -1),
            "decay": zeros + 1 - step * problem.atoms.l2,
            "log_penalties": log_thresholds(problem, step),
            "log_steps": zeros,
            "log_levels": zeros,
        }

    def derive(self) -> Tensors:
        thresholds = (self.log_levels + self.log_penalties).exp()
        layers = {"steps": self.log_steps.exp(), "decay": self.decay, "thresholds": thresholds}
        return {"D": self.D, "W": self.W, **layers}

    def step_sizes(self) -> dict[str, float]:
        return {"W": 0.03 * root_mean_square(self.W), "log_steps": 0.02, "log_levels": 0.03}
