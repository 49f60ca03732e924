"""Unrolled ADMM that learns only a few numbers a layer: SRC's default coder."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from lista._core.storage import Tensors
from lista.encoders.admm import LADMM
from lista.encoders.inference import Network
from lista.kernels.layers import Layers, Term
from lista.problem.problem import Problem


class TiedADMM(LADMM):
    """`LADMM` with the dictionary's own matrices, so what it learns suits any like dictionary.

    Since up @ down is then diagonal, v @ down follows from the layer before. Only the sparse code
    goes through `down`, which takes a fraction of a dense product's time.
    """

    arch = "tied_admm"
    fixed = ("basis", "down", "up", "eigenvalues", "log_thresholds", "damping", "log_units")

    @staticmethod
    def start(problem: Problem, depth: int, rho: float = 0.5) -> Tensors:
        tensors = LADMM.start(problem, depth, rho) | {"damping": rho / (rho + problem.atoms.ridge)}
        return {name: tensors[name] for name in (*TiedADMM.fixed, *TiedADMM.portable)}

    def derive(self) -> Tensors:
        gains = self.log_gain.exp() / (self.eigenvalues + self.log_rho.exp())
        (a, b), (c, d) = self.mixing[:, :2].unbind(1), self.mixing[:, 2:].roll(1, 0).unbind(1)
        kept = {name: getattr(self, name) for name in ("basis", "down", "up", "eigenvalues")}
        return kept | {
            "gains": gains,
            "code_losses": -c * gains,
            "state_losses": -d * gains,
            "of_state": a + b * d,
            "of_codes": b * c,
            "thresholds": (self.log_level + self.log_thresholds).exp(),
            "damping": self.damping,
            "units": self.log_units.exp(),
        }

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        aims, state, state_down, codes = layers.linear(x, weights["basis"]), x, x, x
        for layer in range(depth + 1):
            misfits = [(weights["gains"][layer], aims)]
            past: list[Term] = []
            past_down: list[Term] = []
            if layer:
                codes_down = layers.linear(codes, weights["down"])
                misfits.append((weights["code_losses"][layer], codes_down))
                misfits.append((weights["state_losses"][layer], state_down))
                p, q = weights["of_state"][layer], weights["of_codes"][layer]
                past, past_down = [(p, state), (q, codes)], [(p, state_down), (q, codes_down)]
            misfit = layers.mix(*misfits)
            if layer < depth:
                state_down = layers.mix((weights["eigenvalues"], misfit), *past_down)
            state, codes = layers.shrink(
                (1, layers.linear(misfit, weights["up"])),
                *past,
                thresholds=weights["thresholds"][layer],
                blend=(weights["damping" if layer < depth else "units"],),
            )
        return codes

    def frozen_at(self, depth: int) -> Callable[[Tensor], Tensor]:
        if depth:
            return super().frozen_at(depth)
        # The first layer alone needs only the product of its two matrices.
        weights = self._weights()
        first = {"W": (weights["basis"] * weights["gains"][0]) @ weights["up"]}
        first |= {"thresholds": weights["thresholds"][0], "units": weights["units"]}
        return Network(_first_layer, 0, {}, self.positive, self.network.scales).frozen(first)

    def step_sizes(self) -> dict[str, float]:
        return dict.fromkeys(self.portable, 0.03)


def _first_layer(layers: Layers, x: Tensor, weights: Tensors, depth: int) -> Tensor:
    drive, units = layers.linear(x, weights["W"]), weights["units"]
    return layers.shrink((1, drive), thresholds=weights["thresholds"], blend=(units,))[1]
