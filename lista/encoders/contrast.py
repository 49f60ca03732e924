"""Contrast normalisation: what is left of an image when its lighting is taken out."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lista._core import checks

PIXELS = 48 * 42  # larger images are averaged down to about so many, which also quiets their noise
BLUR = 1.25  # pixels: what changes more slowly than this is taken for lighting
BLACK = 0.02  # of the mean brightness, added so that the logarithm of a shadow is not all noise
GAIN = 2.0  # in the tanh, on detail whose mean size is 1
FLAT = 1e-4  # less detail than this is rounding


def averages(length: int, count: int) -> Tensor:
    """Column j is the share of each pixel that lies in the j-th of `count` equal parts."""
    edges, pixels = torch.linspace(0, length, count + 1), torch.arange(length)[:, None]
    overlap = torch.minimum(pixels + 1, edges[1:]) - torch.maximum(pixels, edges[:-1])
    return overlap.clamp(min=0) * count / length


def _blur(length: int) -> Tensor:
    places = torch.arange(length)
    weights = (-((places[:, None] - places) / BLUR).square() / 2).exp()
    weights = weights.where(weights > 1e-9, 0)  # subnormal numbers are slow
    return weights / weights.sum(0)


class Contrast(nn.Module):
    """Rows of images of `shape`, to rows of their detail at `size`, whatever their brightness.

    A logarithm turns light into a summand, less its blur leaves the detail, and a tanh keeps
    highlights and the edges of shadows from ruling (after Tan & Triggs 2010).
    """

    shrink_down: Tensor
    shrink_across: Tensor
    blur_down: Tensor
    blur_across: Tensor

    def __init__(self, shape: Sequence[int], size: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.size = (
            [checks.count(n, "a side") for n in part] for part in (shape, size)
        )
        for name, before, after in zip(("down", "across"), self.shape, self.size, strict=True):
            self.register_buffer(f"shrink_{name}", averages(before, after), persistent=False)
            self.register_buffer(f"blur_{name}", _blur(after), persistent=False)

    @classmethod
    def for_images(cls, shape: Sequence[int], least: int = 0) -> "Contrast":
        """One that leaves at least `least` pixels, if the images have so many."""
        factor = min(1, (max(PIXELS, least) / math.prod(shape)) ** 0.5)
        return cls(shape, [math.ceil(side * factor - 1e-9) for side in shape])

    def forward(self, x: Tensor) -> Tensor:
        images = x.reshape(-1, *self.shape)
        if self.size != self.shape:
            images = self.shrink_down.T.to(x.dtype) @ (images @ self.shrink_across.to(x.dtype))
        images = images - images.amin((1, 2), keepdim=True).clamp(max=0)
        level = images.amax((1, 2), keepdim=True)
        images = (images / level.where(level > 0, 1)).to(self.blur_down.dtype)
        logs = (images + (BLACK * images.mean((1, 2), keepdim=True) + 1e-12)).log()
        detail = (logs - self.blur_down.T @ (logs @ self.blur_across)).flatten(1)
        amount = detail.abs().mean(1, keepdim=True)
        detail = (detail * (GAIN / amount.where(amount > FLAT, torch.inf))).tanh()
        return detail.to(x.dtype).reshape(*x.shape[:-1], math.prod(self.size))

    def extra_repr(self) -> str:
        return f"{self.shape} -> {self.size}"
