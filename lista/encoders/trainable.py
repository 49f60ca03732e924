"""What the training loop needs of a module."""

from torch import Tensor, nn


class Trainable(nn.Module):
    arch: str

    def step_sizes(self) -> dict[str, float]:
        """For each parameter, how far an optimiser's step may move an entry."""
        return {name: 0.01 * (root_mean_square(p) or 1) for name, p in self.named_parameters()}


def root_mean_square(tensor: Tensor) -> float:
    return float(tensor.detach().double().square().mean().sqrt())
