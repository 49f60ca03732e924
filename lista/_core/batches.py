"""The images that users pass, as (count, channels, height, width)."""

from collections.abc import Callable

import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike, to_tensor
from lista._core.errors import InputError

WHITES = {torch.uint8: 255, torch.uint16: 65535}
CHANNELS = 1, 3
LARGEST_MEAN = 2.0  # noise may take single pixels anywhere


def as_batch(images: ArrayLike, name: str) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Floats from 0 to 1, and a function that gives a batch the shape that they came in."""
    if not isinstance(images, Tensor):
        images = to_tensor(checks.as_real(images, name))
    if images.dtype in WHITES:
        images = images.float() / WHITES[images.dtype]
    elif not images.is_floating_point():
        raise InputError(f"{name} must be floats from 0 to 1, uint8 or uint16, not {images.dtype}")
    if images.ndim == 2:
        return images[None, None], lambda batch: batch[0, 0]
    if images.ndim == 3 and images.shape[0] in CHANNELS:
        return images[None], lambda batch: batch[0]
    if images.ndim == 3 and images.shape[2] in CHANNELS:
        return images.movedim(2, 0)[None], lambda batch: batch[0].movedim(0, 2)
    if images.ndim == 4 and (images.shape[1] <= 4 or images.shape[3] not in CHANNELS):
        return images, lambda batch: batch
    raise InputError(
        f"{name} must have the shape (H, W), (H, W, C) or (C, H, W) with 1 or 3 channels, "
        f"or (N, C, H, W); not {tuple(images.shape)}"
    )


def require_pixels(batch: Tensor, name: str) -> None:
    if 0 in batch.shape[1:]:
        raise InputError(f"{name} has no pixels")
    means = batch.detach().mean((1, 2, 3), dtype=torch.float32).abs()
    if not (means <= LARGEST_MEAN).all():
        if not batch.isfinite().all():
            raise InputError(f"{name} holds NaN or infinity")
        raise InputError(
            f"{name} must run from 0 to 1, but has a mean of {float(means.max()):.4g}: "
            "divide by the value of white, such as 255"
        )
