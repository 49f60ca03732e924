"""Apply a local function to images of any size, a part at a time."""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lista._core.chunks import chunks


def _spans(length: int, side: int, halo: int, stride: int) -> Iterator[tuple[slice, slice, slice]]:
    """What each tile reads, which part of that is right, and where the part goes."""
    count = 1 if length <= side + 2 * halo else -(-length // side)
    step = -(-length // (count * stride)) * stride
    for start in range(0, length, step):
        first = max(0, start - halo)
        inner = slice(start - first, start - first + step)
        yield slice(first, start + step + halo), inner, slice(start, start + step)


def in_tiles(
    work: Callable[[Tensor, slice], Tensor], images: Tensor, side: int, halo: int, stride: int
) -> Tensor:
    """What `work(images, every image)` would give, from tiles of about `side` pixels a side.

    `work` must see no further than `halo`, and treat every `stride`-th pixel alike.
    """
    halo, result = -(-halo // stride) * stride, torch.empty_like(images)
    count, _, height, width = images.shape
    rows, columns = (list(_spans(length, side, halo, stride)) for length in (height, width))
    for some in chunks(count, height * width, side * side):
        for read, inner, place in (
            zip(*spans, strict=True) for spans in itertools.product(rows, columns)
        ):
            result[some, :, *place] = work(images[some, :, *read], some)[..., *inner]
    return result
