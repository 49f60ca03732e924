"""Square patches of photographs."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lista._core.errors import InputError
from lista._core.patches import to_patches
from lista.data.images import ImageFile

FLAT = 0.02  # a patch with a smaller deviation, on a scale of 0 to 1, is dropped


def _pixels(file: ImageFile, size: int) -> np.ndarray:
    pixels = file.read()
    if min(pixels.shape) < size:
        raise InputError(f"{file.name} is smaller than a patch of {size}x{size}")
    return pixels


def random_patches(files: Sequence[ImageFile], size: int, count: int, seed: int) -> np.ndarray:
    """Up to `count` distinct patches that are not flat, shuffled, about as many from each image."""
    return placed_patches(files, size, count, seed)[0]


def placed_patches(
    files: Sequence[ImageFile], size: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`random_patches`; each one's first column; and how many first columns its image allows."""
    generator, parts, positions = np.random.default_rng(seed), [], []
    for file in files:
        windows = sliding_window_view(_pixels(file, size), (size, size))  # only a few are copied
        n_places = windows.shape[0] * windows.shape[1]
        places = generator.choice(
            n_places, min(n_places, -(-2 * count // len(files))), replace=False
        )
        patches = windows[np.divmod(places, windows.shape[1])].reshape(-1, size * size)
        parts.append(patches[kept := patches.std(1) >= FLAT])
        positions.append(np.broadcast_arrays(places[kept] % windows.shape[1], windows.shape[1]))
    if not len(patches := np.concatenate(parts)):
        raise InputError(
            f"every patch is flat: none has a deviation of {FLAT} on a scale of 0 to 1"
        )
    chosen = generator.permutation(len(patches))[:count]
    columns, n_columns = np.concatenate(positions, 1)[:, chosen]
    return patches[chosen], columns, n_columns


def tiled_patches(files: Sequence[ImageFile], size: int) -> Iterator[np.ndarray]:
    """Each image's whole patches, side by side, in reading order."""
    for file in files:
        height, width = (pixels := _pixels(file, size)).shape
        whole = pixels[: height - height % size, : width - width % size]
        yield to_patches(whole, size, size).numpy()
