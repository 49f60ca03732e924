"""The data of a run: read it, and choose the rows to train on and to hold out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lista import checks
from lista.data import bundled, yale
from lista.data.corruption import corrupt_pixels, occlude
from lista.data.dataset import Dataset, Layout
from lista.data.files import existing, read_files
from lista.data.folders import find_images
from lista.data.patches import random_patches
from lista.data.splits import hold_out
from lista.errors import InputError
from lista.sampling import draw_indices
from lista.workflows.settings import Data

SOURCES = ("digits", "files", "patches", "yaleb", "yaleb_lighting", *bundled.TORCHVISION_SETS)
MAX_TEST_ROWS = 10_000
MIN_PHOTOGRAPHS = 10  # with fewer, held-out patches come from the training photographs


class Split(NamedTuple):
    dataset: Dataset
    train: np.ndarray
    test: np.ndarray


def load(data: Data, seed: int, scratch: Path | None) -> Split:
    for name in "test_share", "corruption", "occlusion":
        if checks.number(getattr(data, name), f"data.{name}", zero=True) >= 1:
            raise InputError(f"data.{name} must be under 1, not {getattr(data, name)}")
    dataset = _read(data, seed, scratch)
    if data.unlabelled:
        dataset.labels = None
    n_rows, held_out = len(dataset.signals), dataset.held_out
    if held_out is None:
        share = min(data.test_share, MAX_TEST_ROWS / n_rows)
        if dataset.labels is not None:
            held_out = hold_out(dataset.labels, share, seed)
        else:
            held_out = np.zeros(n_rows, bool)
            held_out[draw_indices(n_rows, int(share * n_rows), seed, 0)] = True
    return Split(dataset, np.flatnonzero(~held_out), np.flatnonzero(held_out))


def _read(data: Data, seed: int, scratch: Path | None) -> Dataset:
    source = checks.choice(data.source, "data.source", SOURCES)
    if source == "digits":
        if data.path is not None:
            raise InputError("data.path needs data=files, or another kind of data that has a path")
        return bundled.digits()
    if source in bundled.TORCHVISION_SETS:
        return bundled.torchvision_set(source, data.path or "data")
    if source == "patches":
        return _patches(data, seed)
    path = existing(data.path, "data.path")
    if source == "files":
        return read_files(path, data, scratch=scratch)
    faces = yale.read_faces(path, data.image_size)
    return faces if source == "yaleb" else yale.by_lighting(faces)


def _patches(data: Data, seed: int) -> Dataset:
    size = checks.count(data.patch_size, "data.patch_size", 2)
    count, layout = checks.count(data.n_patches, "data.n_patches"), Layout(patch_size=size)
    files, skipped = bundled.photographs(), 0
    if data.path is not None:
        files, skipped = find_images(existing(data.path, "data.path"), data)
    if len(files) < MIN_PHOTOGRAPHS:
        return Dataset(random_patches(files, size, count, seed), layout=layout, skipped=skipped)
    held_out, parts = hold_out(np.zeros(len(files)), data.test_share, seed), []
    for side in ~held_out, held_out:
        if chosen := [file for file, taken in zip(files, side, strict=True) if taken]:
            parts.append(random_patches(chosen, size, max(1, int(count * side.mean())), seed))
    held_out = np.arange(sum(map(len, parts))) >= len(parts[0])
    return Dataset(np.concatenate(parts), None, None, layout, skipped, held_out)


def stored_shape(layout: Layout) -> list[int] | None:
    """The shape that a row of pixels takes under `reshape`: transposed, if it is MATLAB's."""
    size = layout.get("image_size")
    return size[::-1] if size and layout.get("column_major") else size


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
