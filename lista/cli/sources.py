"""The data of a run: read it, and choose the rows to train on and to hold out."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lista._core import checks
from lista._core.errors import InputError
from lista._core.images import Layout, stored_shape
from lista._core.memory import require_room
from lista._core.sampling import draw_indices
from lista.cli.settings import Data
from lista.data import bundled, yale
from lista.data.dataset import Dataset
from lista.data.files import existing, read_files
from lista.data.folders import find_images
from lista.data.images import ImageFile
from lista.data.patches import placed_patches, random_patches
from lista.estimators.src.corruption import corrupt_pixels, occlude
from lista.training.splits import draw_distinct, hold_out, originals

SOURCES = ("digits", "files", "patches", "yaleb", "yaleb_lighting", *bundled.TORCHVISION_SETS)
MAX_TEST_ROWS = 10_000
MIN_PHOTOGRAPHS = 10  # with fewer, held-out patches come from a strip at the right of each


class Split(NamedTuple):
    dataset: Dataset
    train: np.ndarray
    test: np.ndarray


def load(data: Data, seed: int, scratch: Path | None) -> Split:
    for name in "test_share", "corruption", "occlusion":
        if checks.number(getattr(data, name), f"data.{name}", zero=True) >= 1:
            raise InputError(f"data.{name} must be under 1, not {getattr(data, name)}")
    if checks.choice(data.source, "data.source", SOURCES) == "patches":
        return _patches(data, seed)
    dataset = _read(data, scratch)
    if data.unlabelled:
        dataset.labels = None
    held_out = dataset.held_out
    if held_out is None:
        share = min(data.test_share, MAX_TEST_ROWS / len(dataset.signals))
        copy_of = originals(dataset.signals)
        if dataset.labels is not None:
            held_out = hold_out(dataset.labels, share, seed, copy_of)
        else:
            held_out = draw_distinct(copy_of, int(share * len(np.unique(copy_of))), seed)
    test = np.flatnonzero(held_out)
    # Many copies of a held-out row could make any number of them.
    test = test[draw_indices(len(test), 2 * MAX_TEST_ROWS, seed, 0)]
    return Split(dataset, np.flatnonzero(~held_out), test)


def _read(data: Data, scratch: Path | None) -> Dataset:
    source = data.source
    if source == "digits":
        if data.path is not None:
            raise InputError("data.path needs data=files, or another kind of data that has a path")
        data.allow(source)
        return bundled.digits()
    if source in bundled.TORCHVISION_SETS:
        data.allow(source)
        return bundled.torchvision_set(source, data.path or "data")
    path = existing(data.path, "data.path")
    if source == "files":
        return read_files(path, data, scratch=scratch)
    data.allow(source, "image_size", "exclude")
    faces = yale.read_faces(path, data.image_size, data.exclude)
    return faces if source == "yaleb" else yale.by_lighting(faces)


def photographs(data: Data) -> tuple[list[ImageFile], int]:
    """The user's or the bundled ones, and the number of other files."""
    data.allow(data.source, "exclude", "encoding", "pixel_scale")
    if data.path is None:
        return bundled.photographs(), 0
    return find_images(existing(data.path, "data.path"), data)


def _patches(data: Data, seed: int) -> Split:
    """Held-out patches share no pixel with the others."""
    files, skipped = photographs(data)
    size = checks.count(data.patch_size, "data.patch_size", 2)
    count, layout = checks.count(data.n_patches, "data.n_patches"), Layout(patch_size=size)
    require_room(20 * count * size**2, f"cutting {count:,} patches", "lower data.n_patches")
    if len(files) < MIN_PHOTOGRAPHS:
        patches, columns, n_columns = placed_patches(files, size, count, seed)
        # An image too narrow for a whole patch on each side is all for training.
        cuts = np.ceil((1 - data.test_share) * n_columns)
        held_out = (columns >= cuts) & (cuts >= size)
        trains = (columns + size <= cuts) | (cuts < size) | (cuts >= n_columns)
        held_out, trains = (held_out, trains) if trains.any() else (trains, ~trains)
    else:
        copy_of = originals(np.array([[zlib.crc32(file.read().tobytes())] for file in files]))
        apart, parts = hold_out(np.zeros(len(files)), data.test_share, seed, copy_of), []
        for side in ~apart, apart:
            if chosen := [file for file, taken in zip(files, side, strict=True) if taken]:
                parts.append(random_patches(chosen, size, max(1, int(count * side.mean())), seed))
        patches = np.concatenate(parts)
        held_out = ~(trains := np.arange(len(patches)) < len(parts[0]))
    dataset = Dataset(patches, layout=layout, skipped=skipped)
    return Split(dataset, np.flatnonzero(trains), np.flatnonzero(held_out))


def damaged(rows: np.ndarray, data: Data, layout: Layout, seed: int) -> np.ndarray:
    """Held-out rows, with the damage that the run asks for."""
    generator = np.random.default_rng(seed)
    if data.occlusion:
        if (shape := stored_shape(layout)) is None:
            raise InputError("data.occlusion needs images; pass data.image_size=[height,width]")
        pictures = [file.read() * float(rows.max()) for file in bundled.photographs()]
        rows = occlude(rows.reshape(-1, *shape), data.occlusion, pictures, generator).reshape(
            rows.shape
        )
    return corrupt_pixels(rows, data.corruption, generator) if data.corruption else rows
