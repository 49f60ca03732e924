"""A strided convolution, its adjoint and its norm, as plain functions of the filters.

Filters are (K, C, h, w), images (N, C, H, W), and codes (N, K, ceil(H / s), ceil(W / s)) at the
stride s. The code at (i, j) lays its filter, unflipped, with the top left corner on the pixel
(i * s - (h - s) // 2, j * s - (w - s) // 2). What overhangs the image is dropped or, if `circular`,
wraps around. Gradients flow to every tensor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, pad

Stride = int | tuple[int, int]
OVERSAMPLING = 8  # frequencies for each tap of a filter, in the search for the norm


def _pair(stride: Stride) -> tuple[int, int]:
    return (stride, stride) if isinstance(stride, int) else stride


def overhang(length: int, taps: int, stride: int) -> tuple[int, int]:
    """How far the filters reach before and after an axis of this length."""
    before = (taps - stride) // 2
    return before, (length + stride - 1) // stride * stride - length + taps - stride - before


def overhangs(size: Sequence[int], filters: Tensor, stride: Stride) -> list[tuple[int, int]]:
    return [overhang(*axis) for axis in zip(size, filters.shape[2:], _pair(stride), strict=True)]


def correlate(
    images: Tensor, filters: Tensor, stride: Stride = 1, circular: bool = False
) -> Tensor:
    """Each filter's inner product with the images at each place: the adjoint of `superpose`."""
    rows, columns = overhangs(images.shape[2:], filters, stride)
    padded = pad(images, (*columns, *rows), "circular" if circular else "constant")
    return conv2d(padded, filters, stride=stride)


def superpose(
    codes: Tensor, filters: Tensor, size: Sequence[int], stride: Stride = 1, circular: bool = False
) -> Tensor:
    """The images, of the height and width `size`, that the codes make of the filters."""
    images = conv_transpose2d(codes, filters, stride=stride)
    for axis, (before, after) in enumerate(overhangs(size, filters, stride), 2):
        whole, length = images, size[axis - 2]
        images = whole.narrow(axis, before, length)
        if circular:
            images = images.clone()
            images.narrow(axis, length - before, before).add_(whole.narrow(axis, 0, before))
            images.narrow(axis, 0, after).add_(whole.narrow(axis, before + length, after))
    return images


def frequency_response(filters: Tensor, stride: Stride, grid: Sequence[int]) -> Tensor:
    """The `rfft2` on a `grid` of codes: (rows, columns // 2 + 1, K, C * the pixels in a stride).

    With each pixel of a stride as a channel of its own, the stride is 1.
    """
    (down, across), (n_filters, channels, height, width) = _pair(stride), filters.shape
    whole = pad(filters, (0, -width % across, 0, -height % down))
    phases = whole.reshape(n_filters, channels, -1, down, whole.shape[3] // across, across)
    return torch.fft.rfft2(phases.permute(2, 4, 0, 1, 3, 5).flatten(3), tuple(grid), (0, 1))


def largest_gain(filters: Tensor, stride: Stride = 1) -> float:
    """The norm of `superpose` on an endless image, to about 1%. ISTA's step is 1 / its square."""
    taps = (-(-side // step) for side, step in zip(filters.shape[2:], _pair(stride), strict=True))
    grid = [OVERSAMPLING * count if count > 1 else 1 for count in taps]
    response = frequency_response(filters.detach().cpu().double(), stride, grid)
    return float(torch.linalg.matrix_norm(response, 2).max())
