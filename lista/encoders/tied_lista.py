"""Preconditioned ISTA that learns only a few numbers: where LISTA's training starts."""

from typing import Any

import torch
from torch import Tensor

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import Encoder, log_thresholds
from lista.kernels import warm_start
from lista.kernels.layers import Layers, Term
from lista.problem.problem import Problem

BANDS = torch.arange(-3.0, 8.0, device="cpu")  # eigenvalue / rho, as powers of four
LEVERAGE_RANGE = 8.0  # a zero or outlying atom counts as this far from the mean, at most


def spectral_gains(problem: Problem, rho: float | None) -> Tensor:
    """The step along each eigenvector of the unit atoms. Without `rho` it is ISTA's.

    ISTA's step suits only the top eigenvalue, which on faces is 20,000 times the median.
    """
    eigenvalues = problem.atoms.spectrum.eigenvalues
    if rho is None:
        return (1 / (eigenvalues[-1] + problem.atoms.ridge.max())).expand_as(eigenvalues)
    return warm_start.RELAXATION / (eigenvalues + checks.number(rho, "rho"))


def preconditioned_candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
    """ISTA, and preconditioners whose thresholds are shares of the first step's largest entry."""
    (basis, factor, _), typical = problem.atoms.spectrum, problem.typical_rho(signals)
    penalties, found = problem.thresholds() / problem.atoms.norms, []
    for rho in typical / 4, typical, 4 * typical:
        step = signals.double() @ basis * spectral_gains(problem, rho) @ factor.T
        if peak := float((problem.penalty.pull(step) / penalties).amax(-1).median()):
            found += [{"rho": rho, "level": share * peak} for share in (0.03, 0.07, 0.15, 0.3)]
    return [{}, *found]


def first_thresholds(problem: Problem, rho: float | None, level: float | None) -> Tensor:
    """Logarithms, for unit atoms: `level` times each penalty, by default the largest gain."""
    if level is None:
        level = float(spectral_gains(problem, rho)[0])
    return log_thresholds(problem, checks.number(level, "level") / problem.atoms.norms)


class TiedLISTA(Encoder):
    """LISTA whose W and S follow from the dictionary. On unit atoms D = down @ basis.T:

        z = shrink(diagonal * z + steps * ((gains * (x @ basis) - losses * (z @ down)) @ down.T))

    Gains and losses are learned for bands of eigenvalues. An atom's step, threshold and diagonal
    are learned as functions of its leverage, which is low where other atoms can stand in for it.
    Untrained, it is ISTA on unit atoms; with `rho`, preconditioned by 1.8 / (D.T @ D + rho).
    """

    arch = "tied_lista"
    fixed = ("basis", "down", "up", "gains", "bands", "traits", "log_penalties", "units")
    portable = ("log_gains", "log_losses", "log_steps", "log_levels", "inertia", "momentum")
    candidates = staticmethod(preconditioned_candidates)

    @staticmethod
    def start(
        problem: Problem,
        depth: int,
        rho: float | None = None,
        level: float | None = None,
        momentum: bool = False,
    ) -> Tensors:
        (basis, factor, eigenvalues), gains = problem.atoms.spectrum, spectral_gains(problem, rho)
        bands = (eigenvalues * gains[0]).log2().div(2).clamp(BANDS[0], BANDS[-1])
        leverage = factor.square() @ gains
        leverage = (leverage / leverage[leverage > 0].mean()).nan_to_num(1)
        leverage = leverage.clamp(1 / LEVERAGE_RANGE, LEVERAGE_RANGE).log()
        tensors = {
            "basis": basis,
            "down": factor,
            "up": factor.T,
            "gains": gains,
            "bands": (1 - (bands - BANDS[:, None]).abs()).clamp(min=0),
            "traits": torch.stack([torch.ones_like(leverage), -leverage]),
            "log_penalties": first_thresholds(problem, rho, level),
            "units": 1 / problem.atoms.norms,
        }
        tensors |= dict.fromkeys(("log_gains", "log_losses"), torch.zeros(len(BANDS)))
        tensors |= dict.fromkeys(("log_steps", "log_levels", "inertia"), torch.zeros(2))
        return tensors | ({"momentum": torch.zeros(max(depth, 1), 1)} if momentum else {})

    def derive(self) -> Tensors:
        gains = self.gains * (self.log_gains @ self.bands).exp()
        weights = {name: getattr(self, name) for name in ("basis", "down", "up", "units")} | {
            "gains": gains,
            "losses": -gains * (self.log_losses @ self.bands).exp(),
            "steps": (self.log_steps @ self.traits).exp(),
            "diagonal": 1 + self.inertia @ self.traits,
            "thresholds": (self.log_penalties + self.log_levels @ self.traits).exp(),
        }
        return weights | (momentum_weights(self.momentum) if hasattr(self, "momentum") else {})

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        aims, codes, previous = layers.linear(x, weights["basis"]), x, None
        for layer in range(depth + 1):
            misfits = [(weights["gains"], aims)]
            kept: list[Term] = []
            if layer:
                point = extrapolated(layers, weights, layer - 1, codes, previous)
                misfits.append((weights["losses"], layers.linear(point, weights["down"])))
                kept.append((weights["diagonal"], point))
            pull = weights["steps"], layers.linear(layers.mix(*misfits), weights["up"])
            blend = (weights["units"],) if layer == depth else ()
            previous = codes if layer else None
            _, codes = layers.shrink(pull, *kept, thresholds=weights["thresholds"], blend=blend)
        return codes

    def step_sizes(self) -> dict[str, float]:
        return dict.fromkeys(self.portable, 0.06) | {"log_losses": 0.012, "inertia": 0.018}

    @torch.no_grad()
    def untied(self) -> Tensors:
        """The same network as LISTA's tensors, with S = diag(diagonal) + U @ V."""
        weights = self.derive()
        up = self.up * weights["steps"] * self.units
        tensors = {
            "W": self.basis * weights["gains"] @ up,
            "U": self.down * weights["losses"] / self.units[:, None],
            "V": up,
            "diagonal": weights["diagonal"],
            "log_thresholds": (weights["thresholds"] * self.units).log(),
        }
        return tensors | ({"momentum": self.momentum} if hasattr(self, "momentum") else {})


def momentum_weights(momentum: Tensor) -> Tensors:
    return {"ahead": 1 + momentum, "behind": -momentum}


def extrapolated(
    layers: Layers, weights: Tensors, layer: int, codes: Tensor, previous: Tensor | None
) -> Tensor:
    """codes + momentum * (codes - previous), in a network that has `momentum_weights`."""
    if "ahead" not in weights:
        return codes
    past: list[Term] = [] if previous is None else [(weights["behind"][layer], previous)]
    return layers.mix((weights["ahead"][layer], codes), *past)
