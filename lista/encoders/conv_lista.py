"""Convolutional LISTA (Simon & Elad 2019), with thresholds that depend on the codes so far.

From z = 0 and x = 0, each layer has weights of its own, and takes an image y to the estimate x:

    z <- shrink(keep * z + correlate(y - x, analysis), max(thresholds + |z| gate, 0))
    x <- superpose(z, synthesis)

The gate mixes the filters at one place, as in reweighted l1. With no gate, keep = 1, synthesis = D,
analysis = D / L and thresholds = alpha / L, a layer is a step of ISTA.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import conv2d

from lista.kernels import backend
from lista.kernels.reference import shrink
from lista.problem.filtering import correlate, superpose

SIDE, STRIDE = 8, 2  # the CPU kernels need their product to be a multiple of 16
COLOUR_COST = 3.0  # how much finer a colour's pattern counts than the same one in grey


class ConvWeights(NamedTuple):
    analysis: Tensor  # (depth, filters, channels, SIDE, SIDE)
    synthesis: Tensor  # likewise
    gates: Tensor  # (depth, filters, filters)
    keeps: Tensor  # (depth, filters)
    thresholds: Tensor  # (images, depth, filters)


def cosines(length: int) -> Tensor:
    """The orthonormal cosine transform, a frequency to a row."""
    steps = torch.arange(length, dtype=torch.float32, device="cpu")
    waves = torch.cos(math.pi / length * steps[:, None] * (steps + 0.5))
    return waves / waves.square().sum(1, keepdim=True).sqrt()


def cosine_filters(n_filters: int, channels: int) -> Tensor:
    """Unit filters of the cosine transform, the smoothest first; then the same ones, rolled."""
    across, along = cosines(channels), cosines(SIDE)
    basis = torch.einsum("ac,ui,vj->auvcij", across, along, along).flatten(0, 2)
    colour, down, right = torch.cartesian_prod(*map(torch.arange, (channels, SIDE, SIDE))).T
    fineness = torch.hypot(down.float(), right.float()) * torch.where(colour > 0, COLOUR_COST, 1)
    basis = basis[fineness.argsort(stable=True)]
    turns = range(-(-n_filters // len(basis)))
    return torch.cat([basis.roll((turn, turn), (2, 3)) for turn in turns])[:n_filters]


def unroll(images: Tensor, weights: ConvWeights) -> Tensor:
    """The estimates, in plain torch: for any device, for gradients and for export."""
    analysis, synthesis, gates, keeps, thresholds = weights
    keeps, thresholds = keeps[..., None, None], thresholds.transpose(0, 1)[..., None, None]
    codes = shrink(correlate(images, analysis[0], STRIDE), thresholds[0].relu())
    for k in range(1, len(analysis)):
        residual = images - superpose(codes, synthesis[k - 1], images.shape[2:], STRIDE)
        values = torch.addcmul(correlate(residual, analysis[k], STRIDE), keeps[k], codes)
        shifts = conv2d(codes.abs(), gates[k].T[..., None, None])
        codes = shrink(values, (thresholds[k] + shifts).relu())
    return superpose(codes, synthesis[-1], images.shape[2:], STRIDE)


def is_traced() -> bool:
    """A graph is to serve every input, so it can neither read values nor call the kernels."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def _suits_kernels(images: Tensor) -> bool:
    return images.is_cpu and images.dtype is torch.float32 and not is_traced()


def estimate(images: Tensor, weights: ConvWeights) -> Tensor:
    """`unroll`, on a kernel where there is one and no gradient is needed."""
    recorded = torch.is_grad_enabled() and any(part.requires_grad for part in (images, *weights))
    found = None
    if _suits_kernels(images) and not recorded:
        found = backend.attempt("unroll_convolutions", images.detach(), weights, STRIDE)
    return unroll(images, weights) if found is None else found


class _Known(torch.autograd.Function):
    """Values, and the gradients of their mean, which were found along with them."""

    @staticmethod
    def forward(context: Any, values: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        context.gradients = gradients
        return values.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(slopes.sum() * gradient for gradient in context.gradients)


def log_errors(
    noisy: Tensor, clean: Tensor, weights: ConvWeights, floor: float, kept: dict[Any, Any]
) -> Tensor:
    """log(1 + mean squared error / floor) for each image. Only their mean has the right gradient.

    A kernel keeps its working memory in `kept`.
    """
    if _suits_kernels(noisy) and torch.is_grad_enabled():
        found = backend.attempt("crop_gradients", noisy, clean, weights, STRIDE, floor, kept)
        if found is not None:
            return _Known.apply(*found, *weights)
    return ((estimate(noisy, weights) - clean).square().mean((1, 2, 3)) / floor).log1p()
