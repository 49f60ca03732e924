"""LISTA-CP and, with `support`, LISTA-CPSS (Chen, Liu, Wang & Yin 2018)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from lista._core import checks
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders.base import log_thresholds
from lista.encoders.coupled import CoupledEncoder
from lista.encoders.tied_lista import first_thresholds, preconditioned_candidates, spectral_gains
from lista.encoders.trainable import root_mean_square
from lista.problem.problem import Problem


def analytic_matrix(problem: Problem, ridge: float = 0.0) -> Tensor:
    """The W with diag(D @ W) = 1 whose other entries of D @ W are smallest in square.

    It is the pseudo-inverse with its columns rescaled; `ridge` guards it against noise.
    """
    (basis, factor, eigenvalues), atoms = problem.atoms.spectrum, problem.atoms
    gains = 1 / (eigenvalues + ridge + 1e-6 * eigenvalues[-1])
    reach = (factor.square() * gains).sum(-1)
    return (basis * gains) @ factor.T * torch.where(reach > 1e-12, 1 / reach, 0) / atoms.norms


def cooling_candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
    """First thresholds that are shares of a signal's largest correlation, and rates of fall."""
    hard = max(float(problem.difficulty(signals).mean()), 1)
    levels, coolings = (0.1 * hard, 0.2 * hard, 0.4 * hard), (0.6, 0.7, 0.8, 0.9)
    return [{"level": level, "cooling": rate} for level in levels for rate in coolings]


def _redundancy(problem: Problem) -> float:
    """About the top eigenvalue of D @ W, for the analytic W."""
    return problem.atoms.n_atoms / len(problem.atoms.spectrum.eigenvalues)


class LISTACP(CoupledEncoder):
    """Each layer learns its own W, step and threshold. Untrained and without `support`, ISTA.

    `rho` and `level` precondition it, as they do `tied_lista`. With `cooling`, it starts as
    `alista` does.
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
        cooling: float | None = None,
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
        tensors = {
            "D": problem.dictionary,
            "W": matrix.expand(depth + 1, -1, -1),
            "decay": zeros + 1 - step * atoms.l2,
            "log_penalties": penalties,
            "log_steps": zeros,
            "log_levels": zeros,
        }
        if cooling is None:
            return tensors
        if rho is not None:
            raise InputError("rho and cooling name two different starts; pass one")
        return tensors | {
            "W": analytic_matrix(problem).expand(depth + 1, -1, -1),
            "decay": zeros + 1,
            "log_penalties": log_thresholds(problem, (level or 1) / atoms.norms.square()),
            "log_steps": (zeros + min(1, 1.6 / _redundancy(problem))).log(),
            "log_levels": torch.arange(depth + 1.0)[:, None]
            * math.log(checks.number(cooling, "cooling")),
        }

    @staticmethod
    def recovery_candidates(
        problem: Problem, signals: Tensor, codes: Tensor
    ) -> list[dict[str, Any]]:
        # A true entry outside the support keeps the shrinkage's bias to the last layer, and spare
        # places fill with false ones. No code over half the rank is sure to be unique.
        largest = float((codes != 0).double().mean(1).max())
        support = min(1.25 * largest, 0.5 / _redundancy(problem))
        return [start | {"support": support} for start in cooling_candidates(problem, signals)]

    @staticmethod
    def n_weights(n_atoms: int, n_features: int, depth: int, **options: Any) -> int:
        return n_atoms * n_features * (depth + 2)

    def derive(self) -> Tensors:
        thresholds = (self.log_levels + self.log_penalties).exp()
        layers = {"steps": self.log_steps.exp(), "decay": self.decay, "thresholds": thresholds}
        return {"D": self.D, "W": self.W, **layers}

    def step_sizes(self) -> dict[str, float]:
        size = root_mean_square(self.W)
        if self.options["cooling"] is None:
            return {"W": 0.03 * size, "log_steps": 0.02, "log_levels": 0.03}
        return {"W": 0.001 * size, "log_steps": 0.03, "log_levels": 0.06}  # W is near its best
