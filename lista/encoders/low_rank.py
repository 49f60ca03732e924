"""LISTA with a low-rank lateral matrix (Gregor & LeCun 2010)."""

from lista._core import checks
from lista._core.storage import Tensors
from lista.encoders.lista import LISTA
from lista.problem.problem import Problem


class LowRankLISTA(LISTA):
    """S = diag(diagonal) + U @ V, from the `rank` leading directions of the Gram matrix.

    By default it keeps them all, so that untrained it is ISTA.
    """

    arch = "lista_low_rank"

    @staticmethod
    def start(problem: Problem, depth: int, rank: int | None = None) -> Tensors:
        leading = slice(None if rank is None else -checks.count(rank, "rank"), None)
        tensors = LISTA.start(problem, depth, factored=True)
        return tensors | {"U": tensors["U"][:, leading], "V": tensors["V"][leading]}
