"""Lay images and filters out for `conv_layers`, and share the work among threads."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lista.kernels.cpu import conv_layers, simd
from lista.kernels.cpu.arrays import Array, aligned_zeros, padded
from lista.kernels.cpu.matmul import pack
from lista.kernels.cpu.rough import empty_panels, pack_roughly
from lista.kernels.cpu.threads import run_among_torch

BAND = 4096  # codes that a thread takes at a time, about


class _Grid:
    """The flat form of images of one shape. A filter's side is a multiple of the stride."""

    def __init__(self, shape: Sequence[int], side: int, stride: int) -> None:
        channels, *size = shape
        self.rows, self.columns = (-(-length // stride) for length in size)
        self.reach, self.stride, cell = side // stride, stride, stride * stride * channels
        height, width = self.rows + self.reach - 1, self.columns + self.reach - 1
        self.cells = height, width, stride, stride, channels
        self.window: Any = np.s_[..., *(slice(at := (side - stride) // 2, at + n) for n in size)]
        self.inside = self.flatten(np.ones((1, *shape), np.float32))[0]
        # Patches that follow each other do not overlap, or each load would wait for a store.
        order = np.argsort(np.arange(self.columns) % self.reach, kind="stable")
        corners = (np.arange(self.rows)[:, None] * width + order).ravel() * cell
        self.patches = corners, np.arange(self.reach) * width * cell, self.reach * cell

    def flatten(self, images: Array) -> Array:
        height, width, stride, _, channels = self.cells
        framed = np.zeros((len(images), channels, height * stride, width * stride), np.float32)
        framed[self.window] = images
        flat = aligned_zeros((len(images), padded(size := math.prod(self.cells))), np.float32)
        cells = framed.reshape(-1, channels, height, stride, width, stride)
        flat[:, :size].reshape(-1, *self.cells)[:] = cells.transpose(0, 2, 4, 3, 5, 1)
        return flat

    def unflatten(self, flat: Array) -> Array:
        height, width, stride, _, channels = self.cells
        cells = (
            flat[:, : math.prod(self.cells)].reshape(-1, *self.cells).transpose(0, 5, 1, 3, 2, 4)
        )
        return cells.reshape(-1, channels, height * stride, width * stride)[self.window]


def _as_matrices(weights: Sequence[Tensor], stride: int) -> list[Array]:
    """Filters as rows in a patch's order, with zeros up to whole vectors of filters."""
    *filters, gates, keeps, thresholds = (weight.detach() for weight in weights)
    more, reach = -keeps.shape[1] % simd.LANES32, filters[0].shape[-1] // stride
    cut = (bank.reshape(*bank.shape[:3], reach, stride, reach, stride) for bank in filters)
    rows = [pad(bank.permute(0, 1, 3, 5, 4, 6, 2).flatten(2), (0, 0, 0, more)) for bank in cut]
    rest = pad(gates, (0, more) * 2), pad(keeps, (0, more)), pad(thresholds, (0, more))
    return [matrix.contiguous().numpy() for matrix in (*rows, *rest)]


def unroll_convolutions(images: Tensor, weights: Sequence[Tensor], stride: int) -> Tensor:
    """`encoders.conv_lista.unroll`, in float32."""
    grid = _Grid(images.shape[1:], weights[0].shape[-1], stride)
    analysis, synthesis, gates, keeps, thresholds = _as_matrices(weights, stride)
    matrices = zip(analysis.swapaxes(1, 2), synthesis, gates, strict=True)
    layers = [[pack(matrix, np.float32) for matrix in layer] for layer in matrices]
    flat, (corners, *runs) = grid.flatten(images.numpy()), grid.patches
    codes = aligned_zeros((len(flat), len(corners), keeps.shape[1]), np.float32)
    residuals, estimates = flat.copy(), np.zeros_like(flat)
    # Every other band at once, so that no two threads add to the same pixels.
    band = max(grid.reach, BAND // grid.columns) * grid.columns
    bands = [slice(first, first + band) for first in range(0, len(corners), band)]
    turns = [[(n, band) for n in range(len(flat)) for band in bands[odd::2]] for odd in (0, 1)]

    def work(layer: int, jobs: list[tuple[int, slice]], part: slice) -> None:
        for n, band in jobs[part]:
            own = *layers[layer], keeps[layer], thresholds[n, layer]
            pair = residuals[n], estimates[n]
            conv_layers.run_layer(codes[n, band], pair, own, (corners[band], *runs))

    for layer in range(len(layers)):
        np.subtract(flat, estimates, out=residuals)
        residuals *= grid.inside
        estimates[:] = 0
        for jobs in turns:
            chunk = max(1, BAND // len(corners))
            run_among_torch(functools.partial(work, layer, jobs), len(jobs), chunk)
    return torch.from_numpy(grid.unflatten(estimates))


def crop_gradients(
    noisy: Tensor, clean: Tensor, weights: Sequence[Tensor], stride: int, floor: float, kept: Any
) -> tuple[Tensor, list[Tensor]]:
    """`encoders.conv_lista.log_errors` and the gradients of their mean, to two digits or more.

    The dictionary `kept` holds the working memory from one call to the next.
    """
    *banks, keeps, thresholds = matrices = _as_matrices(weights, stride)
    analysis, synthesis, gates = banks
    share = -(-len(noisy) // torch.get_num_threads())
    if (key := (noisy.shape, share)) not in kept:
        grid = _Grid(noisy.shape[1:], weights[0].shape[-1], stride)
        shape = len(keeps) + 2, grid.rows * grid.columns, keeps.shape[1]
        block = conv_layers.BLOCK, max(analysis.shape[1:])
        starts = range(0, len(noisy), share)
        kept[key] = grid, [(aligned_zeros(shape, np.float32), empty_panels(*block)) for _ in starts]
    grid, rooms = kept[key]
    turned = [bank.swapaxes(1, 2) for bank in banks]
    panels = [*map(pack_roughly, (turned[0], synthesis, gates, analysis, *turned[1:]))]
    shapes = [matrix.shape for matrix in (turned[0], *matrices[1:4])]
    sums = [aligned_zeros((len(rooms), *shape), np.float32) for shape in shapes]
    of_thresholds, losses = np.zeros_like(thresholds), np.zeros(len(noisy), np.float32)

    def work(part: slice) -> None:
        n = part.start // share
        flat = (grid.flatten(images.numpy()[part]) for images in (noisy, clean))
        crops = *flat, grid.inside, losses[part]
        own, gradients = (*panels, keeps, thresholds[part]), [total[n] for total in sums]
        conv_layers.learn_from_crops(
            crops, own, (*gradients, of_thresholds[part]), grid.patches, floor, rooms[n]
        )

    run_among_torch(work, len(noisy), share)
    found = [torch.from_numpy(total.sum(0)) for total in sums] + [torch.from_numpy(of_thresholds)]
    found[0], (depth, count) = found[0].mT, weights[0].shape[:2]
    for which in 0, 1:
        cut = found[which][:, :count].reshape(depth, count, *[grid.reach] * 2, stride, stride, -1)
        found[which] = cut.permute(0, 1, 6, 2, 4, 3, 5).reshape(weights[which].shape)
    pairs = zip(found, weights, strict=True)
    gradients = [total[*map(slice, weight.shape)] / len(noisy) for total, weight in pairs]
    return torch.from_numpy(losses), gradients
