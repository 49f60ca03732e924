"""A dictionary that gradients reach."""

import torch
from torch import Tensor, nn

from lista._core.norms import row_norms, unit_rows


class LearnedAtoms(nn.Module):
    """Atoms that turn but keep their norms: longer ones would always lower the lasso's penalty."""

    norms: Tensor

    def __init__(self, directions: Tensor, norms: Tensor) -> None:
        super().__init__()
        self.directions = nn.Parameter(directions)
        self.register_buffer("norms", norms)

    @classmethod
    def create(cls, atoms: Tensor) -> "LearnedAtoms":
        return cls(unit_rows(atoms).float(), row_norms(atoms)[:, None].float())

    def forward(self) -> Tensor:
        return torch.nn.functional.normalize(self.directions, dim=1) * self.norms

    def step_size(self) -> float:
        return 0.03 / self.directions.shape[1] ** 0.5
