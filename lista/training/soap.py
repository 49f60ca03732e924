"""SOAP (Vyas et al. 2024): Adam in the eigenvectors of each matrix's gradient covariances."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
GATHER_EVERY, TURN_EVERY = 4, 64  # steps, after the first few
TINY = 1e-20


class Soap(torch.optim.Optimizer):
    """A parameter of three or more axes is a stack of matrices, (stack, rows, all the rest).

    Any other takes Adam's steps. A state of zeros is a fresh start.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                direction = _direction(parameter.grad, self.state[parameter])
                parameter.sub_(direction.view_as(parameter).mul_(group["lr"]))


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    gradient = gradient.flatten(2) if (turns := gradient.ndim > 2) else gradient
    if not state:
        state["step"] = torch.zeros((), device="cpu")
        state["mean"], state["square"] = (gradient.new_zeros(gradient.shape) for _ in range(2))
        for side, size in zip(("left", "right"), gradient.shape[1:] if turns else (), strict=False):
            for name in side, f"{side}_axes":
                state[name] = gradient.new_zeros(len(gradient), size, size)
    step = int(state["step"].add_(1))
    if turns:
        _follow_axes(gradient, state, step)
        gradient = state["left_axes"].mT @ gradient @ state["right_axes"]
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["square"].mul_(MEMORY).addcmul_(gradient, gradient, value=1 - MEMORY)
    unbiased = (1 - MEMORY**step) ** 0.5 / (1 - MOMENTUM**step)
    direction = (state["square"] + TINY).rsqrt_().mul_(state["mean"]).mul_(unbiased)
    return state["left_axes"] @ direction @ state["right_axes"].mT if turns else direction


def _follow_axes(gradient: Tensor, state: dict[str, Tensor], step: int) -> None:
    if step < TURN_EVERY or step % GATHER_EVERY == 0:
        memory = MEMORY**GATHER_EVERY
        state["left"].baddbmm_(gradient, gradient.mT, beta=memory)
        state["right"].baddbmm_(gradient.mT, gradient, beta=memory)
    if step % TURN_EVERY == 0 or step.bit_count() == 1:
        mean = state["left_axes"] @ state["mean"] @ state["right_axes"].mT
        for side in "left", "right":
            # After a step that overflows, the loop goes back to its best weights.
            finite = state[side].nan_to_num(0, 0, 0)
            state[f"{side}_axes"].copy_(torch.linalg.eigh(finite).eigenvectors)
        state["mean"].copy_(state["left_axes"].mT @ mean @ state["right_axes"])
