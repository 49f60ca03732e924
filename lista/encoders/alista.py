"""ALISTA (Liu, Chen, Wang & Yin 2019): LISTA-CPSS with W in closed form."""

from typing import Any

import torch
from torch import Tensor

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import Encoder, log_thresholds
from lista.encoders.lista_cp import LISTACP
from lista.problem.problem import Problem


def analytic_matrix(problem: Problem, ridge: float = 0.0) -> Tensor:
    """The W with diag(D @ W) = 1 whose other entries of D @ W are smallest in square.

    It is the pseudo-inverse with its columns rescaled; `ridge` guards it against noise.
    """
    (basis, factor, eigenvalues), atoms = problem.atoms.spectrum, problem.atoms
    gains = 1 / (eigenvalues + ridge + 1e-6 * eigenvalues[-1])
    reach = (factor.square() * gains).sum(-1)
    return (basis * gains) @ factor.T * torch.where(reach > 1e-12, 1 / reach, 0) / atoms.norms


class ALISTA(LISTACP):
    """Learns a step and a threshold for each layer. Made for recovering true sparse codes.

    Untrained, the thresholds fall by the factor `cooling` a layer, from `level` times alpha.
    """

    arch = "alista"
    fixed = (*LISTACP.fixed, "W")
    n_weights = staticmethod(Encoder.n_weights)  # one W serves all layers

    @staticmethod
    def start(  # type: ignore[override]
        problem: Problem, depth: int, support: float = 0.1, level: float = 1.0, cooling: float = 1.0
    ) -> Tensors:
        level, cooling = checks.number(level, "level"), checks.number(cooling, "cooling")
        layers = torch.arange(depth + 1.0)[:, None]
        return LISTACP.start(problem, depth) | {
            "W": analytic_matrix(problem),
            "decay": torch.ones_like(layers),
            "log_penalties": log_thresholds(problem, level / problem.atoms.norms.square()),
            "log_steps": torch.full_like(layers, min(1, 1.6 / _redundancy(problem))).log(),
            "log_levels": layers * torch.tensor(cooling).log(),
        }

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        hard = max(float(problem.difficulty(signals).mean()), 1)
        levels, coolings = (0.1 * hard, 0.2 * hard, 0.4 * hard), (0.6, 0.7, 0.8, 0.9)
        return [{}, *({"level": level, "cooling": rate} for level in levels for rate in coolings)]

    def step_sizes(self) -> dict[str, float]:
        return {"log_steps": 0.01, "log_levels": 0.02}


def _redundancy(problem: Problem) -> float:
    """About the top eigenvalue of D @ W."""
    return problem.atoms.n_atoms / len(problem.atoms.spectrum.eigenvalues)
