"""The layer that Step-LISTA, LISTA-CP and ALISTA share: z = shrink(z + step * (x - z @ D) @ W)."""

from typing import Any

from torch import Tensor

from lista._core import checks
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders.base import Encoder
from lista.kernels.layers import Layers


class CoupledEncoder(Encoder):
    """Reads "D", and for each layer "W" (or one for all), "steps", "decay" and "thresholds"."""

    @staticmethod
    def from_atoms(atoms: Tensor) -> Tensors:
        return {"D": atoms}

    @staticmethod
    def unroll(
        layers: Layers,
        x: Tensor,
        weights: Tensors,
        depth: int,
        support: float = 0.0,
        **options: Any,
    ) -> Tensor:
        """With `support`, the largest entries go unshrunk: that share of them by the last layer."""
        if checks.number(support, "support", zero=True) >= 1:
            raise InputError(f"support must be under 1, not {support}")
        codes, residual, n_atoms = x, x, weights["D"].shape[0]
        n_layers = weights["thresholds"].shape[0]
        for layer in range(depth + 1):
            terms, thresholds = [], weights["thresholds"][layer]
            if layer:
                residual = layers.mix((1, x), (-1, layers.linear(codes, weights["D"])))
                terms.append((weights["decay"][layer], codes))
            matrix = weights["W"] if len(weights["W"].shape) == 2 else weights["W"][layer]
            terms.append((weights["steps"][layer], layers.linear(residual, matrix)))
            if keep := int(support * n_atoms * min(1, (layer + 1) / (0.7 * n_layers))):
                codes = layers.select(layers.mix(*terms), thresholds, keep)
            else:
                _, codes = layers.shrink(*terms, thresholds=thresholds)
        return codes
