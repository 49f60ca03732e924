"""LFISTA (Moreau & Bruna 2017): LISTA with a learned term in the iterate before last."""

import itertools

import torch

from lista._core.storage import Tensors
from lista.encoders.lista import LISTA
from lista.encoders.tied_lista import TiedLISTA, momentum_weights
from lista.problem.problem import Problem
from lista.solvers.fista import momenta


class LFISTA(LISTA):
    """z = shrink(b + (z + m * (z - previous)) @ S), with m learned for each layer and atom.

    Untrained, it is FISTA.
    """

    arch = "lfista"
    tied = TiedLISTA, {"momentum": True}

    @staticmethod
    def start(problem: Problem, depth: int, factored: bool = False) -> Tensors:
        momentum = torch.tensor(list(itertools.islice(momenta(), max(depth, 1))))
        per_atom = momentum[:, None].expand(-1, problem.atoms.n_atoms)
        return LISTA.start(problem, depth, factored) | {"momentum": per_atom}

    def derive(self) -> Tensors:
        return super().derive() | momentum_weights(self.momentum)

    def step_sizes(self) -> dict[str, float]:
        return super().step_sizes() | {"momentum": 0.01}
