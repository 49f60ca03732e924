"""Cut images into rows of patches, and put such rows together again."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.conversion import ArrayLike
from lista._core.devices import ignores_default_device
from lista._core.errors import InputError
from lista._core.memory import require_room

Pair = int | Sequence[int]
LARGE = 2**22  # bytes from which NumPy asks for huge pages, which fill several times faster


def _starts(shape: Sequence[int], size: Pair, stride: Pair) -> tuple[list[int], list[list[int]]]:
    """A patch's sides, and the first pixel of each patch along the rows and along the columns."""
    sides, steps = checks.counts(size, "size", 2), checks.counts(stride, "stride", 2)
    if not 2 <= len(shape) <= 4 or 0 in shape or shape[-2] < sides[0] or shape[-1] < sides[1]:
        raise InputError(
            f"patches of {sides[0]}x{sides[1]} need an image at least that large, of the shape "
            f"(H, W), (C, H, W) or (N, C, H, W); not {tuple(shape)}"
        )
    if steps[0] > sides[0] or steps[1] > sides[1]:
        raise InputError(f"a stride of {steps} leaves gaps between patches of the size {sides}")
    axes = zip(shape[-2:], sides, steps, strict=True)
    return list(sides), [[*range(0, n - side, step), n - side] for n, side, step in axes]


def _pick(windows: Tensor, axis: int, starts: list[int]) -> Tensor:
    """A copy of the windows at `_starts`, which are evenly spaced but for the last."""
    windows, step = windows.movedim(axis, 0), starts[1] if len(starts) > 1 else 1
    parts = windows[: starts[-1] : step], windows[starts[-1] :]
    pieces, out = [part.movedim(0, axis) for part in parts], None
    size = sum(part.numel() for part in parts) * windows.itemsize
    if windows.is_cpu and not windows.requires_grad and size > LARGE:
        out = torch.from_numpy(np.empty(size, np.uint8)).view(windows.dtype)
        out = out.view(*pieces[0].shape[:axis], -1, *pieces[0].shape[axis + 1 :])
    return torch.cat(pieces, axis, out=out)


@ignores_default_device
def to_patches(image: ArrayLike, size: Pair, stride: Pair = 1) -> Tensor:
    """An image's patches as rows, in reading order. Gradients flow.

    Args:
        image: (H, W), (C, H, W) or (N, C, H, W).
        size: A patch's side, or its height and width.
        stride: The step between patches. Where it does not reach the edge, one more patch lies
            against that edge, so that every pixel is covered.

    Returns:
        (n_patches, C * h * w), or (N, n_patches, C * h * w), in the image's type.

    >>> lista.to_patches([[1, 2, 3], [4, 5, 6]], 2).tolist()
    [[1, 2, 4, 5], [2, 3, 5, 6]]
    """
    pixels = checks.as_tensor(image, "image").to_dense()
    (height, width), (tops, lefts) = _starts(pixels.shape, size, stride)
    planes, count = pixels[(None,) * (4 - pixels.ndim)], len(tops) * len(lefts)
    needed = count * height * width * planes[..., 0, 0].numel() * planes.itemsize
    require_room(needed, f"cutting {count:,} patches", "use a larger stride", planes.device)
    # In a strip as wide as a patch, each patch is one run of memory, which is quick to copy.
    strips = _pick(planes.unfold(3, width, 1).permute(0, 3, 1, 2, 4), 1, lefts).flatten(3)
    windows = strips.unfold(3, height * width, width).permute(0, 3, 1, 2, 4)
    patches = _pick(windows, 1, tops).reshape(len(planes), count, -1)
    return patches if pixels.ndim == 4 else patches[0]


def _overlap(parts: Tensor, starts: list[int], length: int) -> Tensor:
    """The mean along one axis, (length, ...), of parts of the shape (len(starts), side, ...)."""
    dtype = torch.promote_types(parts.dtype, torch.float32)
    total = parts.new_zeros(length, *parts.shape[2:], dtype=dtype)
    places = torch.tensor(starts)[:, None] + torch.arange(parts.shape[1])
    counts = places.ravel().bincount().to(total).reshape(-1, *[1] * (total.ndim - 1))
    for lines, part in zip(places.to(parts.device).T, parts.unbind(1), strict=True):
        total.index_add_(0, lines, part.to(dtype))
    return total.div_(counts)


@ignores_default_device
def from_patches(patches: ArrayLike, shape: Sequence[int], size: Pair, stride: Pair = 1) -> Tensor:
    """Undo `to_patches`. Where patches overlap, a pixel is their mean. Gradients flow.

    Args:
        patches: (n_patches, C * h * w), or (N, n_patches, C * h * w).
        shape: The image's: (H, W), (C, H, W) or (N, C, H, W).
        size, stride: As they were for `to_patches`.

    Returns:
        The image, in the patches' float type.

    >>> lista.from_patches([[1, 2, 4, 5], [4, 3, 7, 6]], (2, 3), 2).tolist()
    [[1.0, 3.0, 3.0], [4.0, 6.0, 6.0]]
    """
    rows = checks.as_tensor(patches, "patches", floats=True).to_dense()
    shape = checks.counts(shape, "shape", len(shape) if isinstance(shape, Sequence) else 2)
    (height, width), (tops, lefts) = _starts(shape, size, stride)
    n_images, channels, n_rows, n_columns = (1, 1, *shape)[-4:]
    expected = *shape[:-3], len(tops) * len(lefts), channels * height * width
    if rows.shape != expected:
        raise InputError(
            f"an image of the shape {shape} has patches of the shape {expected} at this size and "
            f"stride, not {tuple(rows.shape)}"
        )
    parts = rows.reshape(n_images, len(tops), len(lefts), channels, height, width)
    strips = _overlap(parts.permute(1, 4, 0, 2, 3, 5), tops, n_rows)
    image = _overlap(strips.permute(2, 4, 1, 3, 0), lefts, n_columns)
    return image.movedim(0, -1).to(rows.dtype).reshape(shape).contiguous()
