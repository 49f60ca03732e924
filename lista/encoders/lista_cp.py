"""LISTA-CP and, with `support`, LISTA-CPSS (Chen, Liu, Wang & Yin 2018)."""

from typing import Any, ClassVar

import torch

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import log_thresholds
from lista.encoders.coupled import CoupledEncoder
from lista.encoders.tied_lista import first_thresholds, preconditioned_candidates, spectral_gains
from lista.encoders.trainable import root_mean_square
from lista.problem.problem import Problem


class LISTACP(CoupledEncoder):
    """Each layer learns its own W, step and threshold. Untrained and without `support`, ISTA.

    `rho` and `level` precondition it, as they do `tied_lista`.
    """

    arch = "lista_cp"
    fixed: ClassVar[tuple[str, ...]] = ("D", "decay", "log_penalties")
    portable = ("log_steps", "log_levels")
    candidates = staticmethod(preconditioned_candidates)

    @staticmethod
    def start(
        problem: Problem,
        depth: int,
        support: float = 0.0,
        rho: float | None = None,
        level: float | None = None,
    ) -> Tensors:
        atoms, zeros = problem.atoms, torch.zeros(depth + 1, 1)
        step = 1 / problem.lipschitz
        matrix = step * problem.dictionary.T
        penalties = log_thresholds(
            problem, step if level is None else checks.number(level, "level")
        )
        if rho is not None:
            basis, factor, _ = atoms.spectrum
            matrix = basis * spectral_gains(problem, rho) @ factor.T / atoms.norms
            penalties = first_thresholds(problem, rho, level) - atoms.norms.log()
        return {
            "D": problem.dictionary,
            "W": matrix.expand(depth + 1, -1, -1),
            "decay": zeros + 1 - step * atoms.l2,
            "log_penalties": penalties,
            "log_steps": zeros,
            "log_levels": zeros,
        }

    @staticmethod
    def n_weights(n_atoms: int, n_features: int, depth: int, **options: Any) -> int:
        return n_atoms * n_features * (depth + 2)

    def derive(self) -> Tensors:
        thresholds = (self.log_levels + self.log_penalties).exp()
        layers = {"steps": self.log_steps.exp(), "decay": self.decay, "thresholds": thresholds}
        return {"D": self.D, "W": self.W, **layers}

    def step_sizes(self) -> dict[str, float]:
        return {"W": 0.03 * root_mean_square(self.W), "log_steps": 0.02, "log_levels": 0.03}
