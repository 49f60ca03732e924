"""LISTA (Gregor & LeCun 2010): b = x @ W; z = shrink(b); then z = shrink(b + z @ S)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from lista._core.storage import Tensors
from lista.encoders.base import Encoder, log_thresholds
from lista.encoders.tied_lista import TiedLISTA, extrapolated
from lista.encoders.trainable import root_mean_square
from lista.kernels.layers import Layers, Term
from lista.problem.problem import Problem

FACTORED_FROM = 3  # atoms for each of their dimensions; with fewer, skipping zeros in z is quicker


class LISTA(Encoder):
    """W, S and the per-atom thresholds are shared by all layers. Untrained, it is ISTA.

    With `factored`, S is diag(diagonal) + U @ V, of the dictionary's rank as ISTA's S - I is.
    """

    arch = "lista"
    tied: ClassVar[tuple[type[Encoder], dict[str, Any]] | None] = TiedLISTA, {}

    @staticmethod
    def start(problem: Problem, depth: int, factored: bool = False) -> Tensors:
        atoms, step = problem.atoms, 1 / problem.lipschitz
        tensors = {
            "W": step * problem.dictionary.T,
            "log_thresholds": log_thresholds(problem, step),
        }
        diagonal = torch.full_like(atoms.norms, 1 - step * atoms.l2)
        if not factored:
            return tensors | {"S": diagonal.diag() - problem.dictionary @ tensors["W"]}
        factor = atoms.spectrum.factor * atoms.norms[:, None] * step**0.5
        return tensors | {"U": factor, "V": -factor.T, "diagonal": diagonal}

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        return [{"factored": problem.atoms.n_atoms >= FACTORED_FROM * problem.atoms.n_features}]

    @staticmethod
    def n_weights(n_atoms: int, n_features: int, depth: int, **options: Any) -> int:
        thin = options.get("factored") or "rank" in options
        return n_atoms * (depth + (3 * n_features if thin else n_features + n_atoms))

    def _convert(self, state: Tensors, options: dict[str, Any]) -> None:
        if "U" in state and not hasattr(self, "U"):
            _multiply_out(state)
            options["factored"] = False

    @torch.no_grad()
    def adopt(self, tied: Any) -> None:
        tensors = tied.untied()
        if hasattr(self, "U"):
            # The leading directions come last. Factors of equal size learn at equal rates.
            left, right = tensors["U"][:, -len(self.V) :], tensors["V"][-len(self.V) :]
            balance = (right.norm(dim=1) / left.norm(dim=0)).sqrt().nan_to_num(1, 1)
            tensors |= {"U": left * balance, "V": right / balance[:, None]}
        else:
            _multiply_out(tensors)
        for name, tensor in tensors.items():
            getattr(self, name).copy_(tensor)

    def derive(self) -> Tensors:
        names = ("W", "U", "V", "diagonal") if hasattr(self, "U") else ("W", "S")
        matrices = {name: getattr(self, name) for name in names}
        return matrices | {"thresholds": self.log_thresholds.exp()}

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        drive, thresholds = layers.linear(x, weights["W"]), weights["thresholds"]
        (_, codes), previous = layers.shrink((1, drive), thresholds=thresholds), None
        for layer in range(depth):
            lateral = _times_s(
                layers, weights, extrapolated(layers, weights, layer, codes, previous)
            )
            previous, (_, codes) = codes, layers.shrink((1, drive), *lateral, thresholds=thresholds)
        return codes

    def step_sizes(self) -> dict[str, float]:
        n_features, n_atoms = self.W.shape
        # ISTA's step is far too timid for a few layers, so its W has a long way to grow.
        first = min(0.5 * root_mean_square(self.W), 0.01 / n_features**0.5)
        sizes = {"W": first, "log_thresholds": 0.01}
        if not hasattr(self, "U"):
            return sizes | {"S": 0.35 / n_atoms}
        factor = 0.01 * root_mean_square(self.U)
        return sizes | {"U": factor, "V": factor, "diagonal": 0.005}


def _multiply_out(tensors: Tensors) -> None:
    tensors["S"] = tensors.pop("diagonal").diag().addmm(tensors.pop("U"), tensors.pop("V"))


def _times_s(layers: Layers, weights: Tensors, codes: Tensor) -> list[Term]:
    if "S" in weights:
        return [(1, layers.linear(codes, weights["S"]))]
    lateral = layers.linear(layers.linear(codes, weights["U"]), weights["V"])
    return [(weights["diagonal"], codes), (1, lateral)]
