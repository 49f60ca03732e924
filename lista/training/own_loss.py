"""A user's loss, as the training loop calls one."""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor

from lista._core.errors import InputError
from lista.encoders import Encoder
from lista.training.examples import Loss


def own_loss(function: Callable[..., Tensor], encoder: Encoder) -> Loss:
    """It also gets the `encoder` and each row's `alpha` if it names them."""
    try:
        names = set(inspect.signature(function).parameters)
    except ValueError:  # a built-in function
        names = set()
    middle = encoder.alpha

    def loss(
        signals: Tensor, codes: Tensor, targets: Tensor | None, alpha: Tensor | None = None
    ) -> Tensor:
        more: dict[str, object] = {"encoder": encoder} if "encoder" in names else {}
        if "alpha" in names:
            alpha = codes.new_full((1,), middle) if alpha is None else alpha.to(codes.dtype)
            more["alpha"] = alpha.expand(len(codes))
        found = function(signals, codes, targets, **more)
        if not isinstance(found, Tensor) or found.shape not in ((), (len(codes),)):
            given = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise InputError(
                f"loss must return a tensor with a value for each row, ({len(codes)},), or their "
                f"mean; it returned {given}"
            )
        if torch.is_grad_enabled() and not found.requires_grad:
            raise InputError(
                "loss has no gradient: it must come from the codes by torch operations"
            )
        return found.expand(len(codes))

    return loss
