"""What the training loop needs of a module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Trainable(nn.Module):
    arch: str
    history: Sequence[dict[str, float]] = ()  # of its last training; no part of a saved file

    def step_sizes(self) -> dict[str, float]:
        """For each parameter, how far an optimiser's step may move an entry."""
        return {name: 0.01 * (root_mean_square(p) or 1) for name, p in self.named_parameters()}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self._groups(self.step_sizes())

    def _groups(self, sizes: dict[str, float]) -> list[dict[str, Any]]:
        return [{"params": [p], "size": sizes[name]} for name, p in self.named_parameters()]

    def optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """The loop sets each group's "lr", and to start afresh it zeroes the state, all tensors."""
        return torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)


def root_mean_square(tensor: Tensor) -> float:
    return float(tensor.detach().double().square().mean().sqrt())
