"""Step-LISTA (Ablin, Moreau, Massias & Gramfort 2019): ISTA with only its step sizes learned."""

import torch
from torch import Tensor

from lista._core.storage import Tensors
from lista.encoders.base import log_thresholds
from lista.encoders.coupled import CoupledEncoder
from lista.problem.problem import Problem


class StepLISTA(CoupledEncoder):
    arch = "step_lista"
    fixed = ("D", "W", "penalties", "ridge")
    portable = ("log_steps",)

    @staticmethod
    def start(problem: Problem, depth: int) -> Tensors:
        return {
            "D": problem.dictionary,
            "W": problem.dictionary.T,
            "penalties": log_thresholds(problem, 1.0).exp(),
            "ridge": torch.tensor([problem.penalty.l2]),
            "log_steps": torch.full((depth + 1, 1), 1 / problem.lipschitz).log(),
        }

    @staticmethod
    def from_atoms(atoms: Tensor) -> Tensors:
        return {"D": atoms, "W": atoms.T}

    def derive(self) -> Tensors:
        steps = self.log_steps.exp()
        layers = {"decay": 1 - steps * self.ridge, "thresholds": steps * self.penalties}
        return {"D": self.D, "W": self.W, "steps": steps, **layers}

    def step_sizes(self) -> dict[str, float]:
        return {"log_steps": 0.03}
