"""Noisy crops of clean images, drawn from a pool of bounded size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.batches import CHANNELS, as_batch, require_pixels
from lista._core.conversion import ArrayLike, to_numpy
from lista._core.errors import InputError
from lista._core.progress import progress_bar
from lista._core.sampling import draw_indices
from lista.encoders.denoiser import FAINTEST

CROP, WINDOW = 40, 128
POOL_PIXELS = 2**25  # at most; larger collections give random windows of each image
MIN_IMAGES = 10  # with fewer, a strip at the right of each is held out
HELD_OUT_SHARE, STRIP_SHARE = 0.04, 0.15


class Pieces:
    """Parts of images, each (channels, height, width) in float32 and no smaller than a crop."""

    def __init__(self, pieces: list[np.ndarray], channels: int) -> None:
        self.pieces = [np.broadcast_to(piece, (channels, *piece.shape[1:])) for piece in pieces]
        self.sizes = np.array([piece.shape[1:] for piece in pieces])
        self.ends, self.channels = self.sizes.prod(1).cumsum(), channels
        self.n_pixels = int(self.ends[-1])

    def mean(self) -> float:
        total = sum(float(piece.sum(dtype=np.float64)) for piece in self.pieces)
        return total / (self.n_pixels * self.channels)

    def draw(
        self, count: int, levels: tuple[float, float], seed: Sequence[int], faint: float = 0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Noisy crops, clean ones and their noise levels, turned and mirrored at random.

        The share `faint` have less noise than the lowest level.
        """
        generator = np.random.default_rng(seed)
        chosen = self.ends.searchsorted(generator.integers(self.n_pixels, size=count), "right")
        corners = generator.integers(self.sizes[chosen] - CROP + 1).tolist()
        clean = np.empty((count, self.channels, CROP, CROP), np.float32)
        for crop, n, (top, left), turn in zip(
            clean, chosen, corners, generator.integers(8, size=count).tolist(), strict=True
        ):
            part = self.pieces[n][:, top : top + CROP, left : left + CROP]
            part = part.swapaxes(1, 2) if turn & 1 else part
            crop[:] = part[:, :: -1 if turn & 2 else 1, :: -1 if turn & 4 else 1]
        ranges = np.where(
            generator.random((count, 1)) < faint, [FAINTEST * levels[0], levels[0]], levels
        )
        sigma = np.exp(generator.uniform(*np.log(ranges).T)).astype(np.float32)
        noise = sigma[:, None, None, None] * generator.standard_normal(clean.shape, np.float32)
        return torch.from_numpy(clean + noise), torch.from_numpy(clean), torch.from_numpy(sigma)


class Pool(NamedTuple):
    training: Pieces
    validation: Pieces  # the same, if the images are too small to hold anything out


def gather(images: Sequence[ArrayLike], seed: int, progress: bool = False) -> Pool:
    """Reads each image once, and keeps none of them."""
    generator, found = np.random.default_rng(seed), []
    chosen = draw_indices(len(images), POOL_PIXELS // CROP**2, seed, 0)
    room, order = POOL_PIXELS, generator.permutation(chosen).tolist()
    with progress_bar(progress, "read", len(order), "image") as bar:
        for done, n in enumerate(order):
            image = _checked(images[n], f"images[{n}]")
            found.append(_windows(image, room // (len(order) - done), generator))
            room -= sum(piece[0].size for piece in found[-1])
            bar.update()
    channels = max(len(pieces[0]) for pieces in found)
    count = max(1, round(HELD_OUT_SHARE * len(found))) if len(found) >= MIN_IMAGES else 0
    held_out, rest = (
        [p for pieces in part for p in pieces] for part in (found[:count], found[count:])
    )
    if not count:
        cuts = [p.shape[2] - max(CROP, int(STRIP_SHARE * p.shape[2])) for p in rest]
        held_out = [p[..., cut:] for p, cut in zip(rest, cuts, strict=True) if cut >= CROP]
        rest = [p[..., :cut] if cut >= CROP else p for p, cut in zip(rest, cuts, strict=True)]
    training = Pieces(rest, channels)
    return Pool(training, Pieces(held_out, channels) if held_out else training)


def _checked(image: ArrayLike, name: str) -> np.ndarray:
    batch = as_batch(image, name)[0]
    if len(batch) != 1 or batch.shape[1] not in CHANNELS:
        raise InputError(f"{name} must be one grey or colour image, not {tuple(batch.shape)}")
    require_pixels(batch, name)
    pixels = to_numpy(batch[0], np.float32)
    missing = [(0, max(0, CROP - side)) for side in pixels.shape[1:]]
    return np.pad(pixels, [(0, 0), *missing], "symmetric") if np.any(missing) else pixels


def _windows(image: np.ndarray, room: int, generator: np.random.Generator) -> list[np.ndarray]:
    if image[0].size <= room:
        return [image]
    height, width = (min(side, WINDOW, int(room**0.5)) for side in image.shape[1:])
    columns = image.shape[2] // width
    places = generator.permutation(image.shape[1] // height * columns)[: room // (height * width)]
    corners = ((place // columns * height, place % columns * width) for place in places)
    return [image[:, top : top + height, left : left + width].copy() for top, left in corners]
