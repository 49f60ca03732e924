"""Unrolled over-relaxed ADMM, in the dictionary's eigenbasis: the default encoder."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import Encoder, log_thresholds
from lista.encoders.trainable import root_mean_square
from lista.kernels import warm_start
from lista.kernels.layers import Layers, Term
from lista.problem.problem import Problem


class LADMM(Encoder):
    """Each layer is a ridge solve, as two thin products, and a reflected shrinkage:

        v = (gains * (x @ basis - w @ down)) @ up + a * v + b * w;    w = c * shrink(v) + d * v

    The matrices are shared by all layers; gains, thresholds and a to d are learned for each.
    Each of those is a number for the layer, which learns fast, and a smaller part for each atom.
    Untrained, it is ADMM with the penalty `rho` on unit atoms.
    """

    arch = "admm"
    fixed: ClassVar[tuple[str, ...]] = ("eigenvalues",)
    portable = ("log_rho", "log_gain", "log_level", "mixing")

    @staticmethod
    def start(problem: Problem, depth: int, rho: float = 0.5) -> Tensors:
        rho, atoms, n_layers = checks.number(rho, "rho"), problem.atoms, depth + 1
        basis, factor, eigenvalues = atoms.spectrum
        damping, half = rho / (rho + atoms.ridge), warm_start.RELAXATION / 2
        mixing = torch.tensor([1 - half, half, 2, -1]).double()[:, None].repeat(n_layers, 1, 1)
        by_atom = torch.zeros(n_layers, 4, atoms.n_atoms)
        by_atom[:, 2] = 2 * damping - 2
        return {
            "basis": basis,
            "first": factor.T,
            "down": factor,
            "up": factor.T,
            "eigenvalues": eigenvalues,
            "log_rho": torch.full((n_layers, 1), rho).log(),
            "log_gain": torch.full((n_layers, 1), warm_start.RELAXATION).log(),
            "log_gains": torch.zeros(n_layers, len(eigenvalues)),
            "log_level": torch.zeros(n_layers, 1),
            "log_thresholds": log_thresholds(problem, 1 / (rho * atoms.norms)).repeat(n_layers, 1),
            "mixing": mixing,
            "mixing_by_atom": by_atom,
            "log_units": (damping / atoms.norms).log(),
        }

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        typical = problem.typical_rho(signals)
        return [{"rho": typical * 2 ** (half / 2)} for half in range(-2, 8)]

    def derive(self) -> Tensors:
        gains = (self.log_gain + self.log_gains).exp() / (self.eigenvalues + self.log_rho.exp())
        matrices = {"basis": self.basis, "first": self.first, "down": self.down, "up": self.up}
        return {
            **matrices,
            "gains": gains,
            "losses": -gains,
            "thresholds": (self.log_level + self.log_thresholds).exp(),
            "mixing": (self.mixing + self.mixing_by_atom).flatten(0, 1),
            "units": self.log_units.exp(),
        }

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        aims, state, reflected = layers.linear(x, weights["basis"]), x, x
        # Split once: the gradient of each slice by itself would fill and add a whole matrix.
        names = "mixing", "gains", "losses", "thresholds"
        mixing, gains, losses, thresholds = (weights[name].unbind() for name in names)
        for layer in range(depth + 1):
            a, b, c, d = mixing[4 * layer : 4 * layer + 4]
            if not layer:
                misfit = layers.mix((gains[layer], aims))
                terms: list[Term] = [(1, layers.linear(misfit, weights["first"]))]
            else:
                fitted = layers.linear(reflected, weights["down"])
                misfit = layers.mix((gains[layer], aims), (losses[layer], fitted))
                terms = [(1, layers.linear(misfit, weights["up"])), (a, state), (b, reflected)]
            blend = (c, d) if layer < depth else (weights["units"],)
            state, reflected = layers.shrink(*terms, thresholds=thresholds[layer], blend=blend)
        return reflected

    def step_sizes(self) -> dict[str, float]:
        matrices = "basis", "first", "down", "up"
        sizes = {name: 0.0045 * root_mean_square(getattr(self, name)) for name in matrices}
        by_layer = dict.fromkeys(self.portable, 0.03)
        by_entry = {"log_gains": 0.036, "log_thresholds": 0.015, "log_units": 0.015}
        return sizes | by_layer | by_entry | {"mixing_by_atom": 0.015}
