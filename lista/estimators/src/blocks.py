"""Images as rows: their shape, and the blocks that vote."""

from collections.abc import Sequence

import numpy as np

from lista._core import checks
from lista._core.errors import InputError

MIN_SIDE = 8


def guess_image_shape(samples: np.ndarray) -> list[int] | None:
    """The height and width of flattened images, if entries one row apart are clearly alike."""
    sample, n_pixels = np.asarray(samples[:: max(1, len(samples) // 32)], float), samples.shape[1]

    def roughness(lag: int) -> float:
        return float(np.abs(sample[:, lag:] - sample[:, :-lag]).mean())

    widths = [w for w in range(MIN_SIDE, n_pixels // MIN_SIDE + 1) if n_pixels % w == 0]
    width = min(widths, key=roughness, default=None)
    if width is None or roughness(width) > 0.8 * min(roughness(width - 3), roughness(width + 3)):
        return None
    return [n_pixels // width, width]


def block_pixels(shape: Sequence[int] | None, blocks: Sequence[int]) -> list[np.ndarray]:
    """For each block of the grid, the places of its pixels in a row, as a matrix."""
    if shape is None:
        raise InputError("blocks need image_shape, or samples of the shape (count, height, width)")
    if np.shape(blocks) != (2,):
        raise InputError(f"blocks must be (down, across), not {blocks!r}")
    down, across = (checks.count(count, "each number in blocks") for count in blocks)
    if down > shape[0] or across > shape[1]:
        raise InputError(f"images of {shape[0]}x{shape[1]} cannot have {down}x{across} blocks")
    places = np.arange(shape[0] * shape[1]).reshape(shape)
    return [
        block for band in np.array_split(places, down) for block in np.array_split(band, across, 1)
    ]
