"""ALISTA (Liu, Chen, Wang & Yin 2019): LISTA-CPSS with W in closed form."""

from typing import Any

from torch import Tensor

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.base import Encoder
from lista.encoders.lista_cp import LISTACP, cooling_candidates
from lista.problem.problem import Problem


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
        tensors = LISTACP.start(
            problem, depth, level=level, cooling=checks.number(cooling, "cooling")
        )
        return tensors | {"W": tensors["W"][0]}

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        return [{}, *cooling_candidates(problem, signals)]

    def step_sizes(self) -> dict[str, float]:
        return {"log_steps": 0.03, "log_levels": 0.06}
