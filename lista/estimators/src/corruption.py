"""The two kinds of damage in Wright et al. 2009. Images are (count, height, width)."""

from collections.abc import Sequence

import numpy as np

from lista._core.images import resize


def corrupt_pixels(images: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """Replace a random share of each image's pixels by uniform values up to its maximum."""
    flat = images.reshape(len(images), -1)
    hit = np.arange(flat.shape[1]) < round(share * flat.shape[1])
    hit = generator.permuted(np.tile(hit, (len(flat), 1)), axis=1)
    noise = generator.random(flat.shape, np.float32) * flat.max(1, keepdims=True)
    return np.where(hit, noise, flat).reshape(images.shape)


def occlude(
    images: np.ndarray, share: float, pictures: Sequence[np.ndarray], generator: np.random.Generator
) -> np.ndarray:
    """Cover a share of each image with a square of one of `pictures`, at a random place."""
    damaged, (height, width) = images.astype(np.float32), images.shape[1:]
    side = min(round((share * height * width) ** 0.5), height, width)
    for image in damaged if side else ():
        top, left = generator.integers(height - side + 1), generator.integers(width - side + 1)
        picture = pictures[int(generator.integers(len(pictures)))]
        image[top : top + side, left : left + side] = resize(picture, (side, side))
    return damaged
